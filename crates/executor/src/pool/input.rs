//! What a pool hears, and what it wants done.

use std::ops::Range;

use rota_model::Name;
use rota_model::view::Reason;

use crate::call::Event;
use crate::messages::{FromWorker, Parcel, ToWorker, WorkerId};

/// Something that the session or a worker's connection tells the pool.
#[derive(Debug)]
pub(crate) enum Input {
    Granted(WorkerId, Name),
    /// The manager takes no asks for now.
    Deferred(Vec<WorkerId>),
    /// The grant is gone, through no fault of what ran on it.
    Revoked(WorkerId),
    Exited(WorkerId, Ending),
    Received(WorkerId, Parcel<FromWorker>),
    Disconnected(WorkerId),
    /// Time has passed. It comes several times a second.
    Tick,
}

/// How a worker's process ended.
#[derive(Clone, Debug)]
pub(crate) struct Ending {
    /// `None` if it exited with code 0.
    pub(crate) reason: Option<Reason>,
    /// The same in words, with the end of its stderr.
    pub(crate) description: String,
}

/// Something that the pool's driver must do.
#[derive(Debug)]
pub(crate) enum Effect {
    /// Ask for these grants, on none of the unfit nodes. Their ids count up from 0, as a session's do.
    Ask(Range<WorkerId>),
    Launch(WorkerId),
    /// Withdraw the ask or free the grant, and close the worker's connection.
    Release(WorkerId),
    Send(WorkerId, Parcel<ToWorker>),
    Report(Event),
    /// No worker can start on this node, for this cause.
    Unfit {
        node: Name,
        cause: String,
    },
}
