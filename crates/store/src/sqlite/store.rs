//! Opening, reading, writing and copying the store.

use std::fs;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags};
use tempfile::NamedTempFile;

use super::check::{check_database, open_whole};
use super::database::{self, connect};
use super::fault::Fault;
use super::files::{
    LOCK_SUFFIX, LOG_SUFFIX, Lock, RECEIPT_SUFFIX, beside, folder_of, lock, publish,
};
use super::receipt::{COUNTERS, Receipt, ReceiptFile};
use crate::{Batch, Change, Record, Store, StoreError};

/// The write-ahead log is cut back to this after each checkpoint.
const KEPT_LOG_BYTES: u64 = 16 << 20;

/// A store in one SQLite file, which it keeps other managers out of while it is open.
pub struct SqliteStore {
    connection: Connection,
    path: PathBuf,
    receipt: ReceiptFile,
    /// Whether closing may fold the log into the file. Not before a commit has gone through, so
    /// that a store found damaged while it loads stays as it was.
    tidy_on_close: bool,
    // Last, so that it is released after the connection has closed.
    _lock: Lock,
}

impl SqliteStore {
    /// Opens the store at `path`, or creates it. One that is not whole is refused, and a store that
    /// is refused is not written to.
    pub fn open(path: &Path) -> Result<Self, StoreError> {
        Self::try_open(path).map_err(|fault| fault.at(path))
    }

    fn try_open(path: &Path) -> Result<Self, Fault> {
        let lock = lock(path)?;
        if !Self::exists(path) {
            // The file appears whole or not at all, so an empty one can only be damage.
            publish(database::draft(path, [])?, path)?;
        }
        let connection = open_whole(path)?;
        connection.execute_batch(&format!(
            "PRAGMA journal_mode = WAL;
             PRAGMA synchronous = FULL;
             PRAGMA journal_size_limit = {KEPT_LOG_BYTES};
             PRAGMA temp_store = MEMORY;"
        ))?;
        let counters = read(&connection, COUNTERS, b"", usize::MAX)?;
        let receipt = Receipt::new(database::commits(&connection)?, counters);
        let receipt = ReceiptFile::open(path, receipt)?;
        Ok(Self { connection, path: path.to_owned(), receipt, tidy_on_close: false, _lock: lock })
    }

    /// Whether there is a store at `path`, or what is left of one.
    pub fn exists(path: &Path) -> bool {
        // A file that cannot be looked at may be there, and must not be written over.
        let may_exist = |suffix| beside(path, suffix).try_exists().unwrap_or(true);
        ["", LOG_SUFFIX, RECEIPT_SUFFIX].into_iter().any(may_exist)
    }

    /// Copies the store as of one instant, while a manager goes on writing to it.
    /// The copy is itself a store, and replaces an earlier one at `to` only once it is whole.
    pub fn backup(store: &Path, to: &Path) -> Result<(), StoreError> {
        // First, so that the copy must have all that this counts.
        let receipt = Receipt::read(store).map_err(|fault| fault.at(store))?;
        let source =
            connect(store, OpenFlags::SQLITE_OPEN_READ_ONLY).map_err(|fault| fault.at(store))?;
        copy(&source, receipt.as_ref(), to).map_err(|fault| match fault {
            Fault::Damaged(_) => fault.at(store),
            _ => fault.at(to),
        })
    }

    fn write(&mut self, batch: &Batch) -> Result<(), Fault> {
        // An empty batch is not counted as a commit, since that would cost a sync.
        if batch.changes.is_empty() {
            return Ok(());
        }
        let connection = &self.connection;
        let mut delete = connection.prepare_cached("DELETE FROM records WHERE key = ?1")?;
        // Cached statements, because `Transaction` would parse these two at every commit.
        connection.prepare_cached("BEGIN IMMEDIATE")?.execute([])?;
        for change in &batch.changes {
            match change {
                Change::Put(key, value) => database::put(connection, key, value)?,
                Change::Delete(key) => {
                    delete.execute([key])?;
                }
            }
        }
        database::set_commits(connection, self.receipt.next_commit())?;
        connection.prepare_cached("COMMIT")?.execute([])?;
        self.receipt.note(batch);
        if !self.tidy_on_close {
            connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
            self.tidy_on_close = true;
        }
        Ok(())
    }
}

