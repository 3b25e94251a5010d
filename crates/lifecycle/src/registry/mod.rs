//! The registry of all jobs: their ids, keys and dependencies, `rota retry`, and expiry.

mod blobs;
mod dependants;
mod expiry;
mod machine;
mod messages;
mod new_job;
mod retry;
mod revival;
mod state;
mod submission;

pub use blobs::{CHUNK_BYTES, blob_id};
pub use messages::{Effect, Input};
pub use new_job::{NewJob, key_digest};
pub use revival::{Retry, Revival};
pub use state::Registry;
