//! Why a pass did not serve a demand.

use std::time::Duration;

use rota_model::{JobId, Moment};

/// Why a demand was not granted a unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Obstacle {
    /// A limit of its pool or its user.
    PoolLimit,
    /// It cannot be preempted, and would still be running when a reservation needs the room.
    Reservation,
    NoRoom,
    /// There is room, but it is held for another job.
    Held {
        holder: JobId,
        gap: Gap,
    },
    /// There is room, but not where its asks will go yet.
    Locality,
}

/// Which tasks a hold lets into its room.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Gap {
    /// Those whose time limits end by the holder's start.
    Until(Moment),
    /// The holder's start is not known, and those whose time limits are no longer than this may run.
    Lasting(Duration),
}

impl Obstacle {
    /// Whether a hold would help.
    pub(crate) fn is_lack_of_room(self) -> bool {
        matches!(self, Self::NoRoom | Self::Held { .. })
    }
}

impl Gap {
    /// The longest time limit with which a task may start at `now`.
    pub(crate) fn length(self, now: Moment) -> Duration {
        match self {
            Self::Until(start) => start.since(now),
            Self::Lasting(length) => length,
        }
    }
}
