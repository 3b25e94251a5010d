//! Who was granted what, and when.
//!
//! While a job is kept, its tasks' own records say that. As it expires they are added to the
//! archive, which has sums by the hour and is kept for ever. Frameworks' grants go straight there.

mod actor;
mod archive;
mod tally;
mod tasks;

pub(crate) use actor::{StoredUsage, UsageActor, UsagePeers};
