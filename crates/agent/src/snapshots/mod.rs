//! `--send`: bringing a job's folder to this node before its tasks start.

mod folders;
mod waiting;

pub(crate) use folders::Folders;
pub(crate) use waiting::Snapshots;
