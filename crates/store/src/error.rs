//! How a store fails.

use crate::format::FORMAT_VERSION;

/// Why a store could not be opened, read or written. Each `store` is a file's path, or etcd's
/// addresses.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    #[error("the disk that holds {store} is full; free some space, and work resumes by itself")]
    Full { store: String },

    #[error(
        "etcd at {store} is past its quota; raise that, or run `etcdctl compact --physical` to its \
         latest revision and `etcdctl defrag --cluster`; then run `etcdctl alarm disarm`, and work \
         resumes by itself"
    )]
    OverQuota { store: String },

    #[error(
        "etcd at {store} has no room for so much within --etcd-quota; \
         try again shortly, lower keep_jobs, or raise the quota"
    )]
    NoRoom { store: String },

    #[error("etcd at {store} refuses this manager ({cause}); check --etcd-user and its rights")]
    Refused { store: String, cause: String },

    #[error("cannot use the store {store}: {cause}")]
    Unavailable { store: String, cause: String },

    #[error(
        "the store {store} is damaged ({cause}) and was left untouched; \
         run `rota store repair` to save what is left, or restore a backup"
    )]
    Damaged { store: String, cause: String },

    #[error("the cluster's keys in etcd at {store} are damaged ({cause}); restore a snapshot")]
    DamagedInEtcd { store: String, cause: String },

    #[error(
        "the store {store} was written by a newer version of Rota (format {found}; this one reads \
         up to {}) and was left untouched; upgrade Rota",
        FORMAT_VERSION
    )]
    Newer { store: String, found: u32 },

    #[error(
        "the store {store} is in use by another manager that is already running; \
         stop that one, or set ROTA_HOME to another folder"
    )]
    InUse { store: String },

    #[error("this manager no longer leads: its term in {store} is over")]
    Fenced { store: String },
}

impl StoreError {
    /// Whether the process must end rather than try again.
    pub fn is_fatal(&self) -> bool {
        !matches!(
            self,
            Self::Full { .. }
                | Self::OverQuota { .. }
                | Self::NoRoom { .. }
                | Self::Unavailable { .. }
        )
    }

    pub(crate) fn is_unavailable(&self) -> bool {
        matches!(self, Self::Unavailable { .. })
    }
}
