//! Jobs that are alike, so that one measurement of a member serves them all.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rota_model::job::Priority;
use rota_model::{Amount, JobId, Moment};
use rota_protocol::calls::{Room, WorkClass};

/// Classes are numbered in the order in which they come.
pub(super) type ClassId = u64;

/// The jobs whose units are alike, and have the same user and pool.
pub(super) struct Class {
    pub(super) work: Arc<WorkClass>,
    pub(super) since: Moment,
    pub(super) jobs: usize,
    /// The jobs that have units to hand out, and have not been given all that they can have for now.
    pub(super) ready: BTreeSet<Rank>,
    /// The jobs that have units which wait at a member.
    pub(super) waiting: BTreeSet<Rank>,
    /// By member.
    pub(super) rooms: BTreeMap<usize, Measurement>,
}

/// A job's place in its class: those with a reservation first, then by priority, then by age.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    pub(super) is_unbooked: bool,
    pub(super) priority: Reverse<Priority>,
    pub(super) job: JobId,
}

/// A member's answer about one class.
#[derive(Clone, Copy)]
pub(super) struct Measurement {
    pub(super) room: Room,
    /// How much of all that was sent to the member the answer allows for.
    pub(super) seen: Amount,
}
