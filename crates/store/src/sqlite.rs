//! The default store: one SQLite file, written by one process.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags, params};
use tempfile::NamedTempFile;

use crate::format::FORMAT_VERSION;
use crate::{Batch, Change, Record, Store, StoreError};

/// Tells Rota's files from other SQLite databases.
const APPLICATION_ID: i32 = i32::from_be_bytes(*b"Rota");
/// The write-ahead log is cut back to this after each checkpoint.
const KEPT_LOG_BYTES: u64 = 16 << 20;
/// What follows the store's name in the names of SQLite's write-ahead log and of Rota's lock.
const LOG_SUFFIX: &str = "-wal";
const LOCK_SUFFIX: &str = ".lock";

/// A store in one SQLite file, which it keeps other managers out of while it is open.
pub struct SqliteStore {
    connection: Connection,
    path: PathBuf,
    /// Whether closing may fold the log into the file. Not before a commit has gone through, so
    /// that a store found damaged while it loads stays as it was.
    tidy_on_close: bool,
    // Last, so that it is released after the connection has closed.
    _lock: Lock,
}

/// The exclusive lock on a store. It is released when it is dropped.
struct Lock(File);

impl Drop for Lock {
    /// Closing is not enough: a child that is being started shares the lock until it execs.
    fn drop(&mut self) {
        // If this fails, the lock still goes when the last descriptor closes.
        _ = self.0.unlock();
    }
}

impl SqliteStore {
    /// Opens the store at `path`, or creates it. A store that is refused is not written to.
    pub fn open(path: &Path) -> Result<Self, StoreError> {
        Self::try_open(path).map_err(|fault| fault.at(path))
    }

    fn try_open(path: &Path) -> Result<Self, Fault> {
        let lock = lock(path)?;
        if !path.try_exists()? {
            create(path)?;
        }
        let connection = connect(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        check_pages(&connection)?;
        connection.execute_batch(&format!(
            "PRAGMA journal_mode = WAL;
             PRAGMA synchronous = FULL;
             PRAGMA journal_size_limit = {KEPT_LOG_BYTES};
             PRAGMA temp_store = MEMORY;"
        ))?;
        Ok(Self { connection, path: path.to_owned(), tidy_on_close: false, _lock: lock })
    }

    /// Copies the store as of one instant, while a manager goes on writing to it.
    /// The copy is itself a store, and replaces an earlier one at `to` only once it is whole.
    pub fn backup(store: &Path, to: &Path) -> Result<(), StoreError> {
        let source =
            connect(store, OpenFlags::SQLITE_OPEN_READ_ONLY).map_err(|fault| fault.at(store))?;
        copy(&source, to).map_err(|fault| match fault {
            Fault::Damaged(_) => fault.at(store),
            _ => fault.at(to),
        })
    }

    fn write(&mut self, batch: &Batch) -> Result<(), Fault> {
        let connection = &self.connection;
        let mut put = connection.prepare_cached(
            "INSERT INTO records (key, checksum, value) VALUES (?1, ?2, ?3)
             ON CONFLICT (key) DO UPDATE SET checksum = ?2, value = ?3",
        )?;
        let mut delete = connection.prepare_cached("DELETE FROM records WHERE key = ?1")?;
        // Cached statements, because `Transaction` would parse these two at every commit.
        connection.prepare_cached("BEGIN IMMEDIATE")?.execute([])?;
        for change in &batch.changes {
            match change {
                Change::Put(key, value) => {
                    put.execute(params![key, checksum(key, value), &value[..]])?
                }
                Change::Delete(key) => delete.execute([key])?,
            };
        }
        connection.prepare_cached("COMMIT")?.execute([])?;
        if !self.tidy_on_close {
            connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
            self.tidy_on_close = true;
        }
        Ok(())
    }

    fn read(&self, prefix: &[u8], from: &[u8], limit: usize) -> Result<Vec<Record>, Fault> {
        let mut select = self.connection.prepare_cached(
            "SELECT key, checksum, value FROM records WHERE key >= ?1 ORDER BY key",
        )?;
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
            let stored_checksum: u32 = row.get(1)?;
            if stored_checksum != checksum(&key, &value) {
                let key = key.escape_ascii();
                return Err(Fault::Damaged(format!("record {key} fails its checksum")));
            }
            records.push((key, Bytes::from(value)));
        }
        Ok(records)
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
        self.read(prefix, from, limit).map_err(|fault| fault.at(&self.path))
    }
}

