//! Tickets and credentials, and what each is worth.

mod actor;
mod rights;

pub(crate) use actor::{AccessActor, STANDBY_SECRET};
