//! Starting nodes in Slurm, in Kubernetes or by a command.
//!
//! Each of the three can start an *outer job* that runs one agent, list such jobs, and end one.
//! [`OuterSystems`] picks among them. When to do any of that is decided in `rota-lifecycle`.
//!
//! Internal to Rota, with no stable API.

mod command;
mod kubernetes;
mod pod;
mod program;
mod provider;
mod slurm;
mod systems;

pub use provider::{Host, NewNode, Provider};
pub use systems::OuterSystems;
