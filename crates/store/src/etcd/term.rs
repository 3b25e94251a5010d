//! What a leader does in the background: renewing its lease, and keeping etcd from filling up.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use tokio::sync::watch;

use super::Etcd;
use super::messages::RenewLease;
use super::room::Room;

const RENEWAL_PERIOD: Duration = Duration::from_millis(250);
/// How long one member has to answer a renewal.
const RENEWAL_TIME: Duration = Duration::from_millis(600);
/// A leader gives up after this long without a renewal. It outlasts an election among etcd's own
/// members, during which no lease ends. Safety does not rest on it, since every write is fenced.
const GIVE_UP_TIME: Duration = Duration::from_millis(3500);
const COMPACTION_PERIOD: Duration = Duration::from_secs(30);
/// How often a crowded etcd is looked at again, since new jobs are refused meanwhile.
const CROWDED_PERIOD: Duration = Duration::from_secs(1);

/// One manager's time as the leader. Its clones all end together.
#[derive(Clone)]
pub struct Term {
    pub(super) lease: i64,
    is_over: watch::Sender<bool>,
    pub(super) room: Arc<Room>,
}

impl Term {
    /// Starts the threads that serve a lease which has won the lead.
    pub(super) fn begin(etcd: &Etcd, lease: i64) -> Self {
        let room = Arc::new(Room::new(etcd.clone()));
        let term = Self { lease, is_over: watch::Sender::new(false), room };
        let renewing = term.clone();
        let etcd = etcd.clone();
        thread::spawn(move || renewing.keep_renewing(&etcd));
        let compacting = term.clone();
        thread::spawn(move || compacting.keep_compacting());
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

    /// Drops the history that is more than a period old, and notes how full etcd is.
    fn keep_compacting(&self) {
        while !self.is_over() {
            self.room.make_room(0);
            let revision = self.room.revision();
            let began = Instant::now();
            while began.elapsed() < COMPACTION_PERIOD && !self.is_over() {
                thread::sleep(CROWDED_PERIOD);
                if self.room.is_crowded() {
                    self.room.make_room(0);
                }
            }
            if let Some(revision) = revision {
                self.room.compact(revision);
            }
        }
    }
}
