//! Slurm's commands, as clients of a Rota cluster. The manager knows nothing of them.
//!
//! Internal to Rota, with no stable API.

mod commands;
mod entry;
mod format;
mod job;
mod listing;
mod options;
mod process;
mod settings;
mod shim;
mod step;
mod units;

pub use entry::{install, invoked, run};
pub use job::from_script;
pub use units::{signal, warning};
