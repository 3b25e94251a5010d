//! The files that make up a store, and its lock.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use super::fault::Fault;

/// What follows the store's name in that of SQLite's write-ahead log.
pub(super) const LOG_SUFFIX: &str = "-wal";
/// The same for SQLite's index of the log, which it makes afresh when the store is opened.
pub(super) const LOG_INDEX_SUFFIX: &str = "-shm";
/// The same for the [receipt](super::receipt).
pub(super) const RECEIPT_SUFFIX: &str = ".receipt";
/// The same for the [`Lock`].
pub(super) const LOCK_SUFFIX: &str = ".lock";

/// The exclusive lock on a store. It is released when it is dropped.
pub(super) struct Lock(pub(super) File);

impl Drop for Lock {
    /// Closing is not enough: a child that is being started shares the lock until it execs.
    fn drop(&mut self) {
        // If this fails, the lock still goes when the last descriptor closes.
        _ = self.0.unlock();
    }
}

/// Takes the store's lock. That has a file of its own, since closing any descriptor of the database
/// would drop SQLite's locks.
pub(super) fn lock(path: &Path) -> Result<Lock, Fault> {
    let file =
        File::options().create(true).append(true).mode(0o600).open(beside(path, LOCK_SUFFIX))?;
    match file.try_lock() {
        Ok(()) => Ok(Lock(file)),
        Err(TryLockError::WouldBlock) => Err(Fault::InUse),
        Err(TryLockError::Error(error)) => Err(error.into()),
    }
}

/// Gives a finished draft its name, in a way that survives a power cut.
pub(super) fn publish(draft: NamedTempFile, path: &Path) -> Result<(), Fault> {
    draft.as_file().sync_all()?;
    draft.persist(path).map_err(|error| error.error)?;
    Ok(File::open(folder_of(path))?.sync_all()?)
}

/// `path`, with `suffix` added to its name.
pub(super) fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

pub(super) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// A file's bytes, of which a missing file has none.
pub(super) fn read_if_present(path: &Path) -> io::Result<Vec<u8>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        outcome => outcome,
    }
}
