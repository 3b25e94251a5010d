//! How many tasks of one size a job could run at once, after SystemML's `YarnClusterAnalyzer`.
//! Sizes are MiB. What is in use is ignored: this is what could run, not what can start now.

use rota_model::units::Milli;
use rota_model::{Invalid, invalid};
use serde::{Deserialize, Serialize};

const DEFAULT_HEAP_MIB: u64 = 512;

#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Node {
    pub cpus: i64,
    pub memory_mib: i64,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Question {
    pub nodes: Vec<Node>,
    pub min_alloc_mib: i64,
    pub max_alloc_mib: i64,
    /// The client program, and YARN's application master. A size of 0 is absent.
    #[serde(default)]
    pub driver_mib: i64,
    #[serde(default)]
    pub am_mib: i64,
    pub task_mib: i64,
    /// Multiplies the driver's size and the task's.
    pub overhead: Option<f64>,
    /// For each task [default: 1].
    pub task_cpus: Option<Milli>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Answer {
    /// An upper bound, from the cluster's totals.
    pub parallel_tasks: i64,
    pub memory_tasks: i64,
    /// What fits when each task needs its CPUs on its own node.
    pub placeable_tasks: i64,
    pub feasible: bool,
    pub driver_alloc_mib: i64,
    pub am_alloc_mib: i64,
    pub task_alloc_mib: i64,
    pub total_cpus: i64,
    pub total_memory_mib: i64,
    pub mib_per_cpu: i64,
}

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
        let overhead = self.check()?;
        let (driver, am, task) = (
            self.allocation(self.driver_mib, overhead)?,
            self.allocation(self.am_mib, 1.0)?,
            self.allocation(self.task_mib, overhead)?,
        );
        let mut nodes = self.nodes.clone();
        nodes.sort_by_key(|node| -node.memory_mib);
        nodes[0].memory_mib -= driver;
        let roomier =
            usize::from(nodes.get(1).is_some_and(|second| second.memory_mib > nodes[0].memory_mib));
        nodes[roomier].memory_mib -= am;
        if nodes.iter().any(|node| node.memory_mib < 0) {
            nodes.clear();
        }

        let by_cpus = |cpus: i64| {
            cpus.saturating_mul(1000)
                / self.task_cpus.map_or(1000, |it| it.0.clamp(1, 1 << 40) as i64)
        };
        let memory_tasks = sum(nodes.iter().map(|node| node.memory_mib / task));
        let total_cpus = sum(self.nodes.iter().map(|node| node.cpus));
        Ok(Answer {
            parallel_tasks: memory_tasks.min(by_cpus(total_cpus)),
            memory_tasks,
            placeable_tasks: sum(nodes
                .iter()
                .map(|node| by_cpus(node.cpus).min(node.memory_mib / task))),
            feasible: memory_tasks > 0,
            driver_alloc_mib: driver,
            am_alloc_mib: am,
            task_alloc_mib: task,
            total_cpus,
            total_memory_mib: sum(self.nodes.iter().map(|node| node.memory_mib)),
            mib_per_cpu: self
                .nodes
                .iter()
                .map(|node| node.memory_mib / node.cpus)
                .max()
                .unwrap_or(0),
        })
    }

    /// The largest task size at which as many tasks can be placed as now, if any can.
    pub fn largest_equal_size(&self) -> Option<i64> {
        let placeable = |task_mib| {
            Self { task_mib, ..self.clone() }.answer().map_or(0, |it| it.placeable_tasks)
        };
        let now = Some(placeable(self.task_mib)).filter(|&count| count > 0)?;
        let (mut low, mut high) =
            (self.task_mib, self.nodes.iter().map(|node| node.memory_mib).max()?);
        while low < high {
            let middle = high - (high - low) / 2;
            (low, high) = if placeable(middle) == now { (middle, high) } else { (low, middle - 1) };
        }
        Some(low)
    }

    fn check(&self) -> Result<f64, Problem> {
        let overhead = self.overhead.unwrap_or(1.0);
        let sizes_are_sound =
            self.task_mib > 0 && self.driver_mib >= 0 && self.am_mib >= 0 && overhead > 0.0;
        match () {
            () if self.nodes.is_empty() => Err(Problem::NoNodes),
            () if self.nodes.iter().any(|node| node.cpus <= 0 || node.memory_mib <= 0) => {
                Err(Problem::BadNode)
            }
            () if !sizes_are_sound || !(1..=self.max_alloc_mib).contains(&self.min_alloc_mib) => {
                Err(Problem::BadSize)
            }
            () => Ok(overhead),
        }
    }

    fn allocation(&self, size_mib: i64, overhead: f64) -> Result<i64, Problem> {
        // The nudge keeps 1000 times 1.1 from counting as more than 1100.
        let size = (size_mib as f64 * overhead * (1.0 - 1e-14)).ceil() as u64;
        if size > self.max_alloc_mib.min(1 << 60) as u64 {
            return Err(Problem::AboveMaxAlloc);
        }
        Ok(size
            .next_multiple_of(self.min_alloc_mib as u64)
            .min(self.max_alloc_mib.min(1 << 60) as u64) as i64)
    }
}

fn sum(parts: impl Iterator<Item = i64>) -> i64 {
    parts.fold(0, i64::saturating_add)
}

/// The last `-Xmx` wins, and a bare number is bytes.
pub fn java_heap_mib(options: &str) -> Result<u64, Invalid> {
    options.split_whitespace().filter_map(|word| word.strip_prefix("-Xmx")).try_fold(
        DEFAULT_HEAP_MIB,
        |_, size| {
            let digits = size.trim_end_matches(|it: char| it.is_ascii_alphabetic());
            let shift = ["", "k", "m", "g", "t"]
                .iter()
                .position(|unit| size[digits.len()..].eq_ignore_ascii_case(unit));
            let number =
                digits.parse::<u64>().ok().filter(|&number| number > 0 && !digits.starts_with('+'));
            let bytes =
                number.zip(shift).and_then(|(number, shift)| number.checked_mul(1 << (10 * shift)));
            bytes
                .map(|bytes| bytes.div_ceil(1 << 20))
                .ok_or_else(|| invalid!("\"-Xmx{size}\" is no heap size; write it as -Xmx4g"))
        },
    )
}

pub fn with_java_heap(options: &str, heap_mib: u64) -> String {
    let others =
        options.split_whitespace().filter(|word| !word.starts_with("-Xmx")).map(str::to_owned);
    others.chain([format!("-Xmx{heap_mib}m")]).collect::<Vec<_>>().join(" ")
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

    #[test]
    fn heap_sizes_are_read_as_java_reads_them() {
        let read = |options| java_heap_mib(options).ok();
        assert_eq!(
            ["", "-Xmx1073741824", "-Xmx2g -Xmx1T", "-Xmx1k"].map(read),
            [512, 1024, 1 << 20, 1].map(Some)
        );
        assert_eq!(["-Xmx2g -Xmxlots", "-Xmx1.5g", "-Xmx4gb", "-Xmx"].map(read), [None; 4]);
        assert_eq!(with_java_heap("-Xmx1g -server", 700), "-server -Xmx700m");
    }
}
