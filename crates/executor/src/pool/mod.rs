//! An executor's decisions: how many workers to have, which gets which call, and what becomes of the
//! calls of a worker that ends. Nothing here has I/O, a clock or a thread.

mod blame;
mod dispatch;
mod input;
mod machine;
mod queue;
mod staffing;
mod state;
#[cfg(test)]
mod tests;
mod worker;

pub(crate) use input::{Effect, Ending, Input};
pub use state::Limits;
pub(crate) use state::Pool;
