//! Tickets and credentials, and what each is worth.

mod actor;
mod rights;

pub(crate) use actor::{AccessActor, OWNER_SECRET, STANDBY_SECRET};
