//! What is remembered of a task.

use rota_model::view::{Reason, State, TaskView};
use rota_model::{Amount, Epoch, JobId, Name, TaskIndex, Timestamp};
use serde::{Deserialize, Serialize};

use super::step::StepTally;

/// One task's history. It is first stored when an attempt ends, or before a `--no-requeue` launch.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TaskRecord {
    #[serde(rename = "view")]
    pub status: TaskStatus,
    pub retries_used: u32,
    /// How many of its launches have failed through a node's fault, which uses no retry.
    #[serde(skip_serializing_if = "is_zero")]
    pub node_faults: u8,
    /// The epoch of a `--no-requeue` launch.
    pub epoch: Epoch,
    /// How long its earlier attempts ran.
    pub earlier_s: f64,
    /// The CPU time that they used.
    pub earlier_cpu_s: f64,
    /// The memory that they were granted, times how long they held it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub earlier_memory_mib_s: Option<f64>,
    /// What `--retry-mem` has raised its next attempt's memory to.
    #[serde(rename = "memory_mib", skip_serializing_if = "Option::is_none")]
    pub raised_memory_mib: Option<u64>,
    /// What its running attempt was granted, if `rota update` has changed its job's size since.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub running_with: Option<Box<Amount>>,
    /// It was cancelled while it may have been running, and ends once that attempt is gone.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub cancelling: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origin: Option<Origin>,
    /// Set while an attempt runs that has had steps.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub steps: Option<Box<StepTally>>,
}

/// A task's state, and what is known of its latest attempt. See [`TaskView`] for the fields.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TaskStatus {
    pub index: TaskIndex,
    pub state: State,
    pub reason: Option<Reason>,
    pub message: Option<String>,
    pub attempt: u32,
    pub node: Option<Name>,
    #[serde(skip_serializing_if = "<[Name]>::is_empty")]
    pub nodes: Box<[Name]>,
    pub exit_code: Option<i32>,
    pub started_at: Option<Timestamp>,
    pub finished_at: Option<Timestamp>,
    pub max_rss_mib: Option<u64>,
    pub cpu_s: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_percent: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_gpu_memory_mib: Option<u64>,
    pub stdout_bytes: u64,
    pub stderr_bytes: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_mib: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_limit_s: Option<f64>,
}

/// At a router: the member, and the job there, that ran a task's latest attempt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    pub member: Name,
    pub job: JobId,
    /// Attempts at other members, which this one does not count.
    pub earlier_attempts: u32,
}

fn is_zero(count: &u8) -> bool {
    *count == 0
}

impl TaskRecord {
    /// Puts a new attempt in place of the latest, whose use joins that of the earlier ones.
    pub(crate) fn replace_status(&mut self, status: TaskStatus) {
        self.running_with = None;
        let old = std::mem::replace(&mut self.status, status);
        let (Some(start), Some(end)) = (old.started_at, old.finished_at) else { return };
        let seconds = end.since(start).as_secs_f64();
        if let Some(memory_mib) = old.memory_mib {
            let earlier = self.earlier_memory_mib_s.unwrap_or(memory_mib as f64 * self.earlier_s);
            self.earlier_memory_mib_s = Some(earlier + memory_mib as f64 * seconds);
        }
        self.earlier_s += seconds;
        self.earlier_cpu_s += old.cpu_s.unwrap_or(0.0);
    }
}

impl From<TaskStatus> for TaskView {
    fn from(status: TaskStatus) -> Self {
        Self {
            index: status.index,
            entry: None,
            state: status.state,
            cancelling: false,
            reason: status.reason,
            message: status.message,
            attempt: status.attempt,
            node: status.node,
            nodes: status.nodes.into(),
            exit_code: status.exit_code,
            started_at: status.started_at,
            finished_at: status.finished_at,
            max_rss_mib: status.max_rss_mib,
            cpu_s: status.cpu_s,
            rss_mib: None,
            cpu_percent: None,
            gpu_memory_mib: None,
            gpu_percent: status.gpu_percent,
            max_gpu_memory_mib: status.max_gpu_memory_mib,
            stdout_bytes: status.stdout_bytes,
            stderr_bytes: status.stderr_bytes,
            memory_mib: status.memory_mib,
            time_limit_s: status.time_limit_s,
        }
    }
}

impl From<TaskView> for TaskStatus {
    fn from(view: TaskView) -> Self {
        Self {
            index: view.index,
            state: view.state,
            reason: view.reason,
            message: view.message,
            attempt: view.attempt,
            node: view.node,
            nodes: view.nodes.into(),
            exit_code: view.exit_code,
            started_at: view.started_at,
            finished_at: view.finished_at,
            max_rss_mib: view.max_rss_mib,
            cpu_s: view.cpu_s,
            gpu_percent: view.gpu_percent,
            max_gpu_memory_mib: view.max_gpu_memory_mib,
            stdout_bytes: view.stdout_bytes,
            stderr_bytes: view.stderr_bytes,
            memory_mib: view.memory_mib,
            time_limit_s: view.time_limit_s,
        }
    }
}
