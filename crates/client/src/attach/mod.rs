//! Joining this process's stdin and stdout to a task's. Internal to Rota, with no stable API.

mod input;
mod output;
mod patience;

pub use input::feed_stdin;
pub use output::Relay;
pub use patience::patient_client;
