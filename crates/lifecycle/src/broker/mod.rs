//! Between the scheduler and the machines, which know jobs by id and nodes by name.

mod exchange;
mod messages;

pub use exchange::Broker;
pub use messages::{Adopted, Located, NodeUpdate, Notice, Placement, SessionUpdate};
