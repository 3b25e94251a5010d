//! `rota analyze`.

use std::path::PathBuf;

use rota_client::Client;
use rota_model::units::{Mib, Milli};
use rota_model::view::NodeState;
use rota_model::{Amount, Invalid};
use rota_sim::capacity::{self, Answer, Node, Question};
use serde::Serialize;

use crate::input::read_with;
use crate::output::{self, Format, or_dash, table};

/// A larger size counts as this, so that a few of them can be summed in an `i64`.
const LARGEST_SIZE: u64 = 1 << 60;

// The arguments of `rota analyze`.
#[derive(clap::Args)]
pub(crate) struct Analyze {
    /// Each task's memory; several are the stages of a plan [default: the heap in --java-opts]
    #[arg(long, value_name = "SIZE", value_delimiter = ',', required_unless_present = "java_opts")]
    mem: Vec<Mib>,
    /// Each task's CPUs
    #[arg(long, value_name = "N", default_value = "1")]
    cpus: Milli,
    /// Memory for the program that drives the tasks
    #[arg(long, value_name = "SIZE")]
    driver: Option<Mib>,
    /// Memory for a coordinator, such as YARN's application master
    #[arg(long, value_name = "SIZE")]
    coordinator: Option<Mib>,
    /// Read the task's size from -Xmx, and recommend one
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    java_opts: Option<String>,
    /// Multiplies the task's and the driver's size; a JVM needs about 1.5 times its heap
    #[arg(long, value_name = "FACTOR", default_value_t = 1.0)]
    overhead: f64,
    /// Sizes are rounded up to a multiple of this
    #[arg(long, value_name = "SIZE", default_value = "1M")]
    min_alloc: Mib,
    /// No size may be above this
    #[arg(long, value_name = "SIZE")]
    max_alloc: Option<Mib>,
    /// A file that lists the machines, in place of the live cluster's
    #[arg(long, value_name = "FILE")]
    nodes: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
}

/// What could run at one size of task.
#[derive(Serialize)]
struct Analysis {
    task_mib: u64,
    #[serde(flatten)]
    answer: Answer,
    utilization: f64,
    binding_resource: &'static str,
    /// The largest size at which as many tasks can be placed.
    largest_task_mib: Option<i64>,
    java_opts: Option<String>,
}

/// The machines that are asked about, and how much of them is in use.
struct Machines {
    sizes: Vec<Amount>,
    used: Amount,
}

impl Analyze {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let heap_mib = self.java_opts.as_deref().map(capacity::java_heap_mib).transpose()?;
        let mut sizes_mib: Vec<_> = self.mem.iter().map(|size| size.0).collect();
        if sizes_mib.is_empty() {
            sizes_mib.extend(heap_mib);
        }
        let machines = self.machines().await?;
        let mut stages = Vec::new();
        for task_mib in sizes_mib {
            stages.push(self.analyze(&machines, task_mib)?);
        }
        match stages.as_slice() {
            [only] if self.format.json => output::json(only),
            all => self.format.print(all, describe),
        }
    }

    /// Those of `--nodes`, or else the cluster's nodes that are up.
    async fn machines(&self) -> anyhow::Result<Machines> {
        if let Some(path) = &self.nodes {
            let nodes = read_with(path, rota_sim::read_nodes)?;
            let sizes = nodes.iter().map(|node| node.resources.amount).collect();
            return Ok(Machines { sizes, used: Amount::ZERO });
        }
        let mut nodes = Client::from_env()?.nodes().await?;
        nodes.retain(|node| node.state == NodeState::Up);
        Ok(Machines {
            sizes: nodes.iter().map(|node| node.total.amount()).collect(),
            used: nodes.iter().map(|node| node.used.amount()).sum(),
        })
    }

    fn analyze(&self, machines: &Machines, task_mib: u64) -> Result<Analysis, Invalid> {
        let question = self.question(machines, task_mib);
        let answer = question.answer()?;
        let largest_task_mib = question.largest_equal_size();
        let without_memory =
            Question { task_mib: 1, driver_mib: 0, am_mib: 0, min_alloc_mib: 1, ..question };
        let is_short_of_memory = answer.placeable_tasks < without_memory.answer()?.placeable_tasks;
        let is_short_of_cpus = answer.placeable_tasks < answer.memory_tasks;
        let binding_resource = match (is_short_of_memory, is_short_of_cpus) {
            (true, true) => "memory on some nodes, cpus on others",
            (true, false) => "memory",
            (false, _) => "cpus",
        };

        let cpus_used = machines.used.cpu_milli as f64 / 1000.0 / answer.total_cpus as f64;
        let memory_used = machines.used.memory_mib as f64 / answer.total_memory_mib as f64;
        let utilization = cpus_used.max(memory_used).min(1.0);
        let java_opts = match (&self.java_opts, largest_task_mib) {
            (Some(given), Some(heap_mib)) => Some(capacity::with_java_heap(given, heap_mib as u64)),
            _ => None,
        };
        Ok(Analysis {
            task_mib,
            answer,
            utilization,
            binding_resource,
            largest_task_mib,
            java_opts,
        })
    }

    fn question(&self, machines: &Machines, task_mib: u64) -> Question {
        let signed = |size: u64| size.min(LARGEST_SIZE) as i64;
        let node = |size: &Amount| Node {
            cpus: signed(size.cpu_milli.div_ceil(1000)),
            memory_mib: signed(size.memory_mib),
        };
        Question {
            nodes: machines.sizes.iter().map(node).collect(),
            min_alloc_mib: signed(self.min_alloc.0),
            max_alloc_mib: signed(self.max_alloc.map_or(LARGEST_SIZE, |size| size.0)),
            driver_mib: signed(self.driver.map_or(0, |size| size.0)),
            am_mib: signed(self.coordinator.map_or(0, |size| size.0)),
            task_mib: signed(task_mib),
            overhead: Some(self.overhead),
            task_cpus: Some(self.cpus),
        }
    }
}

/// There is at least one stage, since the arguments need `--mem` or `--java-opts`.
fn describe(stages: &[Analysis]) -> String {
    let Analysis { answer, utilization, .. } = &stages[0];
    let header = ["TASK", "AT ONCE", "BOUND BY", "AS MANY UP TO", "JAVA OPTIONS"];
    format!(
        "The cluster has {} CPUs and {}, and is {:.0}% in use. This is what could run if it were empty.\n\n{}",
        answer.total_cpus,
        Mib(answer.total_memory_mib as u64),
        100.0 * utilization,
        table(header, stages.iter().map(stage_row))
    )
}

fn stage_row(stage: &Analysis) -> [String; 5] {
    [
        Mib(stage.task_mib).to_string(),
        stage.answer.placeable_tasks.to_string(),
        stage.binding_resource.to_owned(),
        or_dash(stage.largest_task_mib.map(|size| Mib(size as u64))),
        or_dash(stage.java_opts.as_ref()),
    ]
}
