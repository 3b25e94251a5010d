//! The question, and the arithmetic that answers it.

use std::cmp::Reverse;

use rota_model::units::Milli;
use rota_model::{Invalid, invalid};
use serde::{Deserialize, Serialize};

const MILLI_PER_CPU: i64 = 1000;
/// Larger sizes count as these, so that the arithmetic cannot overflow.
const LARGEST_TASK_CPU_MILLI: u64 = 1 << 40;
const LARGEST_ALLOCATION_MIB: i64 = 1 << 60;
/// A product is lowered by this before it is rounded up, so that 1000 times 1.1 is 1100.
const ROUNDING_NUDGE: f64 = 1e-14;

/// One node's size.
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Node {
    pub cpus: i64,
    pub memory_mib: i64,
}

/// A cluster, and the sizes of the parts of a job.
#[derive(Clone, Debug, Deserialize)]
pub struct Question {
    pub nodes: Vec<Node>,
    /// Memory is allocated in multiples of this.
    pub min_alloc_mib: i64,
    pub max_alloc_mib: i64,
    /// The client program. A size of 0 means that there is none.
    #[serde(default)]
    pub driver_mib: i64,
    /// YARN's application master, likewise.
    #[serde(default)]
    pub am_mib: i64,
    pub task_mib: i64,
    /// Multiplies the driver's size and the task's.
    pub overhead: Option<f64>,
    /// The CPUs of each task. Unset, it is 1.
    pub task_cpus: Option<Milli>,
}

/// How many tasks could run, and the sizes that this was worked out from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Answer {
    /// An upper bound, from the cluster's totals.
    pub parallel_tasks: i64,
    /// What fits by memory alone.
    pub memory_tasks: i64,
    /// What fits when each task needs its CPUs on its own node.
    pub placeable_tasks: i64,
    pub feasible: bool,
    pub driver_alloc_mib: i64,
    pub am_alloc_mib: i64,
    pub task_alloc_mib: i64,
    pub total_cpus: i64,
    pub total_memory_mib: i64,
    /// The most that any node has.
    pub mib_per_cpu: i64,
}

/// Why a [`Question`] has no answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Problem {
    NoNodes,
    BadNode,
    BadSize,
    AboveMaxAlloc,
}

impl From<Problem> for Invalid {
    fn from(problem: Problem) -> Self {
        match problem {
            Problem::NoNodes => {
                invalid!("there is no node that takes work; start one, or use --nodes FILE")
            }
            Problem::BadNode => invalid!("a node has no CPUs or no memory; correct the list"),
            Problem::BadSize => {
                invalid!("sizes must be above zero, and --min-alloc at most --max-alloc")
            }
            Problem::AboveMaxAlloc => {
                invalid!("with its overhead, a size is above --max-alloc; lower it")
            }
        }
    }
}

impl Question {
    pub fn answer(&self) -> Result<Answer, Problem> {
        self.check()?;
        let driver_mib = self.allocation(self.driver_mib, self.overhead())?;
        let am_mib = self.allocation(self.am_mib, 1.0)?;
        let task_mib = self.allocation(self.task_mib, self.overhead())?;

        let left = self.nodes_left_for_tasks(driver_mib, am_mib);
        let by_memory = |node: &Node| node.memory_mib / task_mib;
        let memory_tasks = sum(left.iter().map(by_memory));
        let placeable = left.iter().map(|node| by_memory(node).min(self.tasks_on(node.cpus)));
        let total_cpus = sum(self.nodes.iter().map(|node| node.cpus));
        let mib_per_cpu = self.nodes.iter().map(|node| node.memory_mib / node.cpus).max();
        Ok(Answer {
            parallel_tasks: memory_tasks.min(self.tasks_on(total_cpus)),
            memory_tasks,
            placeable_tasks: sum(placeable),
            feasible: memory_tasks > 0,
            driver_alloc_mib: driver_mib,
            am_alloc_mib: am_mib,
            task_alloc_mib: task_mib,
            total_cpus,
            total_memory_mib: sum(self.nodes.iter().map(|node| node.memory_mib)),
            mib_per_cpu: mib_per_cpu.unwrap_or(0),
        })
    }

