//! The router: a second back end behind the manager's calls.
//!
//! It has no nodes. The manager keeps its jobs, listings and credentials as usual, and this crate
//! hands their tasks, sessions and reservations to member clusters.
//!
//! Internal to Rota, with no stable API.

mod backend;
mod client;
mod config;
mod dispatcher_actor;
mod framework;
mod job;
mod member_actor;
mod members;
mod messages;
mod pools;
mod records;
mod remote_task;
mod reservation_table;
mod reservations;
mod steps;

pub use backend::start;
pub use config::check_config;
