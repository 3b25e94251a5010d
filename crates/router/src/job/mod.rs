//! A batch job at a router. It hands parts of its tasks to members, and copies their results into
//! the router's own records.

mod actor;
mod amending;
mod handing_out;
mod reports;
mod state;
mod submission;
mod sync;

pub(crate) use actor::{JobPeers, RoutedJobActor};
