//! What a session asks the scheduler for.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::{Name, Resources};

/// The id of an ask, and of the grant that answers it. The session chooses it, and it is unique
/// among that session's open asks and grants.
pub type AskId = u64;

/// What one grant must be like. The scheduler groups asks by it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Shape {
    pub resources: Resources,
    /// Labels that the node must have. A value may list alternatives: `A100|H100`.
    pub require: BTreeMap<Name, Name>,
    /// How long the grant may be held, which lets it fill a gap before a hold.
    pub time_limit: Option<Duration>,
}

/// Grants that are made together or not at all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Gang {
    pub size: u32,
    /// Exactly this many members on each node, and the remainder on the last. `None` is any split.
    pub per_node: Option<u32>,
}

/// Asks that a framework sends together. Each shape and place appears once, and the asks refer to
/// them by index.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AskBatch {
    pub shapes: Vec<Shape>,
    /// Nodes and racks, which need not exist yet.
    pub places: Vec<Name>,
    pub asks: Vec<Ask>,
}

/// A request for one grant, within an [`AskBatch`].
///
/// Bincode carries it by position, so it cannot gain a field.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ask {
    pub id: AskId,
    /// An index into [`AskBatch::shapes`].
    pub shape: u32,
    /// How many of `places`, from the front, are preferred. The rest are excluded.
    pub preferred: u32,
    /// Indexes into [`AskBatch::places`].
    pub places: SmallVec<[u32; 4]>,
}

/// How close a grant is to a place that its ask preferred.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Locality {
    #[default]
    Node,
    Rack,
    Anywhere,
}

/// Why the scheduler takes a grant back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum RevokeReason {
    /// Another pool or a reservation needs the room.
    Preempted,
    NodeLost,
    /// The manager restarted, and nothing was running on the grant.
    Restart,
}
