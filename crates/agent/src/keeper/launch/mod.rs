//! Starting a step's command.
//!
//! Any path that a job names may hang, as on a dead mount. So only the new process itself touches
//! such a path, after it has become the job's owner. A hung launch then holds one launching thread
//! and nothing else, and a signal ends it as it ends any task.

mod account;
mod environment;
mod error;
mod exec;
mod invocation;
mod launcher;
mod output_files;
mod progress;
mod scripts;
mod settings;
mod socket;
mod start;
mod streams;
mod threads;

pub(super) use error::LaunchError;
pub(super) use launcher::Launcher;
pub(super) use output_files::OutputFiles;
pub(super) use progress::Progress;
pub(super) use scripts::Script;
pub(super) use start::{Request, Started};
pub(super) use threads::Outcome;
