//! Slurm's commands, as clients of a Rota cluster. The manager knows nothing of them.
//!
//! Internal to Rota, with no stable API.

mod cluster;
mod commands;
mod entry;
mod format;
mod host_files;
mod ids;
mod job;
mod listing;
mod options;
mod pattern;
mod process;
mod settings;
mod shim;
mod signals;
mod step;
mod times;
mod units;
mod variables;

pub use entry::{install, invoked, run};
pub use job::from_script;
pub use units::{signal, warning};
