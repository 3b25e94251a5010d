//! The messages between the manager and the agent of a node.

use std::net::IpAddr;
use std::time::Duration;

use bytes::Bytes;
use rota_model::job::{Command, Sandbox, TerminalSize};
use rota_model::live::NodeUse;
use rota_model::node::NodeSpec;
use rota_model::view::Reason;
use rota_model::{
    Amount, ByteString, Epoch, GrantId, JobId, Name, ProcessId, Resources, TaskIndex, Timestamp,
};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::step::{Devices, MpiTag, RankTag};
use crate::{Document, Failure};

/// What the manager sends to an agent.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ToAgent {
    /// Comes first, and again when the configuration changes. The first is answered by a report.
    Settings(Document<Settings>),
    Beat,
    Order(Order),
    Query(u64, Document<Query>),
    /// The node may not join. The connection ends.
    Refused(Failure),
    /// Answers a fetch. `None` if there is no such chunk.
    Chunk(Option<Bytes>),
    /// The transient node has left the cluster, and its agent is to exit. The connection ends.
    Left,
}

/// What a keeper is told to do. The agent passes these on to it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Order {
    Launch(Document<Launch>),
    /// SIGTERM to the whole tree, and SIGKILL after the grace period.
    Stop(ProcessId, StopCause),
    /// A signal, for those of its processes that it is meant for. A negative number is that signal
    /// for all of them but the main one.
    Signal(ProcessId, i32),
    /// Their exits are stored, and need not be held any longer.
    Forget(Vec<ProcessId>),
    /// A change to the input of the process that writes this log.
    Input(Document<(LogName, InputChange)>),
    /// Only for a keeper that offers [`Retime::OFFER`].
    Retime(Document<Retime>),
}

/// A new time limit for the task that runs on a grant.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Retime {
    pub grant: GrantId,
    /// It counts from the task's start.
    pub time_limit: Duration,
    /// How long before that the warning is due, for those of its steps that have one.
    pub warn_before: Option<Duration>,
}

impl Retime {
    /// The label of a node whose keeper takes this order.
    pub const OFFER: &str = "rota.retime";
}

/// What an agent sends to the manager.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum FromAgent {
    Report(Document<Report>),
    Beat,
    /// The process and all its descendants are gone.
    Exited(ProcessId, Document<Exit>),
    Answer(u64, Result<Document<Answer>, Failure>),
    /// Requests one chunk of the snapshot that this process was launched with.
    Fetch(ProcessId, u32),
    /// What a launch that hangs is waiting for, or `None` once it waits no longer. It completes the
    /// words "it is waiting".
    Waiting(ProcessId, Option<String>),
    /// A health check has changed or failed again, or a prolog or an epilog has failed.
    Script(Document<ScriptResult>),
    /// The transient node takes no more work, for this reason. [`ToAgent::Left`] follows once it
    /// holds nothing.
    Leaving(String),
    /// From a transient node, ahead of the process's exit.
    Output(ProcessId, Document<KeptOutput>),
}

/// What an agent needs to know of the cluster and its configuration.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    pub cluster: Uuid,
    pub epoch: Epoch,
    pub heartbeat: Duration,
    /// The time from SIGTERM to SIGKILL.
    pub kill_grace: Duration,
    pub keep_logs_mib: u64,
    pub keep_logs_for: Duration,
    /// Where every manager is, if there are several. An older epoch is then a deposed leader's,
    /// and never that of a backup.
    pub managers: Vec<String>,
    /// The manager can read [`FromAgent::Waiting`].
    pub hears_waits: bool,
    /// The manager takes connections that an agent passes on from its tasks.
    pub serves_tasks: bool,
    pub pin_cpus: bool,
    /// 0 is no limit.
    pub processes_per_cpu: u32,
    /// The manager can read [`FromAgent::Script`].
    pub hears_scripts: bool,
    /// The manager knows of transient nodes.
    pub hears_leaving: bool,
}

