//! The life of a job, of its tasks and their allocations, and of a node, as pure state machines.
//!
//! Nothing here does I/O, reads a clock or starts a thread. A driver owns a [`Machine`], gives it
//! inputs, and carries out the effects that it returns. The manager's actors, the simulator and the
//! tests are all such drivers.
//!
//! | Machine | One for each | Decides |
//! |---|---|---|
//! | [`registry::Registry`] | cluster | Ids, keys, dependencies, `rota retry` and expiry |
//! | [`batch::BatchJob`] | batch job | What runs on each grant, and what each exit means |
//! | [`framework::Framework`] | framework's session | The same, for grants that a client drives |
//! | [`node::Node`] | node | When it takes work, and when its processes are lost |
//! | [`provision::Provisioner`] | cluster | When providers start nodes, and when those are given back |
//!
//! [`broker::Broker`] carries their asks to the scheduler, and its grants back.
//!
//! Internal to Rota, with no stable API.

mod allocation;
pub mod batch;
pub mod broker;
pub mod drain_limit;
pub mod framework;
pub mod job;
mod machine;
pub mod node;
pub mod notices;
pub mod pacing;
pub mod provision;
pub mod records;
pub mod recovery;
pub mod registry;
mod reply;
mod step;
#[cfg(test)]
mod tests;
pub mod trust;

pub use machine::{Machine, Mode, World};
pub use reply::{Answer, Link, Outcome, Reply, Requester};
