//! Names and ids.

use std::fmt;
use std::num::ParseIntError;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// The name of a user, pool, node, rack, label or resource. Cloning never allocates.
pub type Name = smol_str::SmolStr;

/// A task's number within its job, as the user wrote it in `--array`.
pub type TaskIndex = u32;

/// Declares an id that is handed out by counting, and is written as a bare number.
macro_rules! counted_id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub u64);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        impl FromStr for $name {
            type Err = ParseIntError;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                text.parse().map(Self)
            }
        }
    };
}

counted_id! {
    /// The id of a batch job or a framework's session. It counts from 1 and is never reused.
    JobId
}
counted_id! {
    /// The id of a reservation. It counts from 1 and is never reused.
    ReservationId
}
counted_id! {
    /// The id of a schedule. It counts from 1 and is never reused.
    ScheduleId
}

counted_id! {
    /// One life of a cluster's manager. Every start, and every change of leader, stores a higher one.
    Epoch
}

/// The id of a grant. It is never reused, even after a restart of the manager.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct GrantId {
    pub epoch: Epoch,
    pub counter: u64,
}

/// The id of one of the process trees that run on a grant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ProcessId {
    pub grant: GrantId,
    /// 0 is a batch task's own process; further commands on the grant count from 1.
    pub step: u32,
}
