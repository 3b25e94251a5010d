//! What the scheduler has learned of each user, as it is stored.

use rota_model::Timestamp;
use rota_scheduler::Learned;
use rota_store::Change;
use serde::{Deserialize, Serialize};

use super::encoding::put;
use super::keys;

/// What was known of one user in one pool, and when.
#[derive(Serialize, Deserialize)]
pub(crate) struct LearnedRecord {
    pub(crate) saved_at: Timestamp,
    pub(crate) learned: Learned,
}

impl LearnedRecord {
    /// The changes that store all that the scheduler has just given.
    pub(crate) fn changes(saved_at: Timestamp, all: Vec<Learned>) -> Vec<Change> {
        let change = |learned: Learned| {
            put(keys::learned(&learned.pool, &learned.user), &Self { saved_at, learned })
        };
        all.into_iter().map(change).collect()
    }
}
