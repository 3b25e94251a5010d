use std::path::PathBuf;

use rota_client::Client;
use rota_model::units::{Mib, Milli};
use rota_model::view::NodeState;
use rota_model::{Amount, Invalid};
use rota_sim::capacity::{self, Answer, Node, Question};
use serde::Serialize;

use super::read_with;
use crate::output::{self, Format, or_dash, table};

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
    /// The machines, in place of the live cluster's
    #[arg(long, value_name = "FILE")]
    nodes: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
}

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

impl Analyze {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let heap = self.java_opts.as_deref().map(capacity::java_heap_mib).transpose()?;
        let sizes = if self.mem.is_empty() {
            Vec::from_iter(heap)
        } else {
            self.mem.iter().map(|it| it.0).collect()
        };
        let (nodes, used): (Vec<Amount>, Amount) = match &self.nodes {
            Some(path) => (
                read_with(path, rota_sim::read_nodes)?
                    .iter()
                    .map(|it| it.resources.amount)
                    .collect(),
                Amount::ZERO,
            ),
            None => {
                let mut nodes = Client::from_env()?.nodes().await?;
                nodes.retain(|node| node.state == NodeState::Up);
                (
                    nodes.iter().map(|it| it.total.amount()).collect(),
                    nodes.iter().map(|it| it.used.amount()).sum(),
                )
            }
        };
        let stages = sizes
            .into_iter()
            .map(|size| self.analyze(&nodes, used, size))
            .collect::<Result<Vec<_>, _>>()?;
        match &stages[..] {
            [only] if self.format.json => output::json(only),
            _ => self.format.print(&stages, |stages| describe(stages)),
        }
    }

    fn analyze(&self, nodes: &[Amount], used: Amount, task_mib: u64) -> Result<Analysis, Invalid> {
        let signed = |size: u64| size.min(1 << 60) as i64;
        let question = Question {
            nodes: nodes
                .iter()
                .map(|it| Node {
                    cpus: signed(it.cpu_milli.div_ceil(1000)),
                    memory_mib: signed(it.memory_mib),
                })
                .collect(),
            min_alloc_mib: signed(self.min_alloc.0),
            max_alloc_mib: signed(self.max_alloc.map_or(u64::MAX, |it| it.0)),
            driver_mib: signed(self.driver.map_or(0, |it| it.0)),
            am_mib: signed(self.coordinator.map_or(0, |it| it.0)),
            task_mib: signed(task_mib),
            overhead: Some(self.overhead),
            task_cpus: Some(self.cpus),
        };
        let (answer, largest_task_mib) = (question.answer()?, question.largest_equal_size());
        let by_cpus =
            Question { task_mib: 1, driver_mib: 0, am_mib: 0, min_alloc_mib: 1, ..question }
                .answer()?
                .placeable_tasks;
        let busy = [
            used.cpu_milli as f64 / 1000.0 / answer.total_cpus as f64,
            used.memory_mib as f64 / answer.total_memory_mib as f64,
        ];
        Ok(Analysis {
            task_mib,
            answer,
            utilization: busy[0].max(busy[1]).min(1.0),
            binding_resource: match (
                answer.placeable_tasks < by_cpus,
                answer.placeable_tasks < answer.memory_tasks,
            ) {
                (true, true) => "memory on some nodes, cpus on others",
                (true, false) => "memory",
                (false, _) => "cpus",
            },
            largest_task_mib,
            java_opts: self
                .java_opts
                .as_ref()
                .zip(largest_task_mib)
                .map(|(it, heap)| capacity::with_java_heap(it, heap as u64)),
        })
    }
}

fn describe(stages: &[Analysis]) -> String {
    let row = |it: &Analysis| {
        let largest = or_dash(it.largest_task_mib.map(|size| Mib(size as u64)));
        [
            Mib(it.task_mib).to_string(),
            it.answer.placeable_tasks.to_string(),
            it.binding_resource.to_owned(),
            largest,
            or_dash(it.java_opts.as_ref()),
        ]
    };
    let Analysis { answer, utilization, .. } = &stages[0];
    format!(
        "The cluster has {} CPUs and {}, and is {:.0}% in use. This is what could run if it were empty.\n\n{}",
        answer.total_cpus,
        Mib(answer.total_memory_mib as u64),
        100.0 * utilization,
        table(
            Some(["TASK", "AT ONCE", "BOUND BY", "AS MANY UP TO", "JAVA OPTIONS"]),
            stages.iter().map(row)
        )
    )
}
