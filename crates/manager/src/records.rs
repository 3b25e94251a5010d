//! What is stored, and under which keys. Records name their fields, so fields may be added.

use rota_model::config::Slots;
use rota_model::job::{Command, JobSpec};
use rota_model::node::NodeSpec;
use rota_model::view::{JobKind, JobView, Reason, State, TaskCounts, TaskView};
use rota_model::{Epoch, JobId, Name, TaskIndex, TaskSet, Timestamp};
use rota_protocol::agent::Runs;
use rota_protocol::handshake::{Caller, Role};
use rota_protocol::tls::Identity;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::blobs::BlobId;

pub(crate) mod keys {
    use super::{JobId, TaskIndex};

    pub(crate) const META: &[u8] = b"m/meta";
    pub(crate) const LAST_JOB: &[u8] = b"m/last-job";
    pub(crate) const SAFE_MODE: &[u8] = b"m/safe-mode";
    pub(crate) const JOBS: &[u8] = b"j/";
    pub(crate) const PROGRESS: &[u8] = b"p/";
    pub(crate) const COMMANDS: &[u8] = b"c/";
    pub(crate) const TASKS: &[u8] = b"t/";
    pub(crate) const BLOBS: &[u8] = b"b/";
    pub(crate) const NODES: &[u8] = b"n/";
    pub(crate) const CREDENTIALS: &[u8] = b"a/";

    pub(crate) const LAST_RESERVATION: &[u8] = b"m/last-reservation";
    pub(crate) const RESERVATIONS: &[u8] = b"r/";

    pub(crate) const LAST_SCHEDULE: &[u8] = b"m/last-schedule";
    pub(crate) const SCHEDULES: &[u8] = b"s/";
    /// Each schedule's.
    pub(crate) const PIPELINES: &[u8] = b"l/";
    /// A router's: where each job's work is, and who holds each reservation.
    pub(crate) const SPREADS: &[u8] = b"f/";
    pub(crate) const ROUTED: &[u8] = b"v/";

    /// Big-endian, so that keys sort as ids do.
    pub(crate) fn numbered(table: &[u8], id: u64) -> Vec<u8> {
        [table, &id.to_be_bytes()].concat()
    }

    pub(crate) fn reservation(id: rota_model::ReservationId) -> Vec<u8> {
        numbered(RESERVATIONS, id.0)
    }

    pub(crate) fn of_job(table: &[u8], job: JobId) -> Vec<u8> {
        numbered(table, job.0)
    }

    pub(crate) fn orphans(member: &str) -> Vec<u8> {
        format!("o/{member}/").into_bytes()
    }

    pub(crate) fn orphan(member: &str, part: uuid::Uuid) -> Vec<u8> {
        [&orphans(member)[..], part.as_bytes()].concat()
    }

    pub(crate) fn id_in(key: &[u8]) -> u64 {
        key.first_chunk().map_or(0, |&bytes| u64::from_be_bytes(bytes))
    }

    pub(crate) fn task(job: JobId, index: TaskIndex) -> Vec<u8> {
        [&of_job(TASKS, job)[..], &index.to_be_bytes()].concat()
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Meta {
    pub(crate) cluster: Uuid,
    pub(crate) epoch: Epoch,
    pub(crate) identity: Identity,
    /// A router's jobs mean nothing to a manager, nor a manager's to a router.
    #[serde(default)]
    pub(crate) is_router: bool,
}

/// What a job was submitted as.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct JobRecord {
    pub(crate) kind: JobKind,
    pub(crate) user: Name,
    pub(crate) by_admin: bool,
    pub(crate) submitted_at: Timestamp,
    /// Its `array` has moved to `tasks`.
    pub(crate) spec: JobSpec,
    pub(crate) tasks: TaskSet,
    pub(crate) is_array: bool,
    /// A digest of the user and their key, nonce or session handle.
    pub(crate) key: Option<blake3::Hash>,
    pub(crate) env: Option<BlobId>,
    pub(crate) script: Option<BlobId>,
    pub(crate) list: Option<BlobId>,
    pub(crate) snapshot: Option<BlobId>,
}

/// A command whose environment and script are blobs.
pub(crate) type CommandRecord = Command;

/// How far a job has come. It commits together with the tasks' records that it counts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Progress {
    /// Only an end is stored here.
    pub(crate) state: State,
    pub(crate) reason: Option<Reason>,
    pub(crate) message: Option<String>,
    pub(crate) exit_code: Option<i32>,
    pub(crate) succeeded: u64,
    pub(crate) failed: u64,
    pub(crate) cancelled: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) at_risk: Option<String>,
    pub(crate) held: bool,
    pub(crate) cancelling: bool,
    pub(crate) started_at: Option<Timestamp>,
    pub(crate) finished_at: Option<Timestamp>,
    /// Every task before this position has ended for good.
    pub(crate) settled_below: u32,
    /// No task from this position on has been launched.
    pub(crate) mark: u32,
    /// No launch that is unaccounted for is older than this.
    pub(crate) epoch: Epoch,
}