/// What an agent says of its node each time that it joins.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    pub spec: NodeSpec,
    pub runs: Runs,
    /// Tells two agents of one name apart.
    pub agent: Uuid,
    /// While this is the same, a process that is not held was never started, or was forgotten.
    pub keeper: Uuid,
    pub held: Vec<Held>,
    /// The latest health check, if the node has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub health: Option<ScriptResult>,
    /// The agent's release.
    pub version: Option<Name>,
    /// Set if the node is transient.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stay: Option<Stay>,
}

/// How long a transient node stays. It is forgotten once it has left, or is lost.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Stay {
    /// Until its tasks are told to stop. It is no instant, since the two clocks may differ.
    pub time_left: Option<Duration>,
    /// It leaves when it is idle.
    pub may_end_early: bool,
}

/// One whole stream of a process's output, for the manager to keep.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct KeptOutput {
    pub log: LogName,
    pub data: Bytes,
}

/// How one of the admin's programs on a node has ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ScriptResult {
    pub script: NodeScript,
    /// Its first line of output, or else how it ended. Unset if it succeeded.
    pub failure: Option<String>,
}

/// The programs that an admin can give an agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum NodeScript {
    HealthCheck,
    Prolog,
    Epilog,
}

/// Whose jobs an agent takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Runs {
    #[default]
    Everyone,
    /// It runs every task as itself.
    Admins,
    /// It is root, and runs each task as its submitter.
    NotRoot,
}

/// A process that a keeper knows: one that runs, or one whose exit is not stored yet.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Held {
    pub tag: Tag,
    pub started_at: Timestamp,
    pub running_for: Duration,
    pub exit: Option<Exit>,
}

/// Whose a process is. This is all that a manager needs to take it over after a restart.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tag {
    pub process: ProcessId,
    pub job: JobId,
    pub index: TaskIndex,
    pub attempt: u32,
    /// Which of a gang's members it is.
    pub member: u32,
    /// A mask of positions in the agent's list of devices.
    pub gpus: u64,
    /// A framework's ask, and what that was for.
    pub ask: Option<(u64, Resources)>,
    /// How much of the time limit of a framework's grant was left when the process started.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_left: Option<Duration>,
    /// Set for a rank of a step.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rank: Option<Box<RankTag>>,
    /// Set for a process that is served MPI.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mpi: Option<Box<MpiTag>>,
}

/// All that a keeper needs to start one process on a grant.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launch {
    pub tag: Tag,
    pub user: Name,
    /// With none, the keeper only remembers the grant until it is told to stop.
    pub command: Option<Document<Command>>,
    /// The task's line of the job's list.
    pub entry: Option<ByteString>,
    /// Variables that are set on top of the command's own.
    pub variables: Vec<(String, String)>,
    /// What the grant holds. All the processes on the grant share it.
    pub amount: Amount,
    /// Set if its GPUs are not just those of its grant.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub devices: Option<Devices>,
    pub time_limit: Option<Duration>,
    /// The signal that tells it to save its state, and how long after its start that is due.
    /// A preemption sends it sooner.
    pub warning: Option<(i32, Duration)>,
    /// Its job's own grace period, in place of the cluster's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grace: Option<Duration>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sandbox: Option<Box<Sandbox>>,
    /// The job has no other task, so an output file needs no `%a` to be this task's own.
    pub sole_task: bool,
    /// It runs in a copy of this folder.
    pub snapshot: Option<BlobId>,
    /// Set by the agent: where that copy is, or why there is none.
    pub copy: Option<Result<ByteString, String>>,
}

impl Launch {
    /// The GPUs that it shares with the other processes on its grant, and those that it sees.
    pub fn gpus(&self) -> Devices {
        self.devices.unwrap_or(Devices { allocation: self.tag.gpus, visible: self.tag.gpus })
    }
}

/// Names what is stored by its content.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct BlobId {
    pub digest: blake3::Hash,
    pub chunks: u32,
}

