//! Pacing what users are told of their jobs, so that many events at once harm nobody.

mod outbox;
mod turns;

pub use outbox::{Letter, Occasion, Outbox};
pub use turns::{CommandState, Turn, Turns};