/// Exists once an attempt has ended, or before a `--no-requeue` launch.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct TaskRecord {
    pub(crate) view: TaskView,
    pub(crate) retries_used: u32,
    /// Of a `--no-requeue` launch.
    pub(crate) epoch: Epoch,
    /// How long its earlier attempts ran, and the CPU time that they used.
    pub(crate) earlier_s: f64,
    pub(crate) earlier_cpu_s: f64,
    /// What `--retry-mem` has raised its memory to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) memory_mib: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) origin: Option<crate::federation::Origin>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct NodeRecord {
    pub(crate) spec: NodeSpec,
    pub(crate) runs: Runs,
    pub(crate) agent: Uuid,
    pub(crate) keeper: Uuid,
    pub(crate) lost: bool,
    /// When it, or its keeper, was last lost.
    pub(crate) lost_work_in: Epoch,
    pub(crate) drained: Option<String>,
    pub(crate) banned: Option<String>,
    pub(crate) slot_limits: Slots,
}

impl JobRecord {
    pub(crate) fn blobs(&self) -> impl Iterator<Item = BlobId> + use<> {
        [self.env, self.script, self.list, self.snapshot].into_iter().flatten()
    }

    pub(crate) fn owner(&self) -> Caller {
        Caller {
            user: self.user.clone(),
            role: if self.by_admin { Role::Admin } else { Role::User },
        }
    }

    /// One that was made for its deadline.
    pub(crate) fn own_reservation(&self) -> Option<rota_model::ReservationId> {
        self.spec.deadline.and(self.spec.reservation)
    }

    /// Whether all of its tasks start and end together.
    pub(crate) fn is_one_turn(&self) -> bool {
        self.tasks.count() == 1 || self.spec.gang.is_some() && !self.spec.leader_only
    }

    pub(crate) fn view(&self, id: JobId, progress: &Progress, running: u64) -> JobView {
        let Progress { succeeded, failed, cancelled, .. } = *progress;
        let total = if self.kind == JobKind::Batch { self.tasks.count().into() } else { 0_u64 };
        let pending = total.saturating_sub(succeeded + failed + cancelled + running);
        let is_running = running > 0 || self.kind == JobKind::Session;
        let state = if !progress.state.is_finished() && is_running {
            State::Running
        } else {
            progress.state
        };
        let spec = &self.spec;
        JobView {
            id,
            kind: self.kind,
            name: spec.name.clone(),
            user: self.user.clone(),
            pool: spec.pool.clone().unwrap_or_default(),
            priority: spec.priority,
            state,
            reason: progress.reason.filter(|_| state.is_finished()),
            message: progress.message.clone().filter(|_| state.is_finished()),
            exit_code: progress.exit_code.filter(|_| state.is_finished()),
            submitted_at: self.submitted_at,
            started_at: progress.started_at,
            finished_at: progress.finished_at,
            estimated_start: None,
            tasks: TaskCounts { pending, running, succeeded, failed, cancelled },
            array: self.is_array.then(|| self.tasks.to_string()),
            request: spec.shape.resources.clone().into(),
            time_limit_s: spec.shape.time_limit.map(|limit| limit.as_secs_f64()),
            deadline: spec.deadline,
            reservation: spec.reservation,
            at_risk: progress.at_risk.clone(),
            notifications: Vec::new(),
            tags: spec.tags.clone(),
        }
    }
}
