//! The manager: actors that own the cluster's state and carry out the scheduler's decisions.
//!
//! [`start`] loads the store and starts them on the current thread. They are given their clock,
//! store and connections, so the tests run them with a paused clock and scripted agents.
//!
//! Internal to Rota, with no stable API.

#[cfg(doctest)]
#[doc = include_str!("../../../docs/architecture.md")]
struct Architecture;

mod access;
mod blobs;
mod cluster;
mod directory;
pub mod election;
mod federation;
mod fleet;
pub mod idle;
mod jobs;
mod metrics;
mod node;
mod notifier;
mod planner;
mod records;
mod scheduler;
mod schedules;
mod seats;
pub mod server;
pub mod service;
mod session;
pub mod standby;
mod startup;
mod storage;
mod strangers;
#[cfg(test)]
mod tests;
mod turns;

pub use cluster::{Clock, Cluster};
pub use federation::check_config;
pub use node::AgentLink;
pub use session::FrameworkLink;
pub use startup::{Setup, start};
pub use storage::Disk;
