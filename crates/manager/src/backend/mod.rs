//! What runs the jobs behind the calls: a cluster's own nodes, or the members of a router.

mod interface;
mod nodes;
mod parts;
mod relay;

pub use interface::Backend;
pub(crate) use nodes::StoredNodesBackend;
pub use parts::{Parts, StoredBackend};
