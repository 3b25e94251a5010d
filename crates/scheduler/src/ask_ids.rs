//! A hash for ask ids under which neighbours stay neighbours.
//!
//! Sessions number their asks in order, and grants and releases follow much the same order. With
//! an ordinary hash each of those steps misses the cache, which was a quarter of a grant's cost.

use std::hash::{BuildHasher, Hasher};

use foldhash::fast::RandomState;
use rota_model::ask::AskId;

pub(crate) type AskMap<T> = std::collections::HashMap<AskId, T, Neighbourly>;

/// Ids that differ only in these bits get buckets in a row. All else is mixed with a secret, so no
/// choice of ids piles many into one bucket.
const RUN_BITS: u32 = 16;
/// The table tells apart the entries of one group by this many top bits.
const TAG_BITS: u32 = 7;

#[derive(Clone, Default)]
pub(crate) struct Neighbourly {
    mixer: RandomState,
    hash: u64,
}

impl BuildHasher for Neighbourly {
    type Hasher = Self;

    #[inline]
    fn build_hasher(&self) -> Self {
        self.clone()
    }
}

impl Hasher for Neighbourly {
    #[inline]
    fn write_u64(&mut self, id: u64) {
        let bucket = self.mixer.hash_one(id >> RUN_BITS).wrapping_add(id);
        self.hash = bucket ^ id << (u64::BITS - TAG_BITS);
    }

    fn write(&mut self, bytes: &[u8]) {
        self.hash = self.mixer.hash_one((self.hash, bytes));
    }

    #[inline]
    fn finish(&self) -> u64 {
        self.hash
    }
}
