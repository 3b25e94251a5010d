//! Nodes on demand: how many to ask each provider for, and when to give them back.
//!
//! A *start* is one request for one node, from the decision to make it until its *outer job* (a
//! Slurm job, a pod or a command) has ended. `forecast` works out from a census which starts the
//! waiting work needs. `decision` acts on that, `operations` talks to the outer systems one request
//! at a time, and `views` says what users see.

mod decision;
mod forecast;
mod machine;
mod messages;
mod operations;
mod record;
mod state;
#[cfg(test)]
mod tests;
mod views;

pub use messages::{Effect, Input, Operation, Order};
pub use record::StartRecord;
pub use state::Provisioner;
