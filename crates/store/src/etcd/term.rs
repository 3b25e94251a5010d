//! What a leader does in the background: renewing its lease, and keeping etcd from filling up.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use tokio::sync::watch;

use super::Etcd;
use super::messages::{Compact, GetStatus, RenewLease};
use crate::StoreError;

const RENEWAL_PERIOD: Duration = Duration::from_millis(250);
/// How long one member has to answer a renewal.
const RENEWAL_TIME: Duration = Duration::from_millis(600);
/// A leader gives up after this long without a renewal. It outlasts an election among etcd's own
/// members, during which no lease ends. Safety does not rest on it, since every write is fenced.
const GIVE_UP_TIME: Duration = Duration::from_millis(3500);
const COMPACTION_PERIOD: Duration = Duration::from_secs(30);
/// The share of its quota past which etcd counts as crowded.
const CROWDED_SHARE: f64 = 0.75;

/// One manager's time as the leader. Its clones all end together.
#[derive(Clone)]
pub struct Term {
    pub(super) lease: i64,
    is_over: watch::Sender<bool>,
    is_crowded: Arc<AtomicBool>,
}

impl Term {
    /// Starts the threads that serve a lease which has won the lead.
    pub(super) fn begin(etcd: &Etcd, lease: i64) -> Self {
        let term = Self { lease, is_over: watch::Sender::new(false), is_crowded: Arc::default() };
        for duty in [Self::keep_renewing, Self::keep_compacting] {
            let term = term.clone();
            let etcd = etcd.clone();
            thread::spawn(move || duty(&term, &etcd));
        }
        term
    }

    /// Waits until this manager no longer leads.
    pub async fn ended(&self) {
        let mut is_over = self.is_over.subscribe();
        is_over.wait_for(|&is_over| is_over).await.expect("this term holds a sender");
    }

    pub(super) fn is_over(&self) -> bool {
        *self.is_over.borrow()
    }

    pub(super) fn end(&self) {
        self.is_over.send_replace(true);
    }

    pub(super) fn is_crowded(&self) -> bool {
        self.is_crowded.load(Ordering::Relaxed)
    }

    /// Renews the lease for as long as it can, and then ends the term.
    fn keep_renewing(&self, etcd: &Etcd) {
        let mut renewed_at = Instant::now();
        while !self.is_over() && renewed_at.elapsed() < GIVE_UP_TIME {
            let sent_at = Instant::now();
            match etcd.call_once(&RenewLease { id: self.lease }, RENEWAL_TIME) {
                Ok(lease) if lease.has_expired() => break,
                Ok(_) => renewed_at = sent_at,
                Err(error) => tracing::debug!(%error, "cannot renew the lease"),
            }
            thread::sleep(RENEWAL_PERIOD.saturating_sub(sent_at.elapsed()));
        }
        self.end();
    }

    /// Drops the history that is more than a period old, and notes how full etcd is. Left alone,
    /// etcd keeps every value that a key ever had.
    fn keep_compacting(&self, etcd: &Etcd) {
        let crowded_bytes = etcd.options().quota_bytes as f64 * CROWDED_SHARE;
        let mut last_seen = 0;
        let mut compacted = 0;
        while !self.is_over() {
            if last_seen > compacted {
                compact(etcd, last_seen);
                compacted = last_seen;
            }
            if let Ok(status) = etcd.call(&GetStatus {}) {
                last_seen = status.header.unwrap_or_default().revision;
                let is_crowded = status.bytes_in_use as f64 > crowded_bytes;
                self.is_crowded.store(is_crowded, Ordering::Relaxed);
            }
            thread::sleep(COMPACTION_PERIOD);
        }
    }
}

fn compact(etcd: &Etcd, revision: i64) {
    let outcome = etcd.call(&Compact { revision });
    // It also fails, harmlessly, if another of etcd's users has compacted further.
    if let Err(error @ StoreError::Refused { .. }) = outcome {
        tracing::warn!(%error, "cannot compact; start etcd with --auto-compaction-retention 5m");
    }
}
