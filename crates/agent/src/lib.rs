//! The two processes on every node. The agent talks to the manager; its keeper runs the tasks, and
//! outlives both.
//!
//! Internal to Rota, with no stable API.

mod agent;
mod allocation_sockets;
mod clock;
pub mod container;
pub mod delegation;
mod equipment;
mod gauge;
pub mod gpus;
pub mod inheritance;
pub mod keeper;
mod keeper_link;
pub mod lock;
mod logs;
pub mod machine;
pub mod membership;
pub mod mpi;
mod node_scripts;
mod outbox;
mod queries;
pub mod slurm_job;
mod snapshots;
mod stay;
mod tunnels;

pub use agent::{Options, redial_pauses, run};
pub use equipment::Equipment;
pub use node_scripts::NodeScripts;
pub use stay::Terms;
