//! The pages about jobs.

pub(super) mod actions;
pub(super) mod change;
mod failures;
mod graph;
pub(super) mod job;
pub(super) mod list;
pub(super) mod measured;
pub(super) mod retry;
mod shared;
pub(super) mod submit;
mod tasks;
