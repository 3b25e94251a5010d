//! The SQLite database: a table of records, and a table that counts commits.

use std::fs;
use std::path::Path;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags, params};
use tempfile::NamedTempFile;

use super::fault::Fault;
use super::files::folder_of;
use crate::format::FORMAT_VERSION;

/// The size of a page, which is SQLite's default.
pub(super) const PAGE_BYTES: usize = 4096;
/// Tells Rota's files from other SQLite databases.
const APPLICATION_ID: i32 = i32::from_be_bytes(*b"Rota");

/// Makes a database beside `path`, which is yet to be published under that name.
pub(super) fn draft<'a>(
    path: &Path,
    records: impl IntoIterator<Item = (&'a [u8], &'a [u8])>,
) -> Result<NamedTempFile, Fault> {
    let draft = NamedTempFile::new_in(folder_of(path))?;
    let connection = Connection::open(draft.path())?;
    // A table with row ids: without them, SQLite reads whole values to compare keys.
    connection.execute_batch(&format!(
        "PRAGMA page_size = {PAGE_BYTES};
         PRAGMA journal_mode = OFF;
         PRAGMA synchronous = OFF;
         PRAGMA application_id = {APPLICATION_ID};
         PRAGMA user_version = {FORMAT_VERSION};
         BEGIN;
         CREATE TABLE records (
             key BLOB NOT NULL UNIQUE, checksum INTEGER NOT NULL, value BLOB NOT NULL
         );"
    ))?;
    for (key, value) in records {
        put(&connection, key, value)?;
    }
    connection.execute_batch("COMMIT")?;
    Ok(draft)
}

/// Opens a file that must be a store in a format that this release reads.
pub(super) fn connect(path: &Path, access: OpenFlags) -> Result<Connection, Fault> {
    // SQLite would take an empty file for a new database, and delete its log.
    if fs::metadata(path)?.len() < PAGE_BYTES as u64 {
        return Err(Fault::Damaged("it is empty, or cut short".into()));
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

/// Adds a record, or replaces it.
pub(super) fn put(connection: &Connection, key: &[u8], value: &[u8]) -> Result<(), Fault> {
    let mut put = connection.prepare_cached(
        "INSERT INTO records (key, checksum, value) VALUES (?1, ?2, ?3)
         ON CONFLICT (key) DO UPDATE SET checksum = ?2, value = ?3",
    )?;
    put.execute(params![key, checksum(key, value), value])?;
    Ok(())
}

/// How many commits have been counted. A new store has no count, nor has a backup or a store of the
/// first release.
pub(super) fn commits(connection: &Connection) -> Result<i64, Fault> {
    if !connection.table_exists(None, "commits")? {
        return Ok(0);
    }
    Ok(connection.query_row("SELECT count FROM commits", [], |row| row.get(0))?)
}

/// Sets the count of commits, within the transaction that it counts.
pub(super) fn set_commits(connection: &Connection, count: i64) -> Result<(), Fault> {
    if count == 1 {
        connection.execute_batch(
            "CREATE TABLE IF NOT EXISTS commits (count INTEGER NOT NULL);
             INSERT OR REPLACE INTO commits (rowid, count) VALUES (1, 0);",
        )?;
    }
    connection.prepare_cached("UPDATE commits SET count = ?1")?.execute([count])?;
    Ok(())
}

/// Takes the count of commits out of a backup, which has no receipt to compare it with.
pub(super) fn forget_commits(connection: &Connection) -> Result<(), Fault> {
    Ok(connection.execute_batch("PRAGMA journal_mode = OFF; DROP TABLE IF EXISTS commits;")?)
}

/// Guards a record. SQLite checks the structure of its pages, but not what the rows say.
pub(super) fn checksum(key: &[u8], value: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(key);
    hasher.update(value);
    hasher.finalize()
}

/// Refuses a record that is not as it was written.
pub(super) fn verify(key: &[u8], stored_checksum: u32, value: &[u8]) -> Result<(), Fault> {
    if stored_checksum != checksum(key, value) {
        return Err(Fault::Damaged(format!("record {} fails its checksum", key.escape_ascii())));
    }
    Ok(())
}
