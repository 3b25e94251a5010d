//! The commands that only look.

mod cluster;
mod events;
mod jobs;
mod node;
mod providers;
mod top;
mod usage;

pub(crate) use cluster::{Members, Nodes, Pools, Status};
pub(crate) use events::Events;
pub(crate) use jobs::{Job, Jobs, Tasks, Why};
pub(crate) use node::ShowNode;
pub(crate) use providers::Providers;
pub(crate) use top::Top;
pub(crate) use usage::Usage;
