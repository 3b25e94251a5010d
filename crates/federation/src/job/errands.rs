//! What a routed job has its driver do at members and in the store, and what comes back.

use std::time::Duration;

use bytes::Bytes;
use rota_lifecycle::job::Payload;
use rota_model::job::JobChange;
use rota_model::view::{JobView, Reason, TaskView};
use rota_model::{JobId, Name, TaskIndex};
use rota_protocol::calls::{Action, Submit};
use uuid::Uuid;

/// A change, and the parts that it must be made to.
pub struct PartsChange {
    pub change: JobChange,
    pub dry_run: bool,
    /// Each by its member, and its id there.
    pub parts: Vec<(Name, JobId)>,
}

/// What a job's tasks run. A node would fetch the snapshot for itself, but a router must pass it on.
pub struct Contents {
    pub payload: Box<Payload>,
    pub snapshot: Option<Bytes>,
}

/// How the reading of a job's contents has ended.
pub enum ContentsRead {
    Read(Contents),
    /// The store may answer another time.
    Unavailable,
    Lost(String),
}

/// One sync of one part. Its steps are those of its fields, in order.
pub struct PartSync {
    pub key: Uuid,
    pub member: Name,
    pub user: Name,
    /// How long to wait first.
    pub pause: Duration,
    pub target: Target,
    /// Tasks to cancel.
    pub cancelled_tasks: Vec<TaskIndex>,
    /// How many units to ask back. A member that will not give any is no failure.
    pub take_back: u64,
    /// Whether the router's job is held, and whether it is cancelled. [`Self::correction`] compares
    /// these with the member's job.
    pub(super) is_held: bool,
    pub(super) is_cancelled: bool,
    /// The tasks before this one have ended, and need not be listed.
    pub first_open: TaskIndex,
}

/// The member's job that a sync is about.
pub enum Target {
    Known(JobId),
    /// The member may not have it yet.
    ToSubmit(Box<Submit>),
}

/// How a part stands at its member. The job is read first, so if it has ended, every result is listed.
pub struct PartReport {
    pub job: JobView,
    pub tasks: Vec<TaskView>,
}

impl PartSync {
    /// The action that would bring the member's job in line with the router's.
    pub fn correction(&self, remote: &JobView) -> Option<Action> {
        let is_held_there = remote.reason == Some(Reason::Held);
        if remote.state.is_finished() {
            None
        } else if self.is_cancelled {
            Some(Action::Cancel)
        } else if self.is_held == is_held_there {
            None
        } else {
            Some(if self.is_held { Action::Hold } else { Action::Release })
        }
    }
}
