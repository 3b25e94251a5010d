//! Joining this process's stdin and stdout to a task's. Internal to Rota, with no stable API.

mod input;
mod output;
mod patience;
mod terminal;

pub use input::{feed_ranks, feed_stdin};
pub use output::Relay;
pub use patience::{PATIENCE, patient_client};
pub use terminal::{RawMode, can_read_stdin, is_ignored, terminal_size};
