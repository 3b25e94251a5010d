//! What runs the jobs behind the calls: a cluster's own nodes, or the members of a router.

mod interface;
mod nodes;
mod own_steps;
mod parts;
mod relay;
mod steps;

pub use interface::{Backend, Runner};
pub(crate) use nodes::StoredNodesBackend;
pub(crate) use own_steps::RunningTasks;
pub use parts::{Parts, StoredBackend};
pub use steps::StepBackend;
