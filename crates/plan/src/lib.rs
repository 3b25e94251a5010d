//! Reservations: who is promised what, and when.
//!
//! [`Planner`] is the state machine that the manager and the simulator drive. It keeps one [`Plan`]
//! for the cluster, and one for each pool that has its own. A plan finds times for a request, or the
//! reason why there are none. Then `nodes` puts each container on a node's calendar.
//!
//! Times are milliseconds on the wall clock, intervals are `[start, end)`, and arithmetic is exact.
//! Cost follows the plan's edges, never the number of steps in a window.
//!
//! Internal to Rota, with no stable API.

mod admission;
mod aligned;
mod booking;
mod deadline;
mod follower;
mod greedy;
mod nodes;
mod plan;
mod planner;
mod problem;
mod profile;
mod quota;
mod refusal;
mod replan;
mod reservation;
mod search;
mod share;
#[cfg(test)]
mod tests;
mod time;

pub use booking::{Booking, Notice, Requester, Role};
pub use deadline::{DeadlineRequest, JobNeeds};
pub use plan::Plan;
pub use planner::{Application, Denial, Effect, Input, Planner, Proposal, Survey, Update};
pub use refusal::Refusal;
pub use replan::{Dropped, Replanned};
pub use reservation::{Allocation, Reservation};
