//! The keeper: a small process that starts and reaps a node's tasks, and holds each exit status
//! until the manager has stored it. It outlives the agent and the manager.
//!
//! | File | Holds |
//! |---|---|
//! | `serve.rs` | The loop, and the connection to the agent |
//! | `allocations.rs` | What each grant runs on this node, and the timers |
//! | `step/`, `shutdown.rs` | The life of one command, and the way from SIGTERM to SIGKILL |
//! | `launch/` | Starting a command, on threads that may wait for a user's path |
//! | `containment/` | Which processes belong to which step, with or without cgroups |
//! | `holdings/` | Each allocation's cores, scratch folder and use, and the rounds of measuring |
//! | `offers.rs` | What the keeper tells its agent that it can do |
//! | `recipients.rs` | Which of a step's processes a signal is meant for |
//! | `input.rs`, `output.rs` | A running step's streams |
//!
//! The loop never waits for a user's path or process.

mod allocations;
mod children;
mod containment;
mod holdings;
mod host;
mod input;
mod launch;
mod offers;
mod output;
mod processes;
mod public_folder;
mod recipients;
mod serve;
mod shutdown;
mod step;

pub use serve::run;
