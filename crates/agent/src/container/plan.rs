//! What a container is to be, whichever runtime makes it.

use std::ffi::OsString;
use std::path::PathBuf;

/// A container whose paths have been checked.
pub(super) struct Plan {
    /// An absolute path, or an address.
    pub(super) image: PathBuf,
    /// Outer ones come before those within them.
    pub(super) binds: Vec<Bind>,
    /// The working folder, inside.
    pub(super) folder: PathBuf,
    pub(super) has_gpus: bool,
    pub(super) command: Vec<OsString>,
}

/// A path of the node's, and where it is seen inside.
#[derive(Clone)]
pub(super) struct Bind {
    pub(super) source: PathBuf,
    pub(super) destination: PathBuf,
    pub(super) read_only: bool,
}

impl Bind {
    pub(super) fn in_place(path: impl Into<PathBuf>, read_only: bool) -> Self {
        let path = path.into();
        Self { source: path.clone(), destination: path, read_only }
    }
}
