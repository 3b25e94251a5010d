//! Who leads: whoever holds the key `leader`, which goes when their lease ends.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use tokio::sync::watch;

use super::connection::read_pages;
use super::messages::{
    Compact, Entry, Equals, GetStatus, GrantLease, Operation, Range, RenewLease, RevokeLease, Txn,
};
use super::{Etcd, EtcdStore, HEAD, LEADER, MANAGERS};
use crate::StoreError;

/// The least that etcd grants.
const LEASE_S: i64 = 2;
const RENEWAL_PERIOD: Duration = Duration::from_millis(250);
const RENEWAL_TIME: Duration = Duration::from_millis(600);
/// A leader gives up after this long without a renewal. It outlasts an election among etcd's own
/// members, during which no lease ends. Safety does not rest on it, since every write is fenced.
const GIVE_UP_TIME: Duration = Duration::from_millis(3500);
const COMPACTION_PERIOD: Duration = Duration::from_secs(30);

pub enum Election {
    Won(EtcdStore),
    /// What the leader said of itself.
    Lost(Bytes),
}

/// One manager's time as the leader.
#[derive(Clone)]
pub struct Term {
    pub(super) lease: i64,
    is_over: watch::Sender<bool>,
    is_crowded: Arc<AtomicBool>,
}

impl Etcd {
    /// Takes the lead if nobody has it. `card` tells the others who leads.
    pub fn campaign(&self, card: &Bytes) -> Result<Election, StoreError> {
        loop {
            if let Some(leader) = self.leader()? {
                return Ok(Election::Lost(leader.value));
            }
            let lease = self.call(&GrantLease { seconds: LEASE_S })?.id;
            _ = self.call(&Txn {
                conditions: vec![Equals::absent(self.key(LEADER, b""))],
                operations: vec![
                    Operation::put_while(self.key(LEADER, b""), card.clone(), lease),
                    Operation::put(self.key(HEAD, b""), super::head(lease, 0)),
                ],
            })?;
            // A try that was repeated may have lost to itself.
            if self.leader()?.is_some_and(|leader| leader.lease == lease) {
                return EtcdStore::open(self.clone(), Term::begin(self, lease)).map(Election::Won);
            }
        }
    }

    /// Ends at once a term that was won with this card, by a process that is known to be gone.
    pub fn resign(&self, card: &Bytes) -> Result<(), StoreError> {
        match self.leader()?.filter(|leader| leader.value == card) {
            Some(leader) => self.call(&RevokeLease { id: leader.lease }),
            None => Ok(()),
        }
    }

    fn leader(&self) -> Result<Option<Entry>, StoreError> {
        Ok(self.call(&Range { key: self.key(LEADER, b""), ..Range::default() })?.entries.pop())
    }

    /// Records where a manager can be reached, whether or not it leads.
    pub fn enrol(&self, addresses: &[String]) -> Result<(), StoreError> {
        let put = |address: &String| Operation::put(self.key(MANAGERS, address.as_bytes()), "");
        let operations = addresses.iter().map(put).collect();
        self.call(&Txn { conditions: Vec::new(), operations }).map(drop)
    }

    /// Every address that has been enrolled.
    pub fn addresses(&self) -> Result<Vec<String>, StoreError> {
        let table = self.key(MANAGERS, b"");
        let entries = read_pages(&table, Range::default(), usize::MAX, |page| self.call(page))?;
        let address =
            |entry: &Entry| String::from_utf8_lossy(&entry.key[table.len()..]).into_owned();
        Ok(entries.iter().map(address).collect())
    }
}

impl Term {
    fn begin(etcd: &Etcd, lease: i64) -> Self {
        let term = Self { lease, is_over: watch::Sender::new(false), is_crowded: Arc::default() };
        for duty in [Self::renew, Self::tidy] {
            let (term, etcd) = (term.clone(), etcd.clone());
            std::thread::spawn(move || duty(&term, &etcd));
        }
        term
    }

    pub async fn ended(&self) {
        _ = self.is_over.subscribe().wait_for(|&over| over).await;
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

    fn renew(&self, etcd: &Etcd) {
        let mut renewed = Instant::now();
        while !self.is_over() && renewed.elapsed() < GIVE_UP_TIME {
            let sent = Instant::now();
            match etcd.call_once(&RenewLease { id: self.lease }, RENEWAL_TIME) {
                Ok(lease) if lease.seconds <= 0 => break,
                Ok(_) => renewed = sent,
                Err(error) => tracing::debug!(%error, "cannot renew the lease"),
            }
            std::thread::sleep(RENEWAL_PERIOD.saturating_sub(sent.elapsed()));
        }
        self.end();
    }

    /// Left alone, etcd keeps every value that a key ever had, until it is full.
    fn tidy(&self, etcd: &Etcd) {
        let (mut revision, mut compacted) = (0, 0);
        while !self.is_over() {
            if revision > compacted {
                // It also fails, harmlessly, if another of etcd's users has gone further.
                if let Err(error @ StoreError::Refused { .. }) = etcd.call(&Compact { revision }) {
                    tracing::warn!(%error, "cannot compact; start etcd with --auto-compaction-retention 5m");
                }
                compacted = revision;
            }
            if let Ok(status) = etcd.call(&GetStatus {}) {
                revision = status.header.unwrap_or_default().revision;
                let is_crowded = status.bytes_in_use as u64 > etcd.options().quota_bytes / 4 * 3;
                self.is_crowded.store(is_crowded, Ordering::Relaxed);
            }
            std::thread::sleep(COMPACTION_PERIOD);
        }
    }
}
