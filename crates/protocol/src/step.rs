//! What clients, the manager and nodes say of a step's ranks, and of the MPI world that they form.

use bytes::Bytes;
use rota_model::step::{Layout, Mpi, StepView};
use rota_model::{Name, TaskIndex};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// Where a step that has been given room will run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StepPlan {
    pub attempt: u32,
    pub number: u32,
    pub layout: Layout,
    /// The CPUs that the allocation has on each of the step's nodes.
    pub node_cpus: Vec<u32>,
    /// The GPUs that each rank sees, as a mask of positions in its agent's list of devices.
    pub gpus: Vec<u64>,
    /// The logs of its ranks have the numbers from this one up.
    pub first_log: u32,
}

/// What one rank runs.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RankProgram {
    /// A position in the step's list of commands.
    pub command: u32,
    /// These are set on top of the command's own.
    pub variables: Vec<(String, String)>,
}

/// How a step stands.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum StepProgress {
    Running,
    /// Some of its ranks have ended. Only a watcher who asks for it is told this.
    PartlyEnded,
    Ended(Box<StepOutcome>),
    /// It never ran, since the manager restarted or its ranks were not started in time.
    NotBegun,
}

/// How a step ended.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StepOutcome {
    pub view: StepView,
    /// The first ranks that ended badly by themselves.
    pub failures: Vec<RankFailure>,
    /// No rank has any kept output.
    pub is_silent: bool,
}

/// A rank that ended badly.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RankFailure {
    pub rank: u32,
    /// 128+N for signal N. `None` if it never ran.
    pub code: Option<i32>,
    pub signalled: bool,
    pub message: Option<String>,
}

/// A place in the order of a job's steps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct StepCursor {
    pub task: TaskIndex,
    pub attempt: u32,
    pub number: u32,
}

impl StepCursor {
    pub fn at(step: &StepView) -> Self {
        Self { task: step.task, attempt: step.attempt, number: step.number }
    }
}

/// Some of a job's steps, and where the next page begins.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StepPage {
    pub steps: Vec<StepView>,
    pub next: Option<StepCursor>,
}

/// Which rank of which step a process is. A manager that has restarted rebuilds the step from these.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RankTag {
    pub step: u32,
    pub key: Uuid,
    pub name: Name,
    pub size: u32,
    pub rank: u32,
    pub cpus: u32,
    pub holds: Share,
    pub stops_on_failure: bool,
}

/// A part of what an allocation has on one node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Share {
    pub cpus: u32,
    pub memory_mib: u64,
    /// A mask of positions in the agent's list of devices.
    pub gpus: u64,
}

impl Share {
    pub fn add(&mut self, other: Self) {
        self.cpus += other.cpus;
        self.memory_mib += other.memory_mib;
        self.gpus |= other.gpus;
    }

    pub fn remove(&mut self, other: Self) {
        self.cpus = self.cpus.strict_sub(other.cpus);
        self.memory_mib = self.memory_mib.strict_sub(other.memory_mib);
        self.gpus &= !other.gpus;
    }
}

/// The GPUs of a process whose allocation has several grants on its node, or whose step has taken
/// only some. Each is a mask of positions in the agent's list of devices.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Devices {
    pub allocation: u64,
    pub visible: u64,
}

/// A process's place in an MPI world.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct MpiTag {
    pub protocols: Mpi,
    /// `None` is the world of a gang's own ranks.
    pub step: Option<u32>,
    /// The index of the gang's first task, or of the step's task.
    pub task: TaskIndex,
    pub rank: u32,
    pub size: u32,
    pub user: Name,
    /// Set by the agent: where the ranks on its node reach their server.
    pub port: u16,
}

/// Is set for each rank of an MPI world, and shows that [`MPI_VARIABLES`] are Rota's.
pub const MPI_MARKER: &str = "ROTA_MPI";

/// The variables that lead a rank to its world. Nothing that the rank submits may inherit them.
pub const MPI_VARIABLES: [&str; 20] = [
    MPI_MARKER,
    "MPIR_CVAR_PMI_VERSION",
    "OMPI_MCA_schizo",
    "PMI_PORT",
    "PMI_ID",
    "PMI_RANK",
    "PMI_SIZE",
    "PMIX_NAMESPACE",
    "PMIX_RANK",
    "PMIX_HOSTNAME",
    "PMIX_SECURITY_MODE",
    "PMIX_GDS_MODULE",
    "PMIX_PTL_MODULE",
    "PMIX_BFROP_BUFFER_TYPE",
    "PMIX_SERVER_URI2",
    "PMIX_SERVER_URI21",
    "PMIX_SERVER_URI3",
    "PMIX_SERVER_URI4",
    "PMIX_SERVER_URI41",
    "PMIX_VERSION",
];

/// What the MPI server of one node tells the manager.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub enum MpiMessage {
    /// A rank has begun to use MPI. It is answered by [`MpiAnswer::Joined`].
    #[default]
    Join,
    /// Every rank on the node has.
    Ready,
    /// The node's part of a round, which is answered once every node has given its own. The part of
    /// the round before comes too, in case the manager has restarted before all had their answers.
    Exchange { round: u32, part: Bytes, earlier_part: Option<Bytes> },
    /// The world cannot go on, through the fault of this rank.
    Abort { rank: u32, code: i32, cause: String },
}

/// The answer to an [`MpiMessage`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum MpiAnswer {
    Joined {
        layout: Layout,
        next_round: u32,
    },
    /// Each node's part, in the order of the layout.
    Exchanged(Vec<Bytes>),
    /// Some node has not given its part yet. Ask again.
    Waiting,
    Done,
}
