//! The input of YARN's Scheduler Load Simulator.

use std::collections::BTreeSet;

use rota_model::ask::Shape;
use rota_model::{Amount, Invalid, Name, invalid};
use serde::Deserialize;

use super::{Job, Trace, json_values};

const TASKS_PER_ENTRY: u32 = 1_000_000;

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

#[derive(Deserialize)]
struct SlsTask {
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

pub(super) fn read(text: &str) -> Result<Trace, Invalid> {
    let (mut trace, mut hosts) = (Trace::default(), BTreeSet::new());
    for SlsJob { start, queue, user, tasks } in json_values(text)? {
        // A job's tasks all get the size of its largest.
        let (mut job, mut size) = (Job { user, pool: queue, ..Job::default() }, Amount::ZERO);
        for task in tasks {
            let (run, count) = (
                task.duration.unwrap_or(task.end.saturating_sub(task.start)),
                task.count.unwrap_or(1),
            );
            if count > TASKS_PER_ENTRY {
                return Err(invalid!(
                    "a task's count is {count}, and may be {TASKS_PER_ENTRY} at most"
                ));
            }
            job.runs.extend(
                std::iter::repeat_n(run, count as usize).filter(|run| (1..1 << 40).contains(run)),
            );
            job.prefer.extend(
                task.host.as_deref().and_then(|host| host.rsplit('/').next()).map(Name::from),
            );
            size = size.zip(
                Amount::cpus(task.cpus.unwrap_or(1))
                    .with_memory_mib(task.memory_mib.unwrap_or(1024)),
                u64::max,
            );
        }
        job.prefer.sort_unstable();
        job.prefer.dedup();
        hosts.extend(job.prefer.clone());
        match start.filter(|_| !job.runs.is_empty()) {
            Some(start) => trace.jobs.push(Job {
                submit: start.into(),
                shape: Shape { resources: size.into(), ..Shape::default() },
                ..job
            }),
            None => trace.skip("no start, or no task with a run time"),
        }
    }
    trace.nodes = hosts.into_iter().map(crate::nodes::sls_node).collect();
    Ok(trace)
}