impl Store for SqliteStore {
    fn commit(&mut self, batch: &Batch) -> Result<(), StoreError> {
        self.write(batch).map_err(|fault| {
            // SQLite may have rolled back already, and then objects to this.
            _ = self.connection.execute_batch("ROLLBACK");
            fault.at(&self.path)
        })
    }

    fn scan(
        &mut self,
        prefix: &[u8],
        from: &[u8],
        limit: usize,
    ) -> Result<Vec<Record>, StoreError> {
        read(&self.connection, prefix, from, limit).map_err(|fault| fault.at(&self.path))
    }
}

fn read(
    connection: &Connection,
    prefix: &[u8],
    from: &[u8],
    limit: usize,
) -> Result<Vec<Record>, Fault> {
    let mut select = connection
        .prepare_cached("SELECT key, checksum, value FROM records WHERE key >= ?1 ORDER BY key")?;
    let mut rows = select.query([prefix.max(from)])?;
    let mut records = Vec::new();
    while records.len() < limit
        && let Some(row) = rows.next()?
    {
        let key: Vec<u8> = row.get(0)?;
        if !key.starts_with(prefix) {
            break;
        }
        let value: Vec<u8> = row.get(2)?;
        database::verify(&key, row.get(1)?, &value)?;
        records.push((key, Bytes::from(value)));
    }
    Ok(records)
}

/// Writes a backup, over nothing but an empty file or an earlier backup.
fn copy(source: &Connection, receipt: Option<&Receipt>, to: &Path) -> Result<(), Fault> {
    if beside(to, LOG_SUFFIX).exists() || beside(to, LOCK_SUFFIX).exists() {
        return Err(Fault::Other("it is a manager's own store; name another file".into()));
    }
    let has_content = fs::metadata(to).is_ok_and(|file| file.len() > 0);
    if has_content && connect(to, OpenFlags::SQLITE_OPEN_READ_ONLY).is_err() {
        return Err(Fault::Other("it exists, and is no backup; name another file".into()));
    }
    let draft = NamedTempFile::new_in(folder_of(to))?;
    let name = draft.path().as_os_str().as_encoded_bytes();
    source.execute("VACUUM INTO CAST(?1 AS TEXT)", [name])?;
    let copied = connect(draft.path(), OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    check_database(draft.path(), &copied, receipt)?;
    database::forget_commits(&copied)?;
    drop(copied);
    publish(draft, to)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_store_keeps_nothing_of_the_batch_and_recovers_when_there_is_room() {
        let folder = tempfile::tempdir().unwrap();
        let mut store = SqliteStore::open(&folder.path().join("store")).unwrap();
        let put = |key: u8| Change::Put(vec![key], vec![key; 20_000].into());
        let batch = Batch { changes: (0..10).map(put).collect() };

        store.connection.pragma_update(None, "max_page_count", 20).unwrap();
        let error = store.commit(&batch).unwrap_err();
        assert!(matches!(error, StoreError::Full { .. }) && !error.is_fatal(), "{error}");
        assert_eq!(store.scan(b"", b"", 99).unwrap(), []);

        store.connection.pragma_update(None, "max_page_count", 1000).unwrap();
        store.commit(&batch).unwrap();
        assert_eq!(store.scan(b"", b"", 99).unwrap().len(), 10);
    }

    #[test]
    fn a_childs_copy_of_the_lock_does_not_keep_a_closed_store_in_use() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("store");
        let store = SqliteStore::open(&path).unwrap();
        let _inherited = store._lock.0.try_clone().unwrap();
        drop(store);
        assert_eq!(SqliteStore::open(&path).err(), None);
    }
}
