//! What tasks really use. Nodes are asked only when someone looks, so it costs nothing otherwise.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::join_all;
use rota_lifecycle::records::{JobRecord, TaskRecord};
use rota_model::efficiency::{Efficiency, Tally};
use rota_model::live::{JobUse, NodeUse, TaskUse, Use};
use rota_model::view::{JobKind, JobView, State, TaskView};
use rota_model::{Amount, JobId, Name};
use rota_protocol::calls::{GetAllocation, GetEfficiency, ListNodes, ListUse, MeasureNode};
use rota_protocol::handshake::Caller;
use rota_protocol::{Failure, PAGE_ROWS, failure};

use crate::manager::{CallKind, Serve, Services};
use crate::messages::ToDirectory;
use crate::request::request;
use crate::store::{decode, keys};

/// A node that has stopped answering holds a listing up for this long.
const ANSWER_TIME: Duration = Duration::from_secs(3);
/// A job's efficiency is that of its first tasks.
const MOST_TASKS_TALLIED: usize = 100_000;

impl Serve for MeasureNode {
    const KIND: CallKind = CallKind::Listing;

    async fn serve(self, services: &Services, _: &Caller) -> Result<NodeUse, Failure> {
        measure_node(services, &self.node).await
    }
}

impl Serve for ListUse {
    const KIND: CallKind = CallKind::Listing;

    async fn serve(self, services: &Services, _: &Caller) -> Result<Vec<JobUse>, Failure> {
        let nodes = match self.job {
            Some(job) => nodes_of_job(services, job).await?,
            None => busy_nodes(services).await?,
        };
        let mut by_job: BTreeMap<JobId, Vec<TaskUse>> = BTreeMap::new();
        for task in measure_tasks(services, nodes).await {
            if self.job.is_none_or(|job| job == task.job) {
                by_job.entry(task.job).or_default().push(task);
            }
        }
        let mut jobs = Vec::new();
        for (id, tasks) in by_job {
            // A node may still be ending the tasks of a job that has been forgotten.
            let Ok(job) = services.job(id).await else { continue };
            let mut sum = sum_up(&job, tasks);
            if self.job.is_none() {
                sum.tasks = Vec::new();
            }
            jobs.push(sum);
        }
        Ok(jobs)
    }
}

impl Serve for GetEfficiency {
    const KIND: CallKind = CallKind::Listing;

    async fn serve(self, services: &Services, _: &Caller) -> Result<Option<Efficiency>, Failure> {
        let job = services.job(self.job).await?;
        let Some(record) = services.storage.job_record(job.id).await? else { return Ok(None) };
        let grants =
            record.spec.gang.filter(|_| record.spec.leader_only).map_or(1, |gang| gang.size);
        let mut tally = Tally::default();
        let mut from = Some(0);
        for _ in 0..MOST_TASKS_TALLIED / PAGE_ROWS {
            let Some(first) = from.take() else { break };
            let prefix = keys::of_job(keys::TASKS, job.id);
            let page = services.storage.scan(prefix, keys::task(job.id, first), PAGE_ROWS).await?;
            for (_, value) in page {
                let task = TaskView::from(decode::<TaskRecord>(value)?.status);
                tally.add(&task, grants);
                from = task.index.checked_add(1);
            }
        }
        Ok(tally.finish(&job))
    }
}

/// Gives each of these tasks that runs what it uses now.
pub(super) async fn add_use(
    services: &Services,
    job: &JobView,
    record: &JobRecord,
    tasks: &mut [TaskView],
) {
    let nodes = nodes_of_tasks(services, job, record, tasks).await;
    let mut by_task: BTreeMap<u64, Vec<Use>> = BTreeMap::new();
    for part in measure_tasks(services, nodes).await {
        if part.job == job.id {
            by_task.entry(part.task).or_default().push(part.used);
        }
    }
    for task in tasks.iter_mut().filter(|task| task.state == State::Running) {
        if let Some(parts) = by_task.get(&task.index.into()) {
            Use::across_nodes(parts).show_in(task);
        }
    }
}

fn sum_up(job: &JobView, mut tasks: Vec<TaskUse>) -> JobUse {
    tasks.sort_by_key(|task| task.task);
    let asked: Amount = tasks.iter().map(|task| task.asked.amount()).sum();
    let parts: Vec<Use> = tasks.iter().map(|task| task.used).collect();
    JobUse {
        job: job.id,
        name: job.name.clone(),
        user: job.user.clone(),
        running: tasks.chunk_by(|one, next| one.task == next.task).count() as u64,
        asked: asked.into(),
        used: Use::sum(&parts),
        tasks,
    }
}

async fn measure_node(services: &Services, node: &Name) -> Result<NodeUse, Failure> {
    let answer = tokio::time::timeout(ANSWER_TIME, services.backend.measure(node.clone())).await;
    answer.map_err(|_| failure!(Unavailable, "node {node} does not answer"))?
}

async fn measure_tasks(services: &Services, nodes: BTreeSet<Name>) -> Vec<TaskUse> {
    let answers = join_all(nodes.iter().map(|node| measure_node(services, node))).await;
    answers.into_iter().flatten().flat_map(|node| node.tasks).collect()
}

async fn nodes_of_job(services: &Services, id: JobId) -> Result<BTreeSet<Name>, Failure> {
    let job = services.job(id).await?;
    let record = services.storage.job_record(id).await?;
    let Some(record) = record.filter(|_| !job.state.is_finished()) else {
        return Ok(BTreeSet::new());
    };
    // Only the scheduler knows where a framework's grants are.
    if job.kind != JobKind::Batch {
        return busy_nodes(services).await;
    }
    let running = request(&services.directory, |reply| ToDirectory::RunningTasks(id..=id, reply));
    let tasks: Vec<TaskView> = running.await?.into_iter().map(|(_, task)| task).collect();
    Ok(nodes_of_tasks(services, &job, &record, &tasks).await)
}

async fn nodes_of_tasks(
    services: &Services,
    job: &JobView,
    record: &JobRecord,
    tasks: &[TaskView],
) -> BTreeSet<Name> {
    let mut nodes = BTreeSet::new();
    for task in tasks.iter().filter(|task| task.state == State::Running) {
        nodes.extend(task.node.clone());
        if record.spec.leader_only {
            let call = GetAllocation { job: job.id, task: task.index };
            // It may have ended meanwhile.
            if let Ok((_, others)) = services.backend.allocation(job, call).await {
                nodes.extend(others);
            }
        }
    }
    nodes
}

async fn busy_nodes(services: &Services) -> Result<BTreeSet<Name>, Failure> {
    let mut busy = BTreeSet::new();
    let mut after = None;
    loop {
        let query = ListNodes { after, limit: PAGE_ROWS, ..ListNodes::default() };
        let page = services.backend.list_nodes(query).await?;
        let Some(last) = page.last() else { return Ok(busy) };
        after = Some(last.name.clone());
        for node in page {
            let has_slots_in_use = node.used.named.values().any(|&count| count > 0);
            if has_slots_in_use || !node.used.amount().is_zero() {
                busy.insert(node.name);
            }
        }
    }
}
