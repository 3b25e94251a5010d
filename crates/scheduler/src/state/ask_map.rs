//! A map by ask id, in which consecutive ids lie side by side in memory.
//!
//! Sessions number their asks in order, and grants and releases follow much the same order. With
//! an ordinary hash each of those steps misses the cache, which was a quarter of a grant's cost.

use std::hash::{BuildHasher, Hasher};

use foldhash::fast::RandomState;
use rota_model::ask::AskId;

/// A hash map whose keys are one session's ask ids.
pub(crate) type AskMap<T> = std::collections::HashMap<AskId, T, SequentialIdHasher>;

/// Ids that differ only in these low bits get buckets in a row. All else is mixed with a secret,
/// so no choice of ids piles many into one bucket.
const RUN_BITS: u32 = 16;
/// The table tells apart the entries of one group of buckets by this many top bits of their hashes.
const TAG_BITS: u32 = 7;

/// A hasher that gives consecutive ids consecutive buckets.
#[derive(Clone, Default)]
pub(crate) struct SequentialIdHasher {
    mixer: RandomState,
    hash: u64,
}

impl BuildHasher for SequentialIdHasher {
    type Hasher = Self;

    #[inline]
    fn build_hasher(&self) -> Self {
        self.clone()
    }
}

impl Hasher for SequentialIdHasher {
    #[inline]
    fn write_u64(&mut self, id: u64) {
        let bucket = self.mixer.hash_one(id >> RUN_BITS).wrapping_add(id);
        let tag = id << (u64::BITS - TAG_BITS);
        self.hash = bucket ^ tag;
    }

    fn write(&mut self, bytes: &[u8]) {
        self.hash = self.mixer.hash_one((self.hash, bytes));
    }

    #[inline]
    fn finish(&self) -> u64 {
        self.hash
    }
}
