//! Steps: sets of ranks that are started together within a running task's allocation.

use std::collections::HashMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use crate::mpi::Mpi;
use crate::units::Milli;
use crate::view::{Reason, State};
use crate::{Invalid, Name, TaskIndex, Timestamp, invalid, limits};

/// Steps in one attempt.
pub const MOST_STEPS: u32 = 1_000_000;
/// Ranks in one step.
pub const MOST_RANKS: u32 = 100_000;

/// What a step needs of its task's allocation, and how its ranks are laid out there.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct StepSpec {
    pub name: String,
    pub ranks: u32,
    /// The fewest nodes that it may use, and the most. Within that, it spreads over all with room.
    pub least_nodes: u32,
    pub most_nodes: Option<u32>,
    pub most_ranks_per_node: Option<u32>,
    /// Nodes that it must use.
    pub include: Vec<Name>,
    pub exclude: Vec<Name>,
    /// How many of the allocation's first nodes it leaves out.
    pub skip_nodes: u32,
    pub cpus_per_rank: u32,
    pub gpus_per_rank: u32,
    /// The ranks on a node share these. With no GPUs of either kind, they see all of the task's.
    pub gpus_per_node: u32,
    pub memory_mib_per_rank: u64,
    pub memory_mib_per_node: u64,
    /// It shares with other steps, so it neither waits for them nor keeps them waiting.
    pub overlaps: bool,
    /// It may have more ranks than there are CPUs.
    pub overcommits: bool,
    pub distribution: Distribution,
    pub time_limit: Option<Duration>,
    /// The first rank to fail stops the others.
    pub stops_on_failure: bool,
    pub mpi: Mpi,
}

impl StepSpec {
    pub fn validate(&self) -> Result<(), Invalid> {
        if !(1..=MOST_RANKS).contains(&self.ranks) {
            return Err(invalid!("a step has from 1 to {MOST_RANKS} ranks, not {}", self.ranks));
        }
        if self.name.len() > limits::NAME_BYTES {
            return Err(invalid!("a step's name may have {} bytes", limits::NAME_BYTES));
        }
        let listed = match &self.distribution {
            Distribution::Listed(nodes) => nodes.len(),
            _ => self.ranks as usize,
        };
        if listed != self.ranks as usize {
            return Err(invalid!("{listed} nodes are listed for {} ranks", self.ranks));
        }
        if self.include.len().max(self.exclude.len()) > MOST_RANKS as usize {
            return Err(invalid!("a step may name {MOST_RANKS} nodes"));
        }
        Ok(())
    }
}

/// Which of a step's ranks go to which of its nodes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Distribution {
    /// Each node has a run of consecutive ranks.
    #[default]
    Block,
    /// The nodes take turns, with this many ranks at a turn.
    Cyclic(u32),
    /// The node of each rank.
    Listed(Vec<Name>),
}

/// Which node each rank of a step or a gang is on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Layout {
    pub nodes: Vec<Name>,
    /// For each rank, a position in `nodes`.
    pub node_of_rank: Vec<u32>,
}

impl Layout {
    /// The nodes are listed in the order of their first ranks.
    pub fn of<'a>(ranks: impl IntoIterator<Item = &'a Name>) -> Self {
        let mut layout = Self::default();
        let mut positions = HashMap::new();
        for node in ranks {
            let position = *positions.entry(node).or_insert_with(|| {
                layout.nodes.push(node.clone());
                layout.nodes.len() as u32 - 1
            });
            layout.node_of_rank.push(position);
        }
        layout
    }

    /// The ranks on each node.
    pub fn ranks_by_node(&self) -> Vec<Vec<u32>> {
        let mut by_node = vec![Vec::new(); self.nodes.len()];
        for (&node, rank) in self.node_of_rank.iter().zip(0..) {
            by_node[node as usize].push(rank);
        }
        by_node
    }

    /// Each rank's number among those on its node.
    pub fn local_ranks(&self) -> Vec<u32> {
        let mut counts = vec![0; self.nodes.len()];
        let count_one = |&node: &u32| {
            counts[node as usize] += 1;
            counts[node as usize] - 1
        };
        self.node_of_rank.iter().map(count_one).collect()
    }
}

/// A step, as `rota job --json` shows it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub struct StepView {
    pub task: TaskIndex,
    pub attempt: u32,
    /// It counts from 0 in each attempt.
    pub number: u32,
    pub name: String,
    pub state: State,
    pub reason: Option<Reason>,
    pub message: Option<String>,
    /// The highest among its ranks, or what an MPI program aborted with. 128+N for signal N.
    pub exit_code: Option<i32>,
    /// Whether that code stands for a signal.
    pub signalled: bool,
    pub nodes: Vec<Name>,
    pub ranks: u32,
    /// The CPUs of all its ranks together.
    pub cpus: Milli,
    pub started_at: Option<Timestamp>,
    pub finished_at: Option<Timestamp>,
    /// The CPU time of the ranks that have ended.
    pub cpu_s: Option<f64>,
    /// The peak memory of its largest rank.
    pub max_rss_mib: Option<u64>,
    /// On their nodes, its ranks and their logs have the numbers from this one up.
    pub first_log: u32,
}
