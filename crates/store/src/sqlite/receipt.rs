//! The receipt: a small file beside the database, which says how far the store had come.
//!
//! SQLite reads its log as far as the first frame that fails its checksum, and takes the rest for a
//! write that a crash cut short. Only something outside the log can tell that from damage.
//!
//! The receipt is rewritten once a commit is on the disk, and before that is acknowledged. It is not
//! synced, so a power cut may leave it behind the database, but nothing leaves it ahead.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::Path;

use bytes::Bytes;
use prost::Message;
use tempfile::NamedTempFile;

use super::fault::Fault;
use super::files::{RECEIPT_SUFFIX, beside, folder_of, publish, read_if_present};
use crate::{Batch, Change, Record};

/// The prefix of the few small records that say which ids have been given out. The receipt has a
/// copy of each, so that they outlast damage to the database.
pub const COUNTERS: &[u8] = b"m/last-";
/// One sector, which a disk writes whole or not at all.
const RECEIPT_BYTES: usize = 512;
/// Changes each time that the machine starts.
const BOOT_ID_FILE: &str = "/proc/sys/kernel/random/boot_id";

/// What the store is known to have held.
#[derive(Clone, Message)]
pub(super) struct Receipt {
    #[prost(int64, tag = "1")]
    pub(super) commits: i64,
    /// The records under [`COUNTERS`].
    #[prost(btree_map = "string, bytes", tag = "2")]
    counters: BTreeMap<String, Vec<u8>>,
    /// The machine's boot id when this was written.
    #[prost(string, tag = "3")]
    boot: String,
    /// A repair has begun to replace the store's files.
    #[prost(bool, tag = "4")]
    pub(super) is_repairing: bool,
}

impl Receipt {
    pub(super) fn new(commits: i64, counters: impl IntoIterator<Item = Record>) -> Self {
        let mut receipt = Self { commits, boot: boot_id(), ..Self::default() };
        for (key, value) in counters {
            receipt.set_counter(&key, &value);
        }
        receipt
    }

    /// The receipt of the store at `path`, unless it is missing or fails its checksum.
    pub(super) fn read(path: &Path) -> Result<Option<Self>, Fault> {
        let bytes = read_if_present(&beside(path, RECEIPT_SUFFIX))?;
        let Some((body, checksum)) = bytes.split_last_chunk() else { return Ok(None) };
        if crc32fast::hash(body) != u32::from_be_bytes(*checksum) {
            return Ok(None);
        }
        Ok(Self::decode_length_delimited(body).ok())
    }

    /// Makes this the receipt of the store at `path`, in a way that survives a power cut.
    pub(super) fn publish(&self, path: &Path) -> Result<(), Fault> {
        let mut draft = NamedTempFile::new_in(folder_of(path))?;
        draft.write_all(&self.to_bytes())?;
        publish(draft, &beside(path, RECEIPT_SUFFIX))
    }

    pub(super) fn counters(&self) -> BTreeMap<Vec<u8>, Bytes> {
        let record = |(key, value): (String, Vec<u8>)| (key.into_bytes(), Bytes::from(value));
        self.counters.clone().into_iter().map(record).collect()
    }

    /// Whether it counts every commit that was acknowledged, as it does until the machine restarts.
    pub(super) fn is_current(&self) -> bool {
        !self.boot.is_empty() && self.boot == boot_id()
    }

    fn set_counter(&mut self, key: &[u8], value: &[u8]) {
        self.counters.insert(String::from_utf8_lossy(key).into_owned(), value.to_vec());
    }

    fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = self.encode_length_delimited_to_vec();
        bytes.resize(bytes.len().max(RECEIPT_BYTES - size_of::<u32>()), 0);
        let checksum = crc32fast::hash(&bytes);
        bytes.extend(checksum.to_be_bytes());
        bytes
    }
}

/// The receipt of an open store.
pub(super) struct ReceiptFile {
    file: File,
    receipt: Receipt,
    /// Whether the last write failed, and so has been reported.
    is_failing: bool,
}

impl ReceiptFile {
    /// Opens the receipt of the store at `path`. `receipt` says what that holds now.
    pub(super) fn open(path: &Path, receipt: Receipt) -> Result<Self, Fault> {
        if Receipt::read(path)?.is_none() {
            receipt.publish(path)?;
        }
        let file = File::options().write(true).open(beside(path, RECEIPT_SUFFIX))?;
        Ok(Self { file, receipt, is_failing: false })
    }

    /// The number of the commit that is to come.
    pub(super) fn next_commit(&self) -> i64 {
        self.receipt.commits + 1
    }

    /// Counts a batch that is on the disk. A failure is only logged, since the batch stays stored.
    pub(super) fn note(&mut self, batch: &Batch) {
        self.receipt.commits += 1;
        for change in &batch.changes {
            if let Change::Put(key, value) = change
                && key.starts_with(COUNTERS)
            {
                self.receipt.set_counter(key, value);
            }
        }
        let outcome = self.file.write_all_at(&self.receipt.to_bytes(), 0);
        if let Err(error) = &outcome
            && !self.is_failing
        {
            tracing::warn!(%error, "cannot write the store's receipt, so damage may go unnoticed");
        }
        self.is_failing = outcome.is_err();
    }
}

/// The id of this boot of the machine. It is empty if the kernel does not say.
fn boot_id() -> String {
    fs::read_to_string(BOOT_ID_FILE).unwrap_or_default()
}
