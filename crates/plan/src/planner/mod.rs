//! The state machine that admits reservations, and keeps the scheduler in step with them.

mod admission;
mod books;
mod direct;
mod machine;
mod maintenance;
mod messages;
mod placing;
mod repair;

pub use machine::Planner;
pub use messages::{Application, Denial, Effect, Input, Proposal, Survey, Update};
