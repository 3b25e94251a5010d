//! Keeping etcd within its quota. Left alone it keeps every value that a key ever had, and once it
//! reaches its quota it takes no write until an admin steps in.

use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering};

use super::connection::Etcd;
use super::keys::HEAD;
use super::messages::{Compact, GetStatus, GrantLease, Range};
use crate::StoreError;

/// The share of its quota past which all of etcd's history is dropped, however recent.
const COMPACTION_SHARE: f64 = 0.5;
/// The share past which etcd counts as crowded.
const CROWDED_SHARE: f64 = 0.75;
/// The share that no large batch may take it past.
const FULL_SHARE: f64 = 0.9;
/// What a large batch must leave spare of even a small quota, up to half of it. The quota limits
/// etcd's file, which outgrows the bytes in use by several MiB: etcd copies a page to change it.
const LEAST_SPARE_BYTES: f64 = (16 << 20) as f64;

/// How full etcd is, and the means to make room in it.
pub(super) struct Room {
    etcd: Etcd,
    is_crowded: AtomicBool,
    status_warning: Once,
    compaction_warning: Once,
}

impl Room {
    pub(super) fn new(etcd: Etcd) -> Self {
        Self {
            etcd,
            is_crowded: AtomicBool::new(false),
            status_warning: Once::new(),
            compaction_warning: Once::new(),
        }
    }

    /// As of the last call to [`Self::make_room`].
    pub(super) fn is_crowded(&self) -> bool {
        self.is_crowded.load(Ordering::Relaxed)
    }

    /// Notes how full etcd is, and compacts it if `coming_bytes` more would take it past half.
    /// Returns whether those fit, which they are taken to do if etcd does not say.
    pub(super) fn make_room(&self, coming_bytes: u64) -> bool {
        let status = match self.etcd.call(&GetStatus {}) {
            Ok(status) => status,
            Err(error @ StoreError::Refused { .. }) => {
                self.status_warning.call_once(|| {
                    tracing::warn!(%error, "cannot guard etcd's quota; give the user the role root");
                });
                return true;
            }
            Err(_) => return true,
        };
        let mut quota_bytes = self.etcd.options().quota_bytes as f64;
        if status.quota_bytes > 0 {
            quota_bytes = quota_bytes.min(status.quota_bytes as f64);
        }
        let share_in_use = status.bytes_in_use as f64 / quota_bytes;
        let share_to_come = share_in_use + coming_bytes as f64 / quota_bytes;
        self.is_crowded.store(share_in_use > CROWDED_SHARE, Ordering::Relaxed);
        if share_to_come > COMPACTION_SHARE {
            self.compact(status.header.unwrap_or_default().revision);
            self.prompt_recount();
        }
        let full_share = (1.0 - LEAST_SPARE_BYTES / quota_bytes).clamp(0.5, FULL_SHARE);
        share_to_come <= full_share
    }

    /// Makes a write that touches no key: a lease, which soon ends by itself.
    ///
    /// etcd counts the room that a compaction has freed only at its next write, and a batch that
    /// is refused for want of room makes none.
    fn prompt_recount(&self) {
        // If it fails, the next look tries again.
        _ = self.etcd.call(&GrantLease { seconds: 1 });
    }

    /// etcd's latest revision. It comes from a read, since only root may ask some versions' status.
    pub(super) fn revision(&self) -> Option<i64> {
        let found = self.etcd.call(&Range::single(self.etcd.key(HEAD, b""))).ok()?;
        Some(found.header?.revision)
    }

    /// Has etcd drop the history before a revision, which it does in the background.
    pub(super) fn compact(&self, revision: i64) {
        // It also fails, harmlessly, if etcd has been compacted that far already.
        if let Err(error @ StoreError::Refused { .. }) = self.etcd.call(&Compact { revision }) {
            self.compaction_warning.call_once(|| {
                tracing::warn!(
                    %error,
                    "cannot compact; give the user the role root, or start etcd with \
                     --auto-compaction-retention 5m"
                );
            });
        }
    }
}
