//! The state machine that admits reservations, and keeps the scheduler in step with them.

mod admission;
mod books;
mod direct;
mod machine;
mod messages;
mod repair;

pub use machine::Planner;
pub use messages::{Application, Denial, Effect, Input, Survey, Update};
