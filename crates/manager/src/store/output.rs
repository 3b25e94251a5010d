//! The output that transient nodes have handed over.
//!
//! Each stream is one record. A queue lists them in the order in which they came, under the number of
//! bytes that had come by then, so that the oldest are found without reading any output.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use rota_model::Timestamp;
use rota_protocol::Failure;
use rota_protocol::agent::{KeptOutput, LogName};
use rota_store::Change;
use serde::{Deserialize, Serialize};

use super::encoding::{decode, put};
use super::keys;
use super::storage::Storage;
use crate::settings::Settings;

/// The most that one read gives.
const CHUNK_BYTES: usize = 1 << 20;
/// What a stream costs the store beside its bytes, so that many tiny ones are bounded too.
const OVERHEAD_BYTES: u64 = 200;
/// How many streams are removed in one commit.
const STREAMS_PER_SWEEP: usize = 100;
/// Without new output, old output is looked for this often.
const SWEEP_PERIOD: Duration = Duration::from_secs(10 * 60);
const REST_AFTER_SWEEP: Duration = Duration::from_secs(1);

/// Writes, reads and expires the stored output. Its clones share one queue.
#[derive(Clone)]
pub(crate) struct StoredOutput {
    storage: Storage,
    /// How many bytes have ever come.
    total: Arc<AtomicU64>,
    has_grown: Arc<tokio::sync::Notify>,
}

/// One stream's place in the queue.
#[derive(Serialize, Deserialize)]
struct Queued {
    log: LogName,
    stored_at: Timestamp,
}

impl StoredOutput {
    pub(crate) async fn open(storage: &Storage) -> Result<Self, Failure> {
        let total = storage.get(keys::OUTPUT_TOTAL.to_vec()).await?.unwrap_or(0);
        Ok(Self {
            storage: storage.clone(),
            total: Arc::new(AtomicU64::new(total)),
            has_grown: Arc::default(),
        })
    }

    /// Stores one stream of output. It is queued at once, and so is stored no later than its task's
    /// result.
    pub(crate) fn keep(&self, now: Timestamp, KeptOutput { log, data }: KeptOutput) {
        if self.storage.is_crowded() {
            return tracing::warn!(job = %log.job, "the store is nearly full, so output is not kept");
        }
        let size = data.len() as u64 + OVERHEAD_BYTES;
        let start = self.total.fetch_add(size, Ordering::Relaxed);
        drop(self.storage.persist(vec![
            Change::Put(keys::output(log), data),
            put(keys::numbered(keys::OUTPUT_QUEUE, start), &Queued { log, stored_at: now }),
            put(keys::OUTPUT_TOTAL.to_vec(), &(start + size)),
        ]));
        self.has_grown.notify_one();
    }

    /// The stream from `offset` on, if it is stored.
    pub(crate) async fn read(&self, log: LogName, offset: u64) -> Result<Option<Bytes>, Failure> {
        if self.total.load(Ordering::Relaxed) == 0 {
            return Ok(None);
        }
        let Some(data) = self.storage.value(keys::output(log)).await? else { return Ok(None) };
        let start = offset.min(data.len() as u64) as usize;
        Ok(Some(data.slice(start..data.len().min(start + CHUNK_BYTES))))
    }

    /// For ever removes what is older than `keep_jobs`, and the oldest of what is past `keep_output`.
    pub(crate) async fn expire(self, settings: Settings) {
        if self.total.load(Ordering::Relaxed) == 0 {
            self.has_grown.notified().await;
        }
        loop {
            while Storage::until_done(|| self.sweep(&settings)).await == STREAMS_PER_SWEEP {}
            tokio::time::sleep(REST_AFTER_SWEEP).await;
            // Either way, it is time for the next sweep.
            _ = tokio::time::timeout(SWEEP_PERIOD, self.has_grown.notified()).await;
        }
    }

    /// Removes the oldest streams that are past either limit, and says how many.
    async fn sweep(&self, settings: &Settings) -> Result<usize, Failure> {
        let config = settings.config();
        let kept_from =
            self.total.load(Ordering::Relaxed).saturating_sub(config.keep_output.bytes());
        let horizon = settings.clock.wall().before(config.keep_jobs.0);
        let oldest =
            self.storage.scan(keys::OUTPUT_QUEUE.to_vec(), Vec::new(), STREAMS_PER_SWEEP).await?;
        let mut changes = Vec::new();
        let mut removed = 0;
        for (key, value) in oldest {
            let Queued { log, stored_at } = decode(value)?;
            if keys::id_in(&key[keys::OUTPUT_QUEUE.len()..]) >= kept_from && stored_at >= horizon {
                break;
            }
            changes.extend([Change::Delete(key), Change::Delete(keys::output(log))]);
            removed += 1;
        }
        if removed > 0 {
            self.storage.persist(changes).await;
        }
        Ok(removed)
    }
}
