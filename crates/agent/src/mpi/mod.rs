//! MPI for the ranks of gangs and steps.
//!
//! The agent only listens. When a rank connects, it starts a server as the job's owner and hands
//! over the listener, so ranks that do not use MPI cost no process.

mod listeners;
mod server;

pub(crate) use listeners::Worlds;
pub use server::run_server;
