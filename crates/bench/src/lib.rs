//! The benchmarks. Each public module has the options of one `rota bench` command, and a `run` that
//! checks its own results and returns the figures. `docs/performance.md` has the latest.
//!
//! Those that need daemons start the current program, so they run only within the `rota` binary.
//!
//! Internal to Rota, with no stable API.

pub mod agents;
pub mod churn;
pub mod federation;
mod figure;
pub mod grants;
mod manager;
mod manager_process;
pub mod measuring;
pub mod neighbours;
mod nodes;
pub mod plan;
mod process;
pub mod queue;
mod samples;
mod sandbox;
mod setups;
mod site;
pub mod sizes;
pub mod soak;
pub mod split;
pub mod steps;
pub mod tasks;
pub mod web;

pub use figure::Figure;
