//! The address of the store.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use actix::{Actor, Recipient};
use backon::{ConstantBuilder, Retryable};
use prometheus_client::metrics::histogram::Histogram;
use rota_protocol::Failure;
use rota_store::{Change, Record};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::actor::{QueuedWrite, StoreActor, ToStore};
use super::disk::Disk;
use super::encoding::decode;
use crate::request::{Pending, request};

/// Records that are read at once.
pub(super) const PAGE_RECORDS: usize = 4096;
/// Between tries at something that needs the store and cannot be given up.
const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// Reads and writes the store, from any thread. Writes are stored in the order of the calls.
#[derive(Clone)]
pub struct Storage {
    actor: Recipient<ToStore>,
    is_crowded: Arc<AtomicBool>,
}

impl Storage {
    pub(crate) fn start(disk: Disk, commit_seconds: Histogram) -> Self {
        let is_crowded = Arc::new(AtomicBool::new(false));
        let actor = StoreActor::new(disk, commit_seconds, is_crowded.clone()).start().recipient();
        Self { actor, is_crowded }
    }

    /// Repeats work that needs the store until it succeeds.
    pub async fn until_done<T, F>(work: impl FnMut() -> F) -> T
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let for_ever = ConstantBuilder::new().with_delay(RETRY_PAUSE).without_max_times();
        work.retry(for_ever).await.expect("it is tried until it succeeds")
    }

    /// See [`rota_store::Store::is_crowded`].
    pub(crate) fn is_crowded(&self) -> bool {
        let is_crowded = self.is_crowded.load(Ordering::Relaxed);
        if is_crowded {
            // Only a commit asks the store again, and refusing every job might leave none to make.
            drop(self.commit(Vec::new()));
        }
        is_crowded
    }

    /// Stores the changes for a request that can still be refused, and so tries only once.
    ///
    /// They join the stream at once, whether or not the future is awaited.
    pub fn commit(
        &self,
        changes: Vec<Change>,
    ) -> impl Future<Output = Result<(), Failure>> + use<> {
        let stored = self.write(changes, true);
        async { stored.await? }
    }

    /// Stores what has already happened, and so tries until the store takes it.
    pub fn persist(&self, changes: Vec<Change>) -> impl Future<Output = ()> + use<> {
        let stored = self.write(changes, false);
        async {
            // If the store's actor is gone, so is the manager, and nothing may follow from this.
            if stored.await.is_err() {
                std::future::pending().await
            }
        }
    }

    /// See [`rota_store::Store::scan`]. It sees every write that has been acknowledged.
    pub async fn scan(
        &self,
        prefix: Vec<u8>,
        from: Vec<u8>,
        limit: usize,
    ) -> Result<Vec<Record>, Failure> {
        request(&self.actor, |reply| ToStore::Scan { prefix, from, limit, reply }).await?
    }

    /// The bytes under a key.
    pub(crate) async fn value(&self, key: Vec<u8>) -> Result<Option<bytes::Bytes>, Failure> {
        let first = self.scan(key.clone(), key.clone(), 1).await?.pop();
        Ok(first.filter(|(found, _)| *found == key).map(|(_, value)| value))
    }

    /// The record under a key.
    pub async fn get<T: Serialize + DeserializeOwned>(
        &self,
        key: Vec<u8>,
    ) -> Result<Option<T>, Failure> {
        self.value(key).await?.map(decode).transpose()
    }

    /// Visits the records under `prefix` in order, from the key `from` on, with a page in memory at
    /// a time. `visit` gets each key without the prefix.
    pub async fn each<T: Serialize + DeserializeOwned>(
        &self,
        prefix: &[u8],
        from: &[u8],
        mut visit: impl FnMut(&[u8], T),
    ) -> Result<(), Failure> {
        let mut from = from.to_vec();
        loop {
            let page = self.scan(prefix.to_vec(), from, PAGE_RECORDS).await?;
            let next_page = page.get(PAGE_RECORDS - 1).map(|(last, _)| [last, &[0][..]].concat());
            for (key, value) in page {
                visit(&key[prefix.len()..], decode(value)?);
            }
            match next_page {
                Some(key) => from = key,
                None => return Ok(()),
            }
        }
    }

    /// Every record under `prefix`.
    pub async fn all<T: Serialize + DeserializeOwned>(
        &self,
        prefix: &[u8],
    ) -> Result<Vec<T>, Failure> {
        let mut records = Vec::new();
        self.each(prefix, &[], |_, record| records.push(record)).await?;
        Ok(records)
    }

    fn write(&self, changes: Vec<Change>, is_refusable: bool) -> Pending<Result<(), Failure>> {
        request(&self.actor, move |reply| {
            ToStore::Write(QueuedWrite { changes, is_refusable, reply })
        })
    }
}