    /// The largest task size at which as many tasks can be placed as now, if any can.
    pub fn largest_equal_size(&self) -> Option<i64> {
        let placeable = |task_mib| {
            let answer = Self { task_mib, ..self.clone() }.answer();
            answer.map_or(0, |answer| answer.placeable_tasks)
        };
        let at_present = placeable(self.task_mib);
        if at_present == 0 {
            return None;
        }
        let mut low = self.task_mib;
        let mut high = self.nodes.iter().map(|node| node.memory_mib).max()?;
        while low < high {
            let middle = high - (high - low) / 2;
            if placeable(middle) == at_present {
                low = middle;
            } else {
                high = middle - 1;
            }
        }
        Some(low)
    }

    fn check(&self) -> Result<(), Problem> {
        if self.nodes.is_empty() {
            return Err(Problem::NoNodes);
        }
        if self.nodes.iter().any(|node| node.cpus <= 0 || node.memory_mib <= 0) {
            return Err(Problem::BadNode);
        }
        let sizes_are_sound = self.task_mib > 0
            && self.driver_mib >= 0
            && self.am_mib >= 0
            && self.overhead() > 0.0
            && (1..=self.max_alloc_mib).contains(&self.min_alloc_mib);
        if sizes_are_sound { Ok(()) } else { Err(Problem::BadSize) }
    }

    fn overhead(&self) -> f64 {
        self.overhead.unwrap_or(1.0)
    }

    /// The memory that is allocated for a size: with its overhead, and rounded up.
    fn allocation(&self, size_mib: i64, overhead: f64) -> Result<i64, Problem> {
        let most = self.max_alloc_mib.min(LARGEST_ALLOCATION_MIB) as u64;
        let size = (size_mib as f64 * overhead * (1.0 - ROUNDING_NUDGE)).ceil() as u64;
        if size > most {
            return Err(Problem::AboveMaxAlloc);
        }
        Ok(size.next_multiple_of(self.min_alloc_mib as u64).min(most) as i64)
    }

    /// The nodes once the driver is on the largest, and the application master on the roomier of
    /// the two largest. There are none if either does not fit.
    fn nodes_left_for_tasks(&self, driver_mib: i64, am_mib: i64) -> Vec<Node> {
        let mut nodes = self.nodes.clone();
        nodes.sort_by_key(|node| Reverse(node.memory_mib));
        nodes[0].memory_mib -= driver_mib;
        let second_is_roomier = nodes.len() > 1 && nodes[1].memory_mib > nodes[0].memory_mib;
        nodes[usize::from(second_is_roomier)].memory_mib -= am_mib;
        if nodes.iter().any(|node| node.memory_mib < 0) {
            nodes.clear();
        }
        nodes
    }

    /// How many tasks this many CPUs are enough for.
    fn tasks_on(&self, cpus: i64) -> i64 {
        let given = self.task_cpus.map(|cpus| cpus.0.clamp(1, LARGEST_TASK_CPU_MILLI) as i64);
        cpus.saturating_mul(MILLI_PER_CPU) / given.unwrap_or(MILLI_PER_CPU)
    }
}

/// A sum of a user's numbers, which stops at the largest that there is.
fn sum(parts: impl Iterator<Item = i64>) -> i64 {
    parts.fold(0, i64::saturating_add)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpus_bind_node_by_node() {
        let nodes = vec![Node { cpus: 3, memory_mib: 50_000 }, Node { cpus: 20, memory_mib: 6000 }];
        let question = Question {
            nodes,
            min_alloc_mib: 500,
            max_alloc_mib: 9000,
            driver_mib: 900,
            am_mib: 0,
            task_mib: 1600,
            overhead: None,
            task_cpus: None,
        };
        let answer = question.answer().unwrap();
        assert_eq!(
            (answer.memory_tasks, answer.parallel_tasks, answer.placeable_tasks),
            (27, 23, 6)
        );
        assert_eq!(question.largest_equal_size(), Some(2000));
        assert_eq!(
            Question { overhead: Some(6.0), ..question }.answer(),
            Err(Problem::AboveMaxAlloc)
        );
    }
}