/// Why a process is stopped before it has ended by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StopCause {
    Cancelled,
    Preempted,
    /// Another member of its gang ended badly, or its leader ended.
    Gang,
    /// It was given up while its node was away. It gets no grace.
    Stale,
    TimeLimit,
    OutOfMemory,
}

/// How a process ended, and what it used.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Exit {
    /// 128+N for signal N. `None` if it never ran.
    pub code: Option<i32>,
    pub signalled: bool,
    /// Set only if the process was still running when it was told to stop.
    pub stopped: Option<StopCause>,
    /// Why it could not be launched, what had to be killed, or what else went wrong.
    pub message: Option<String>,
    /// The launch failed for a cause that would fail any job on this node.
    pub node_at_fault: bool,
    /// Its node or keeper went away, and nothing more is known.
    pub lost: bool,
    pub started_at: Option<Timestamp>,
    pub finished_at: Option<Timestamp>,
    pub max_rss_mib: Option<u64>,
    pub cpu_s: Option<f64>,
    /// What all the steps of its grant had used when it ended. It is unset if it was the only one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allocation: Option<AllocationTotals>,
    /// How busy the grant's GPUs were on average, and the most of their memory that it held.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_percent: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_gpu_memory_mib: Option<u64>,
    pub stdout_bytes: u64,
    pub stderr_bytes: u64,
}

/// What the steps of one grant have used together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AllocationTotals {
    pub max_rss_mib: u64,
    pub cpu_s: f64,
}

impl Exit {
    /// Why the process failed. `None` if it succeeded, or was cancelled.
    pub fn reason(&self) -> Option<Reason> {
        match (self.stopped, self.code) {
            _ if self.lost => Some(Reason::NodeLost),
            (Some(StopCause::Cancelled | StopCause::Gang), _) => None,
            (Some(StopCause::Preempted), _) => Some(Reason::Preempted),
            (Some(StopCause::Stale), _) => Some(Reason::NodeLost),
            (Some(StopCause::TimeLimit), _) => Some(Reason::TimeLimit),
            (Some(StopCause::OutOfMemory), _) => Some(Reason::OutOfMemory),
            (None, None) => Some(Reason::LaunchFailed),
            (None, Some(0)) => None,
            (None, Some(_)) if self.signalled => Some(Reason::Signal),
            (None, Some(_)) => Some(Reason::ExitCode),
        }
    }

    /// What its grant had used when it ended. `None` if nothing has run on that.
    pub fn totals(&self) -> Option<AllocationTotals> {
        let own = self.max_rss_mib.zip(self.cpu_s);
        self.allocation.or(own.map(|(max_rss_mib, cpu_s)| AllocationTotals { max_rss_mib, cpu_s }))
    }

    pub fn succeeded(&self) -> bool {
        self.stopped.is_none() && self.code == Some(0)
    }
}

/// One stream of one process's kept output.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct LogName {
    pub job: JobId,
    /// A task's index, or a framework's ask.
    pub task: u64,
    pub attempt: u32,
    pub step: u32,
    pub stderr: bool,
}

/// A request from the manager that the agent answers by itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Query {
    ReadLog { log: LogName, offset: u64 },
    FreePort,
    Input { log: LogName, data: Bytes, change: Option<InputChange> },
    Tunnel { job: JobId, id: Uuid, step: TunnelStep },
    Measure,
}

/// One operation on a forwarded connection.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub enum TunnelStep {
    Open(u16),
    /// Gives nothing if nothing comes for a while, and no bytes at the end.
    Read,
    /// No bytes say that no more will come.
    Write(Bytes),
    #[default]
    Close,
}

/// The reply to a [`Query`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Answer {
    /// Empty at the end of what has been written.
    Log(Bytes),
    /// How much of the input was taken. `None` if the process takes none yet, or any more.
    Taken(Option<usize>),
    Port {
        address: Option<IpAddr>,
        port: u16,
    },
    Tunnel(Option<Bytes>),
    Measured(Box<NodeUse>),
}

/// What can happen to a process's input, apart from more bytes arriving.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum InputChange {
    End,
    Resize(TerminalSize),
}
