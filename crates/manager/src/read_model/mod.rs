//! The read model: what listings, events and estimates are answered from.
//!
//! Its actors have a thread of their own, so readers do not compete with the scheduler.

mod directory;
mod events;
mod followers;
mod forecast;
mod jobs;
mod nodes;
mod revision;
mod waiters;
mod waiting;

pub(crate) use directory::DirectoryActor;
pub(crate) use forecast::{ForecastActor, with_forecasts};
pub(crate) use revision::Revision;
