//! A temporary folder of the keeper's, through which tasks of any account can reach their own files.

use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::machine::is_own_folder;

/// Anyone may pass through such a folder, and only the keeper may list it or write to it.
pub(super) const OPEN_MODE: u32 = 0o711;

/// The folder stays when this is dropped.
pub(super) struct PublicFolder {
    path: PathBuf,
    /// systemd-tmpfiles removes old files from `/tmp`, but not from a folder that is locked.
    _lock: File,
}

impl PublicFolder {
    /// Makes a new one in `parent`. Its name is `prefix` and some random letters.
    pub(super) fn make(parent: &Path, prefix: &str) -> io::Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix(prefix)
            .permissions(Permissions::from_mode(OPEN_MODE))
            .tempdir_in(parent)?;
        let lock = File::open(folder.path())?;
        // Not every file system has such locks, and only the tidying of old files is at stake.
        _ = lock.try_lock();
        Ok(Self { path: folder.keep(), _lock: lock })
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// False once something has removed it, even if someone else has taken its name since.
    pub(super) fn exists(&self) -> bool {
        is_own_folder(&self.path)
    }
}
