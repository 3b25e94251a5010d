//! What running tasks use, as their nodes measure it.
//!
//! These are the documents that `--json` prints, so a field may be added but never renamed.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::view::{ResourcesView, TaskView};
use crate::{JobId, Name};

/// What some processes use together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Use {
    /// The memory that the kernel cannot drop, with each shared page counted once. This is the
    /// figure that `--mem` limits.
    pub rss_mib: u64,
    pub max_rss_mib: u64,
    /// CPU time since the start.
    pub cpu_s: f64,
    /// Over the last second or so. One busy CPU is 100.
    pub cpu_percent: u32,
    /// How busy its GPUs are, on average. It is null if there are none, or they do not tell.
    pub gpu_percent: Option<u32>,
    pub gpu_memory_mib: Option<u64>,
    pub max_gpu_memory_mib: Option<u64>,
}

impl Use {
    /// The sums, but for `gpu_percent`, which is the mean.
    pub fn sum(parts: &[Self]) -> Self {
        Self::combine(parts, u64::saturating_add)
    }

    /// The use of one task that spans nodes. Its memory is that of the node with the most, since
    /// that is what meets a limit.
    pub fn across_nodes(parts: &[Self]) -> Self {
        Self::combine(parts, u64::max)
    }

    fn combine(parts: &[Self], memory: fn(u64, u64) -> u64) -> Self {
        let of = |field: fn(&Self) -> Option<u64>| parts.iter().filter_map(field).reduce(memory);
        let busy: Vec<u64> =
            parts.iter().filter_map(|part| part.gpu_percent).map(u64::from).collect();
        let mean_busy = busy.iter().sum::<u64>().checked_div(busy.len() as u64);
        Self {
            rss_mib: of(|part| Some(part.rss_mib)).unwrap_or(0),
            max_rss_mib: of(|part| Some(part.max_rss_mib)).unwrap_or(0),
            cpu_s: parts.iter().fold(0.0, |sum, part| sum + part.cpu_s),
            cpu_percent: parts.iter().map(|part| part.cpu_percent).fold(0, u32::saturating_add),
            gpu_percent: mean_busy.map(|percent| percent as u32),
            gpu_memory_mib: of(|part| part.gpu_memory_mib),
            max_gpu_memory_mib: of(|part| part.max_gpu_memory_mib),
        }
    }

    /// Fills in the fields of a task that runs.
    pub fn show_in(self, task: &mut TaskView) {
        task.rss_mib = Some(self.rss_mib);
        task.max_rss_mib = Some(self.max_rss_mib);
        task.cpu_s = Some(self.cpu_s);
        task.cpu_percent = Some(self.cpu_percent);
        task.gpu_percent = self.gpu_percent;
        task.gpu_memory_mib = self.gpu_memory_mib;
        task.max_gpu_memory_mib = self.max_gpu_memory_mib;
    }
}

/// What a running task holds on one node, and what it uses of that.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TaskUse {
    pub job: JobId,
    /// The id that its job has at a router, if it came from one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub router_job: Option<JobId>,
    /// Its index, or a framework's ask.
    pub task: u64,
    pub user: Name,
    pub node: Name,
    pub asked: ResourcesView,
    pub used: Use,
    /// The numbers of the CPUs that are its own. It has none unless it is pinned.
    pub cpu_ids: Vec<u32>,
    /// Its places in the node's list of GPUs.
    pub gpu_indexes: Vec<u32>,
    /// Those of its steps that run on this node. Step 0 is the task's own command.
    pub steps: Vec<StepUse>,
}

/// What one running step uses on one node. See [`Use`] for the fields.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct StepUse {
    pub step: u32,
    pub rss_mib: u64,
    pub max_rss_mib: u64,
    pub cpu_s: f64,
}

/// What a job's running tasks hold and use together: a row of `rota top`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct JobUse {
    pub job: JobId,
    pub name: String,
    pub user: Name,
    /// How many of its tasks the sums cover.
    pub running: u64,
    pub asked: ResourcesView,
    pub used: Use,
    /// Each task on each node. They are listed only if this one job was asked for.
    pub tasks: Vec<TaskUse>,
}

/// What a node enforces, and what is in use on it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct NodeUse {
    /// `cgroup`, or `processes` where the keeper follows and measures processes by itself.
    pub containment: Name,
    /// The cgroup's folder, or why there is none.
    pub containment_detail: String,
    /// Which of `memory`, `cpu`, `cores`, `processes` and `gpus` it holds tasks to.
    pub enforces: Vec<Name>,
    /// Why tasks get no cores of their own, if they do not.
    pub not_pinned_because: Option<String>,
    /// The machine's load average over a minute, and its available memory, whoever uses the rest.
    pub load_average: Option<f64>,
    pub available_memory_mib: Option<u64>,
    pub gpus: Vec<GpuUse>,
    pub tasks: Vec<TaskUse>,
}

/// One of a node's GPUs or MIG instances.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct GpuUse {
    /// As `CUDA_VISIBLE_DEVICES` names it.
    pub id: String,
    pub model: Option<Name>,
    pub percent: Option<u32>,
    pub memory_mib: Option<u64>,
    pub total_memory_mib: Option<u64>,
}
