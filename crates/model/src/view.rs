//! Jobs, tasks and nodes as users see them.
//!
//! These are the documents that `--json` prints, so a field may be added but never renamed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::config::Bound;
use crate::enum_text::named_as_in_json;
use crate::job::Priority;
use crate::units::Milli;
use crate::{Amount, JobId, Name, ReservationId, Resources, TaskIndex, Timestamp};

named_as_in_json!(State, Reason, JobKind, NodeState);

/// Where a job or a task is in its life.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    schemars::JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    #[default]
    Pending,
    Running,
    Succeeded,
    Failed,
    Cancelled,
}

impl State {
    /// Whether it has ended, in whatever way.
    pub fn is_finished(self) -> bool {
        !matches!(self, Self::Pending | Self::Running)
    }
}

/// Why a job or a task waits, or why it ended.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    schemars::JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Reason {
    Resources,
    Priority,
    PoolLimit,
    MaxRunning,
    Dependency,
    Held,
    Locality,
    Reservation,
    NoNodeFits,
    SafeMode,

    ExitCode,
    Signal,
    TimeLimit,
    OutOfMemory,
    LaunchFailed,
    NodeLost,
    Preempted,
    DependencyFailed,
    /// A framework's session fell silent.
    SessionTimeout,
}

/// Who drives a job: the manager, or a framework.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum JobKind {
    #[default]
    Batch,
    /// A framework's session. Its tasks are its asks.
    Session,
}

/// A job as it stands now.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub struct JobView {
    pub id: JobId,
    pub kind: JobKind,
    pub name: String,
    pub user: Name,
    pub pool: Name,
    pub priority: Priority,
    pub state: State,
    /// It has been cancelled, and some of its tasks have not stopped yet.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub cancelling: bool,
    pub reason: Option<Reason>,
    /// The reason in a sentence, where there is more to say.
    pub message: Option<String>,
    /// 0 if it succeeded, or the code of its first task to fail: 128+N for signal N.
    pub exit_code: Option<i32>,
    pub submitted_at: Timestamp,
    pub started_at: Option<Timestamp>,
    pub finished_at: Option<Timestamp>,
    pub estimated_start: Option<Timestamp>,
    pub tasks: TaskCounts,
    /// How many of its tasks have failed for each reason.
    pub failures: BTreeMap<Reason, u64>,
    /// The name of the pipeline that it is a step of.
    pub pipeline: Option<Name>,
    /// The indexes of its tasks, as `--array` takes them, if it has several or is an array.
    pub array: Option<String>,
    /// Its tasks have the ids that follow its own, as `sbatch --array` arranges.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_task_ids: bool,
    /// What each task asks for.
    pub request: ResourcesView,
    pub time_limit_s: Option<f64>,
    pub deadline: Option<Timestamp>,
    pub reservation: Option<ReservationId>,
    /// Why it may miss its deadline.
    pub at_risk: Option<String>,
    /// Each run of its `--notify` command.
    pub notifications: Vec<NotificationView>,
    /// It runs a `--notify` command, and is listed only on request.
    pub is_notification: bool,
    pub tags: BTreeMap<Name, String>,
}

/// One run of a job's `--notify` command, or one of its mails.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub struct NotificationView {
    pub event: String,
    /// The job that runs the command, and how that stands. With no such job, it is the one that
    /// the event is about.
    pub job: JobId,
    pub state: State,
    pub reason: Option<Reason>,
    /// Why a mail was not sent, or a command got no job.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

impl NotificationView {
    /// A mail about `job`, or a command that was refused.
    #[doc(hidden)]
    pub fn without_job(event: &str, job: JobId, failure: Option<String>) -> Self {
        let state = if failure.is_some() { State::Failed } else { State::Succeeded };
        Self { event: event.to_owned(), job, state, reason: None, message: failure }
    }
}

/// How many tasks, or jobs, are in each state.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(default)]
pub struct TaskCounts {
    pub pending: u64,
    pub running: u64,
    pub succeeded: u64,
    pub failed: u64,
    pub cancelled: u64,
}

impl TaskCounts {
    /// The count for one state.
    pub fn of(&mut self, state: State) -> &mut u64 {
        match state {
            State::Pending => &mut self.pending,
            State::Running => &mut self.running,
            State::Succeeded => &mut self.succeeded,
            State::Failed => &mut self.failed,
            State::Cancelled => &mut self.cancelled,
        }
    }

    /// How many have ended, in whatever way.
    pub fn finished(&self) -> u64 {
        self.succeeded + self.failed + self.cancelled
    }

    pub fn total(&self) -> u64 {
        self.pending + self.running + self.finished()
    }
}

