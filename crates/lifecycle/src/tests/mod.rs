//! The machines together, driven by a loop over a queue: no runtime, no threads and no sleep.

mod bad_nodes;
mod harness;
mod keeper;
mod scenarios;
mod seeded;
mod store;
