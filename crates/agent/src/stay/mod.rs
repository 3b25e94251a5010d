//! A node that is in the cluster only for a while: when it leaves, and what it hands over first.
//!
//! `departure` has the times. `handover` sends each process's output ahead of its exit, and
//! `unattended` ends the tasks when there is no manager to do it through.

mod departure;
mod handover;
mod transient;
mod unattended;

pub use departure::Terms;
pub(crate) use transient::{Due, Stay};
pub(crate) use unattended::clear_keeper;
