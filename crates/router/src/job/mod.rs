//! The actor of a batch job at a router, and the calls that it makes at members.

mod actor;
mod amending;
mod contents;
mod sync;

pub(crate) use actor::{JobPeers, RoutedJobActor};
