//! The commands that only look.

mod cluster;
mod jobs;
mod usage;

pub(crate) use cluster::{Events, Members, Nodes, Pools, Status};
pub(crate) use jobs::{Job, Jobs, Tasks, Why};
pub(crate) use usage::Usage;
