//! Durable keys and values: atomic batches, ordered scans by prefix, and no more.
//!
//! Every call blocks, so a store belongs on a thread of its own.
//!
//! Internal to Rota, with no stable API.

mod error;
mod etcd;
mod memory;
mod migration;
mod sqlite;

use bytes::Bytes;

pub use error::StoreError;
pub use etcd::{Election, Etcd, EtcdOptions, EtcdStore, Term};
pub use memory::MemoryStore;
pub use migration::{RETIRED, migrate};
pub use sqlite::SqliteStore;

pub trait Store: Send {
    /// Applies the changes in order, all or none, and returns once they would survive a power cut.
    ///
    /// After an error that is not fatal, commit the same changes again. The failed try may yet
    /// turn out to be stored, whole, if the process dies first.
    fn commit(&mut self, batch: &Batch) -> Result<(), StoreError>;

    /// The first `limit` records, in key order, whose keys start with `prefix` and are not below `from`.
    fn scan(&mut self, prefix: &[u8], from: &[u8], limit: usize)
    -> Result<Vec<Record>, StoreError>;

    /// Whether the room that is left should be kept for work that has been accepted.
    fn is_crowded(&self) -> bool {
        false
    }
}

/// A key and its value.
pub type Record = (Vec<u8>, Bytes);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Batch {
    pub changes: Vec<Change>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    Put(Vec<u8>, Bytes),
    Delete(Vec<u8>),
}

/// Raised when an older release could misread what this one writes.
const FORMAT_VERSION: u32 = 1;
