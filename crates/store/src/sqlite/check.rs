//! Whether a store is whole: it has every commit that was acknowledged, and every record as written.

use std::fs::File;
use std::hash::{DefaultHasher, Hasher};
use std::path::Path;
use std::thread;

use rusqlite::{Connection, OpenFlags, Row};

use super::database::{self, connect};
use super::fault::Fault;
use super::files::{LOG_SUFFIX, RECEIPT_SUFFIX, beside, read_if_present};
use super::log::Log;
use super::receipt::Receipt;

/// Opens the store at `path` if it is whole. The caller holds its lock.
pub(super) fn open_whole(path: &Path) -> Result<Connection, Fault> {
    let receipt = Receipt::read(path)?;
    if receipt.as_ref().is_some_and(|receipt| receipt.is_repairing) {
        return Err(Fault::Damaged("a repair was cut short".into()));
    }
    if !path.try_exists()? {
        return Err(Fault::Damaged("it is missing, but its log or its receipt is not".into()));
    }
    let connection = connect(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    check_database(path, &connection, receipt.as_ref())?;
    check_log(&beside(path, LOG_SUFFIX))?;
    if receipt.is_none() && database::commits(&connection)? > 0 {
        let receipt = beside(path, RECEIPT_SUFFIX);
        tracing::warn!(
            "{} is missing or damaged; the store looks whole, but if it has lost its last commits \
             as well, nothing can tell",
            receipt.display()
        );
    }
    Ok(connection)
}

/// Reads all of the database at `path`, which `connection` has open.
pub(super) fn check_database(
    path: &Path,
    connection: &Connection,
    receipt: Option<&Receipt>,
) -> Result<(), Fault> {
    let found = database::commits(connection)?;
    let acknowledged = receipt.map_or(0, |receipt| receipt.commits);
    if found < acknowledged {
        return Err(Fault::Damaged(format!("it has only {found} of its {acknowledged} commits")));
    }
    // The two checks take about as long as each other, so they run side by side.
    thread::scope(|scope| {
        let pages = scope.spawn(|| check_pages(&connect(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?));
        let records = check_records(connection);
        pages.join().expect("checking pages does not panic").and(records)
    })
}

/// Finds a loss that the receipt is too old to show, or that happened before there were receipts.
fn check_log(log: &Path) -> Result<(), Fault> {
    let bytes = read_if_present(log)?;
    if bytes.is_empty() {
        return Ok(());
    }
    if Log::parse(&bytes).has_stranded_commit() {
        return Err(Fault::Damaged("its log is broken, and has commits beyond the break".into()));
    }
    // A manager that was killed may not have synced its last commit, and this one builds on that.
    Ok(File::open(log)?.sync_data()?)
}

fn check_pages(connection: &Connection) -> Result<(), Fault> {
    let verdict: String = connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
    match verdict.lines().last() {
        Some("ok") => Ok(()),
        finding => Err(Fault::Damaged(finding.unwrap_or_default().into())),
    }
}

/// Checks each record, and that the index of keys leads to each.
///
/// `quick_check` does not compare an index's keys with its table's, and a wrong key there hides
/// records from a scan. `integrity_check` does, but by a search for every row.
fn check_records(connection: &Connection) -> Result<(), Fault> {
    let mut select =
        connection.prepare("SELECT rowid, key, checksum, value FROM records NOT INDEXED")?;
    let mut rows = select.query([])?;
    let mut in_table = 0_u64;
    while let Some(row) = rows.next()? {
        database::verify(blob(row, 1)?, row.get(2)?, blob(row, 3)?)?;
        in_table = in_table.wrapping_add(entry_hash(row)?);
    }

    let mut select = connection.prepare("SELECT rowid, key FROM records ORDER BY key")?;
    let mut rows = select.query([])?;
    let mut in_index = 0_u64;
    while let Some(row) = rows.next()? {
        in_index = in_index.wrapping_add(entry_hash(row)?);
    }
    if in_index != in_table {
        return Err(Fault::Damaged("its index does not match its records".into()));
    }
    Ok(())
}

/// A hash of a row's first two columns: its id and its key.
fn entry_hash(row: &Row) -> Result<u64, Fault> {
    let mut hasher = DefaultHasher::new();
    hasher.write_i64(row.get(0)?);
    hasher.write(blob(row, 1)?);
    Ok(hasher.finish())
}

fn blob<'a>(row: &'a Row, column: usize) -> Result<&'a [u8], Fault> {
    row.get_ref(column)?.as_blob().map_err(|_| Fault::Damaged("a record is malformed".into()))
}
