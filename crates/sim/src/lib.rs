//! Questions that need no cluster: replaying a trace, packing GPUs, sizing a job, and `what-if`.
//! All of them run the scheduler, the plan and the life cycle that a live cluster runs, and have no policy of their own.
//!
//! Internal to Rota, with no stable API.

pub mod capacity;
mod cluster;
mod nodes;
mod on_demand;
mod outcome;
mod pack;
mod replay;
mod report;
mod reserver;
mod table;
mod trace;
pub mod what_if;

pub use nodes::read_nodes;
pub use outcome::{NodesObtained, Outcome, Summary};
pub use pack::pack;
pub use replay::{Deadlines, replay, replay_on_demand};
pub use report::report;
pub use trace::{EXPORT_HEADER, Trace};