/// Writes a backup, over nothing but an empty file or an earlier backup.
fn copy(source: &Connection, to: &Path) -> Result<(), Fault> {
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
    publish(draft, to)
}

/// Takes the store's lock. That has a file of its own, since closing any descriptor of the database
/// would drop SQLite's locks.
fn lock(path: &Path) -> Result<Lock, Fault> {
    let file =
        File::options().create(true).append(true).mode(0o600).open(beside(path, LOCK_SUFFIX))?;
    match file.try_lock() {
        Ok(()) => Ok(Lock(file)),
        Err(TryLockError::WouldBlock) => Err(Fault::InUse),
        Err(TryLockError::Error(error)) => Err(error.into()),
    }
}

/// Makes a new store. Its file appears whole or not at all, so an empty one can only be damage.
fn create(path: &Path) -> Result<(), Fault> {
    let log = beside(path, LOG_SUFFIX);
    if log.exists() {
        return Err(Fault::Damaged(format!("it is missing, but its log {} is not", log.display())));
    }
    let draft = NamedTempFile::new_in(folder_of(path))?;
    // A table with row ids: without them, SQLite reads whole values to compare keys.
    Connection::open(draft.path())?.execute_batch(&format!(
        "PRAGMA journal_mode = OFF;
         PRAGMA synchronous = OFF;
         PRAGMA application_id = {APPLICATION_ID};
         PRAGMA user_version = {FORMAT_VERSION};
         CREATE TABLE records (
             key BLOB NOT NULL UNIQUE, checksum INTEGER NOT NULL, value BLOB NOT NULL
         );"
    ))?;
    publish(draft, path)
}

/// Gives a finished draft its name, in a way that survives a power cut.
fn publish(draft: NamedTempFile, path: &Path) -> Result<(), Fault> {
    draft.as_file().sync_all()?;
    draft.persist(path).map_err(|error| error.error)?;
    Ok(File::open(folder_of(path))?.sync_all()?)
}

/// Opens a file that must be a store in a format that this release reads.
fn connect(path: &Path, access: OpenFlags) -> Result<Connection, Fault> {
    // SQLite would take it for a new database, and delete its log.
    if fs::metadata(path)?.len() == 0 {
        return Err(Fault::Damaged("it is empty".into()));
    }
    let connection = Connection::open_with_flags(path, access | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    let header = |field| connection.pragma_query_value(None, field, |row| row.get::<_, i32>(0));
    if header("application_id")? != APPLICATION_ID {
        return Err(Fault::Damaged("it is not a store of Rota's".into()));
    }
    let version = header("user_version")?.cast_unsigned();
    if version > FORMAT_VERSION {
        return Err(Fault::Newer(version));
    }
    Ok(connection)
}

fn check_pages(connection: &Connection) -> Result<(), Fault> {
    let verdict: String = connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
    match verdict.lines().last() {
        Some("ok") => Ok(()),
        finding => Err(Fault::Damaged(finding.unwrap_or_default().into())),
    }
}

/// Guards a record. SQLite checks the structure of its pages, but not what the rows say.
fn checksum(key: &[u8], value: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(key);
    hasher.update(value);
    hasher.finalize()
}

/// `path`, with `suffix` added to its name.
fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// A [`StoreError`] that does not yet name its file.
enum Fault {
    Full,
    InUse,
    Newer(u32),
    Damaged(String),
    Other(String),
}

impl Fault {
    fn at(self, path: &Path) -> StoreError {
        let store = path.display().to_string();
        match self {
            Self::Full => StoreError::Full { store },
            Self::InUse => StoreError::InUse { store },
            Self::Newer(found) => StoreError::Newer { store, found },
            Self::Damaged(cause) => StoreError::Damaged { store, cause },
            Self::Other(cause) => StoreError::Unavailable { store, cause },
        }
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::Full,
            _ => Self::Other(error.to_string()),
        }
    }
}

impl From<rusqlite::Error> for Fault {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DiskFull) => Self::Full,
            // The statements are fixed, so a plain SQL error or a value of the wrong type means
            // that the file is not as it was written.
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase | ErrorCode::Unknown)
            | None => Self::Damaged(error.to_string()),
            Some(ErrorCode::SystemIoFailure) => {
                Self::Other(format!("{error}; its disk may be full, over quota or failing"))
            }
            Some(_) => Self::Other(error.to_string()),
        }
    }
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
