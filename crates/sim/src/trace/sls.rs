//! The input of YARN's Scheduler Load Simulator (SLS).

use std::collections::BTreeSet;

use rota_model::ask::Shape;
use rota_model::node::NodeSpec;
use rota_model::{Amount, Invalid, Name, invalid};
use serde::Deserialize;

use crate::trace::input::json_values;
use crate::trace::workload::{Job, Trace};

/// What SLS gives a node that names no size.
pub(crate) const DEFAULT_NODE: Amount = Amount::cpus(10).with_memory_mib(10_240);
/// The same for a task.
const DEFAULT_TASK_CPUS: u64 = 1;
const DEFAULT_TASK_MEMORY_MIB: u64 = 1024;

const MOST_TASKS_PER_ENTRY: u32 = 1_000_000;
/// About thirty years.
const LONGEST_RUN_MS: i64 = 1 << 40;

#[derive(Deserialize)]
struct SlsJob {
    #[serde(rename = "job.start.ms")]
    start: Option<u32>,
    #[serde(rename = "job.queue.name")]
    queue: Option<Name>,
    #[serde(rename = "job.user", default)]
    user: Name,
    #[serde(rename = "job.tasks", default)]
    tasks: Vec<SlsTask>,
}

/// One or more tasks that are alike.
#[derive(Deserialize)]
struct SlsTask {
    /// The node that it prefers, as `/rack/node`.
    #[serde(rename = "container.host")]
    host: Option<String>,
    #[serde(rename = "container.start.ms", default)]
    start: i64,
    #[serde(rename = "container.end.ms", default)]
    end: i64,
    #[serde(rename = "container.duration.ms")]
    duration: Option<i64>,
    #[serde(rename = "container.vcores")]
    cpus: Option<u64>,
    #[serde(rename = "container.memory-mb")]
    memory_mib: Option<u64>,
    count: Option<u32>,
}

/// The trace's nodes are the hosts that its tasks prefer.
pub(super) fn read(text: &str) -> Result<Trace, Invalid> {
    let mut trace = Trace::default();
    let mut hosts = BTreeSet::new();
    for job in json_values::<SlsJob>(text)? {
        let prefer: BTreeSet<_> = job.tasks.iter().filter_map(SlsTask::node).collect();
        hosts.extend(prefer.iter().cloned());
        let runs = runs_of(&job.tasks, &mut trace)?;
        let Some(start) = job.start.filter(|_| !runs.is_empty()) else {
            trace.skip("no start, or no task with a run time");
            continue;
        };
        let sizes = job.tasks.iter().map(SlsTask::size);
        let largest = sizes.clone().fold(Amount::ZERO, |most, size| most.zip(size, u64::max));
        if sizes.into_iter().any(|size| size != largest) {
            trace.assume("tasks of several sizes, so all get the largest");
        }
        trace.jobs.push(Job {
            user: job.user,
            pool: job.queue,
            submit: start.into(),
            shape: Shape { resources: largest.into(), ..Shape::default() },
            runs,
            prefer: prefer.into_iter().collect(),
            ..Job::default()
        });
    }
    let node = |name| NodeSpec { name, resources: DEFAULT_NODE.into(), ..NodeSpec::default() };
    trace.nodes = hosts.into_iter().map(node).collect();
    Ok(trace)
}

/// How long each task runs.
fn runs_of(tasks: &[SlsTask], trace: &mut Trace) -> Result<Vec<i64>, Invalid> {
    let mut runs = Vec::new();
    for task in tasks {
        let count = task.count.unwrap_or(1);
        if count > MOST_TASKS_PER_ENTRY {
            return Err(invalid!(
                "a task's count is {count}, and may be {MOST_TASKS_PER_ENTRY} at most"
            ));
        }
        match task.duration.or(task.end.checked_sub(task.start)) {
            Some(run @ 1..LONGEST_RUN_MS) => runs.extend(std::iter::repeat_n(run, count as usize)),
            _ => trace.skip("a task with no run time"),
        }
    }
    Ok(runs)
}

impl SlsTask {
    fn node(&self) -> Option<Name> {
        self.host.as_deref()?.rsplit('/').next().map(Name::from)
    }

    fn size(&self) -> Amount {
        let cpus = Amount::cpus(self.cpus.unwrap_or(DEFAULT_TASK_CPUS));
        cpus.with_memory_mib(self.memory_mib.unwrap_or(DEFAULT_TASK_MEMORY_MIB))
    }
}
