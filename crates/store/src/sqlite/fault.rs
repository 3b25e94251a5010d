//! How SQLite's errors, and those of its files, become a store's.

use std::io;
use std::path::Path;

use rusqlite::ErrorCode;
use rusqlite::ffi::SQLITE_IOERR_SHORT_READ;

use crate::StoreError;

/// A [`StoreError`] that does not yet name its file.
pub(super) enum Fault {
    Full,
    InUse,
    Newer(u32),
    Damaged(String),
    Other(String),
}

impl Fault {
    pub(super) fn at(self, path: &Path) -> StoreError {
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
        if error
            .sqlite_error()
            .is_some_and(|error| error.extended_code.get() == SQLITE_IOERR_SHORT_READ)
        {
            return Self::Damaged("it is cut short".into());
        }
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
