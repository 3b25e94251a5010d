//! Durable keys and values: atomic batches, ordered scans by prefix, and no more.
//!
//! Every call blocks, so a store belongs on a thread of its own.
//!
//! Internal to Rota, with no stable API.

mod error;
mod etcd;
mod format;
mod memory;
mod migration;
mod sqlite;
mod store;

pub use error::StoreError;
pub use etcd::{Election, Etcd, EtcdOptions, EtcdStore, Term};
pub use memory::MemoryStore;
pub use migration::{RETIRED, migrate};
pub use sqlite::{COUNTERS, Repair, Salvage, SqliteStore};
pub use store::{Batch, Change, Record, Store};