/// One task of a job, with the result of its latest attempt.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub struct TaskView {
    pub index: TaskIndex,
    /// Its line of the list, or its row of the table.
    pub entry: Option<String>,
    pub state: State,
    /// It has been cancelled, and has not stopped yet.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub cancelling: bool,
    /// For a pending task, why its last attempt ended.
    pub reason: Option<Reason>,
    pub message: Option<String>,
    /// The latest attempt to have started, from 1; 0 if none has. The fields below describe it.
    pub attempt: u32,
    pub node: Option<Name>,
    /// All of its nodes, if it holds several, as the script of `sbatch -N 2` does.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<Name>,
    /// 128+N for signal N.
    pub exit_code: Option<i32>,
    pub started_at: Option<Timestamp>,
    pub finished_at: Option<Timestamp>,
    /// The peak of the memory that `--mem` limits, and the CPU time, of its whole allocation.
    pub max_rss_mib: Option<u64>,
    pub cpu_s: Option<f64>,
    /// What it uses now, while it runs. One busy CPU is 100 percent.
    pub rss_mib: Option<u64>,
    pub cpu_percent: Option<u32>,
    pub gpu_memory_mib: Option<u64>,
    /// How busy its GPUs are now, or once it has ended, were on average.
    pub gpu_percent: Option<u32>,
    pub max_gpu_memory_mib: Option<u64>,
    /// How much output the agent kept, once the attempt has ended.
    pub stdout_bytes: u64,
    pub stderr_bytes: u64,
    /// The memory and the time that the attempt was granted, which a retry may have changed from
    /// its job's. Both are unset for an attempt that an older release ran.
    pub memory_mib: Option<u64>,
    pub time_limit_s: Option<f64>,
}

impl TaskView {
    /// Whether it was ended only so that a router could start it at another member.
    #[doc(hidden)]
    pub fn was_given_back(&self) -> bool {
        self.state == State::Cancelled && self.reason == Some(Reason::Resources)
    }
}

/// Whether a node takes work.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum NodeState {
    #[default]
    Up,
    Draining,
    Lost,
    Banned,
}

/// A node, with what it has and how much of that is granted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub struct NodeView {
    pub name: Name,
    pub state: NodeState,
    /// Why it takes no work, if it does not.
    pub reason: Option<String>,
    /// Whether its latest health check passed. It is null if the node has none.
    pub healthy: Option<bool>,
    /// A fault for which it would be drained, were too many nodes not drained already.
    pub warning: Option<String>,
    pub rack: Name,
    /// When its tasks will be told to stop, if it has a time limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub leaves_at: Option<Timestamp>,
    /// The release of its agent. The first releases do not say.
    pub version: Option<Name>,
    pub total: ResourcesView,
    pub used: ResourcesView,
    pub labels: BTreeMap<Name, Name>,
    /// What it can do for a job beyond running it, such as `scratch`.
    pub offers: BTreeMap<Name, Name>,
}

/// A quantity of resources, in the units that users type.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub struct ResourcesView {
    pub cpus: Milli,
    pub memory_mib: u64,
    pub gpus: Milli,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub named: BTreeMap<Name, u64>,
}

impl ResourcesView {
    /// The built-in resources alone.
    pub fn amount(&self) -> Amount {
        Amount { cpu_milli: self.cpus.0, memory_mib: self.memory_mib, gpu_milli: self.gpus.0 }
    }
}

impl From<Resources> for ResourcesView {
    fn from(Resources { amount, named }: Resources) -> Self {
        let Amount { cpu_milli, memory_mib, gpu_milli } = amount;
        Self { cpus: Milli(cpu_milli), memory_mib, gpus: Milli(gpu_milli), named }
    }
}

impl From<Amount> for ResourcesView {
    fn from(amount: Amount) -> Self {
        Resources::from(amount).into()
    }
}

/// Why a job waits: the answer to `rota why`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub struct Explanation {
    /// `None` if nothing of the job is waiting.
    pub reason: Option<Reason>,
    pub message: String,
    /// What the user could change to start sooner.
    pub advice: Option<String>,
    pub estimated_start: Option<Timestamp>,
}

/// A pool, with its bounds, its share and what it uses.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub struct PoolView {
    pub name: Name,
    pub weight: f64,
    pub min: Option<BoundView>,
    pub max: Option<BoundView>,
    /// What it would hold now if everything were shared fairly.
    pub share: ResourcesView,
    pub used: ResourcesView,
    /// What it uses and what it waits for.
    pub demand: ResourcesView,
    pub priority: i16,
    pub max_per_user: Option<BoundView>,
    /// How many jobs of one user may run at once.
    pub max_running_per_user: Option<u32>,
    /// The longest time limit, and the most memory, that one task may have.
    pub max_time_s: Option<f64>,
    pub max_memory_mib: Option<u64>,
    /// The longest grace period that a job may ask for, if the pool sets one.
    pub max_grace_s: Option<f64>,
    /// The labels that its jobs' nodes must have.
    pub require: BTreeMap<Name, Name>,
    /// Who may submit besides admins. It is null if everyone may.
    pub open_to: Option<Vec<Name>>,
    /// The users who run or wait in it, and those with settings whose jobs would go here.
    pub users: Vec<PoolUserView>,
}

/// One user of a pool.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub struct PoolUserView {
    pub name: Name,
    pub weight: f64,
    /// The most that they may use in all pools together.
    pub max: Option<BoundView>,
    /// Their share, and what they use, in this pool.
    pub share: ResourcesView,
    pub used: ResourcesView,
}

/// A pool's minimum or maximum. A resource that is not bounded is null.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(default)]
pub struct BoundView {
    pub cpus: Option<Milli>,
    pub memory_mib: Option<u64>,
    pub gpus: Option<Milli>,
}

impl BoundView {
    /// `None` if no resource is bounded.
    pub fn of(bound: Bound) -> Option<Self> {
        let Bound { cpus, memory, gpus } = bound;
        let view = Self { cpus, memory_mib: memory.map(|memory| memory.0), gpus };
        (view != Self::default()).then_some(view)
    }
}
