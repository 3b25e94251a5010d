//! How the read model learns that the scheduler has changed, without a message for each change.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

/// A count of the scheduler's changes, and its size. Only the SchedulerActor writes it.
#[derive(Default)]
pub(crate) struct Revision {
    changes: AtomicU64,
    size: AtomicUsize,
}

impl Revision {
    /// `size` is how many sessions and nodes the scheduler now has.
    pub(crate) fn advance(&self, size: usize) {
        self.size.store(size, Ordering::Relaxed);
        self.changes.store(self.changes() + 1, Ordering::Release);
    }

    pub(super) fn changes(&self) -> u64 {
        self.changes.load(Ordering::Acquire)
    }

    pub(super) fn size(&self) -> usize {
        self.size.load(Ordering::Relaxed)
    }
}
