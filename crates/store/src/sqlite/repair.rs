//! Replacing a damaged store by one that has what could be saved.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use tempfile::NamedTempFile;

use super::check::open_whole;
use super::database;
use super::fault::Fault;
use super::files::{
    LOG_INDEX_SUFFIX, LOG_SUFFIX, Lock, RECEIPT_SUFFIX, beside, folder_of, lock, publish,
    read_if_present,
};
use super::log::Log;
use super::pages::Pages;
use super::receipt::{COUNTERS, Receipt};
use crate::StoreError;

/// With a number, the name of the folder in which a repair keeps the damaged files.
const KEPT_FOLDER: &str = "damaged-store";
/// The file in that folder which says what was lost.
const REPORT_FILE: &str = "report.txt";

/// A damaged store, which no manager can open until this is finished or dropped.
pub struct Repair {
    path: PathBuf,
    cause: String,
    _lock: Lock,
}

/// What is left of a damaged store.
#[derive(Debug, Default)]
pub struct Salvage {
    /// Each is a value that its key once had. Where the latest is lost, it may be an older one.
    pub records: BTreeMap<Vec<u8>, Bytes>,
    /// The keys of records that are known to be lost. Others may be lost without a trace.
    pub lost_keys: BTreeSet<Vec<u8>>,
    /// The receipt's copies of the records under [`COUNTERS`].
    pub counters: BTreeMap<Vec<u8>, Bytes>,
    /// Whether those are surely as the last acknowledged commit left them.
    pub are_counters_current: bool,
}

impl Repair {
    /// Checks the store at `path`, and returns `None` if it is whole. It changes nothing.
    pub fn begin(path: &Path) -> Result<Option<Self>, StoreError> {
        let lock = lock(path).map_err(|fault| fault.at(path))?;
        match open_whole(path) {
            Ok(_) => Ok(None),
            Err(Fault::Damaged(cause)) => {
                Ok(Some(Self { path: path.to_owned(), cause, _lock: lock }))
            }
            Err(fault) => Err(fault.at(path)),
        }
    }

    /// How the damage shows.
    pub fn cause(&self) -> &str {
        &self.cause
    }

    /// Reads all that can be read.
    pub fn salvage(&self) -> Result<Salvage, StoreError> {
        salvage(&self.path).map_err(|fault| fault.at(&self.path))
    }

    /// Puts a store with these records in the damaged one's place. Returns the folder that has the
    /// damaged files and `report`.
    pub fn finish(
        self,
        records: &BTreeMap<Vec<u8>, Bytes>,
        report: &str,
    ) -> Result<PathBuf, StoreError> {
        replace(&self.path, records, report).map_err(|fault| fault.at(&self.path))
    }
}

fn salvage(path: &Path) -> Result<Salvage, Fault> {
    let database = read_if_present(path)?;
    let log = read_if_present(&beside(path, LOG_SUFFIX))?;
    let pages = Pages::new(&database, &Log::parse(&log));
    let records = pages.records();
    let mut lost_keys = pages.indexed_keys();
    lost_keys.retain(|key| !records.contains_key(key));
    let receipt = Receipt::read(path)?.unwrap_or_default();
    Ok(Salvage {
        records,
        lost_keys,
        counters: receipt.counters(),
        are_counters_current: receipt.is_current(),
    })
}

fn replace(
    path: &Path,
    records: &BTreeMap<Vec<u8>, Bytes>,
    report: &str,
) -> Result<PathBuf, Fault> {
    let draft = database::draft(path, records.iter().map(|(key, value)| (&key[..], &value[..])))?;
    let kept_folder = keep_damaged_files(path, report)?;

    // The files cannot all change at once, so until they have, the receipt keeps managers out.
    let counters = records.iter().filter(|(key, _)| key.starts_with(COUNTERS));
    let mut receipt = Receipt::new(0, counters.map(|(key, value)| (key.clone(), value.clone())));
    receipt.is_repairing = true;
    receipt.publish(path)?;
    for suffix in [LOG_SUFFIX, LOG_INDEX_SUFFIX] {
        let file = beside(path, suffix);
        if file.try_exists()? {
            fs::remove_file(file)?;
        }
    }
    publish(draft, path)?;
    receipt.is_repairing = false;
    receipt.publish(path)?;
    Ok(kept_folder)
}

/// Copies the store's files to a new folder, and syncs them.
fn keep_damaged_files(path: &Path, report: &str) -> Result<PathBuf, Fault> {
    let folder = new_folder(folder_of(path))?;
    for suffix in ["", LOG_SUFFIX, RECEIPT_SUFFIX] {
        let file = beside(path, suffix);
        if file.try_exists()? {
            let copy = folder.join(file.file_name().unwrap_or_default());
            fs::copy(&file, &copy)?;
            File::open(copy)?.sync_all()?;
        }
    }
    let mut draft = NamedTempFile::new_in(&folder)?;
    draft.write_all(report.as_bytes())?;
    publish(draft, &folder.join(REPORT_FILE))?;
    Ok(folder)
}

/// Makes a folder that no earlier repair has used, and that only its owner can read.
fn new_folder(parent: &Path) -> io::Result<PathBuf> {
    let mut number = 1;
    loop {
        let folder = parent.join(format!("{KEPT_FOLDER}-{number}"));
        match DirBuilder::new().mode(0o700).create(&folder) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => number += 1,
            outcome => return outcome.map(|()| folder),
        }
    }
}
