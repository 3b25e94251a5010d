//! Who goes next, and where.
//!
//! Start at [`Scheduler`], whose comment says how to drive it.
//!
//! The crate has four layers, and each imports only from those before it:
//!
//! 1. Values: `keys`, `load`, `room`, `labels`, `gangs`, `calendar`, `decisions`, `order`,
//!    `credit`, `prediction` and `shares`.
//! 2. `state`: the tables of nodes, pools, sessions, demands and grants. Each keeps its own
//!    sums, and none knows the scheduler.
//! 3. Choosing a node: `packing` and `placement`, and `offers` for the nodes that do not exist yet.
//! 4. `scheduler`, which puts the tables together, and one module for each group of its methods.
//!
//! Internal to Rota, with no stable API.

mod admission;
mod allotments;
mod amending;
mod asks;
pub mod calendar;
mod census;
mod credit;
mod decisions;
mod demands;
mod estimate;
mod explain;
mod fairness;
mod gangs;
mod gpu_models;
mod grants;
mod headroom;
mod holds;
mod invariants;
mod keys;
mod labels;
mod learned;
mod load;
mod locality;
mod meters;
mod offers;
mod order;
mod packing;
mod pass;
mod placement;
mod prediction;
mod preemption;
mod queue;
mod reservations;
mod room;
mod scheduler;
mod sessions;
pub mod shares;
mod state;
#[cfg(test)]
mod tests;
mod time_limits;
mod transient;

pub use amending::Retiming;
pub use census::{Census, NodeLoad, Waiting};
pub use decisions::{Decisions, Grant, Revocation};
pub use fairness::entitlements;
pub use grants::Adoption;
pub use headroom::Headroom;
pub use keys::{GrantKey, NodeKey, SessionKey};
pub use learned::Learned;
pub use offers::Offer;
pub use room::GpuSet;
pub use scheduler::Scheduler;
pub use state::demand::Request;
pub use state::nodes::Lifespan;
pub use state::session::SessionSpec;
