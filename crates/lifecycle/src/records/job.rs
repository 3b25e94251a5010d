//! What a job was submitted as.

use rota_model::job::JobSpec;
use rota_model::view::JobKind;
use rota_model::{Name, ReservationId, TaskSet, Timestamp};
use rota_protocol::agent::BlobId;
use rota_protocol::handshake::{Caller, Role};
use serde::{Deserialize, Serialize};

/// A job as it was admitted. Its command is a record of its own, which is read only to launch it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobRecord {
    pub kind: JobKind,
    pub user: Name,
    pub by_admin: bool,
    pub submitted_at: Timestamp,
    /// What it asks for. `spec.array` is unset, since `tasks` holds the indexes.
    pub spec: JobSpec,
    pub tasks: TaskSet,
    pub is_array: bool,
    /// The manager made it, to run a `--notify` command.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_notification: bool,
    /// A digest of the user and their key, nonce or session handle, by which a repeat is known.
    pub key: Option<blake3::Hash>,
    pub env: Option<BlobId>,
    pub script: Option<BlobId>,
    pub list: Option<BlobId>,
    pub snapshot: Option<BlobId>,
}

impl JobRecord {
    /// A job with no key and no blobs.
    pub fn new(
        kind: JobKind,
        owner: &Caller,
        submitted_at: Timestamp,
        mut spec: JobSpec,
        tasks: TaskSet,
    ) -> Self {
        let array = spec.array.take();
        Self {
            kind,
            user: owner.user.clone(),
            by_admin: owner.submits_as_admin(),
            submitted_at,
            is_array: array.is_some() || tasks.count() > 1,
            is_notification: false,
            spec,
            tasks,
            key: None,
            env: None,
            script: None,
            list: None,
            snapshot: None,
        }
    }

    pub fn blobs(&self) -> impl Iterator<Item = BlobId> + use<> {
        [self.env, self.script, self.list, self.snapshot].into_iter().flatten()
    }

    pub fn owner(&self) -> Caller {
        let role = if self.by_admin { Role::Admin } else { Role::User };
        Caller::vouched(self.user.clone(), role)
    }

    /// The reservation that was made for its deadline, as against one that it merely uses.
    pub fn own_reservation(&self) -> Option<ReservationId> {
        self.spec.deadline.and(self.spec.reservation).filter(|_| !self.spec.is_part)
    }

    /// Whether its tasks are the ranks of one gang.
    pub fn tasks_are_ranks(&self) -> bool {
        self.spec.gang.is_some() && !self.spec.leader_only
    }

    /// Whether all of its tasks start and end together.
    pub fn is_one_unit(&self) -> bool {
        self.tasks.count() == 1 || self.tasks_are_ranks()
    }

    /// How many tasks start and end together.
    pub(crate) fn tasks_per_unit(&self) -> u32 {
        if self.tasks_are_ranks() { self.tasks.count() } else { 1 }
    }

    /// How many grants one attempt needs.
    pub(crate) fn grants_per_unit(&self) -> u32 {
        self.spec.gang.map_or(1, |gang| gang.size)
    }
}
