//! Tasks are read from the store, since there may be far too many to keep in memory.

use std::collections::BTreeMap;

use bytes::Bytes;
use rota_model::job::List;
use rota_model::view::{JobKind, State, TaskView};
use rota_model::{JobId, Name, TaskIndex};
use rota_protocol::agent::{Answer, Query};
use rota_protocol::calls::{ListTasks, ReadLog, SendInput, TaskPage};
use rota_protocol::handshake::Caller;
use rota_protocol::{Failure, failure};

use super::jobs::{find, find_remote};
use super::{PAGE_ROWS, Serve};
use crate::Cluster;
use crate::cluster::ask;
use crate::directory::ToDirectory;
use crate::fleet::ToFleet;
use crate::node::ToNode;
use crate::records::{JobRecord, TaskRecord, keys};
use crate::storage::decode;

impl Serve for ListTasks {
    async fn serve(self, cluster: &Cluster, caller: &Caller) -> Result<TaskPage, Failure> {
        let (id, limit) = (self.job, self.limit.clamp(1, PAGE_ROWS));
        let job = find(cluster, id).await?;
        let record = cluster.storage.get::<JobRecord>(keys::of_job(keys::JOBS, id)).await?;
        let Some(record) = record.filter(|record| record.kind == JobKind::Batch) else {
            return Ok(TaskPage::default());
        };
        let (mut known, mut next) = known_tasks(cluster, id, self.from, limit).await?;

        // A task that is in neither place has never started.
        let waiting = if job.state.is_finished() { State::Cancelled } else { State::Pending };
        let wanted = |state| self.states.is_empty() || self.states.contains(&state);
        if wanted(waiting) {
            let first = record.tasks.count_below(self.from);
            next = record.tasks.index_at(first.saturating_add(limit as u32));
            for index in (first..).take(limit).map_while(|position| record.tasks.index_at(position))
            {
                known.entry(index).or_insert_with(|| TaskView { index, ..TaskView::default() });
            }
        }
        let mut tasks: Vec<_> =
            known.into_values().filter(|it| next.is_none_or(|next| it.index < next)).collect();
        tasks
            .iter_mut()
            .filter(|task| job.state.is_finished() && !task.state.is_finished())
            .for_each(|task| task.state = waiting);
        tasks.retain(|task| wanted(task.state));

        if job.user != caller.user && !caller.is_admin() {
            tasks.iter_mut().for_each(|task| task.message = None);
        } else if let Some(list) = record.list.filter(|_| !tasks.is_empty()) {
            let list = List(cluster.storage.blob(list).await?);
            let mut entries = list.entries().zip(record.tasks.iter());
            for task in &mut tasks {
                let entry = entries.find(|&(_, index)| index == task.index);
                task.entry = entry.map(|(entry, _)| String::from_utf8_lossy(entry).into_owned());
            }
        }
        Ok(TaskPage { tasks, next })
    }
}

/// The running tasks and the first `limit` stored ones, and where the stored ones go on.
async fn known_tasks(
    cluster: &Cluster,
    job: JobId,
    from: TaskIndex,
    limit: usize,
) -> Result<(BTreeMap<TaskIndex, TaskView>, Option<TaskIndex>), Failure> {
    // In this order, a task that ends meanwhile is seen at least once.
    let running = ask(&cluster.directory, |reply| ToDirectory::Running(job..=job, reply)).await?;
    let stored = cluster
        .storage
        .scan(keys::of_job(keys::TASKS, job), keys::task(job, from), limit + 1)
        .await?;
    let mut known: BTreeMap<_, _> = running
        .into_iter()
        .map(|(_, task)| task)
        .filter(|it| it.index >= from)
        .map(|it| (it.index, it))
        .collect();
    let mut next = None;
    for (count, (_, value)) in stored.into_iter().enumerate() {
        let TaskRecord { view, .. } = decode(value)?;
        if count == limit {
            next = Some(view.index);
        } else if known.get(&view.index).is_none_or(|running| running.attempt <= view.attempt) {
            known.insert(view.index, view);
        }
    }
    Ok((known, next))
}

impl Serve for ReadLog {
    async fn serve(self, cluster: &Cluster, caller: &Caller) -> Result<Bytes, Failure> {
        let ReadLog { log, node, offset } = self;
        if let Some(remote) = find_remote(cluster, caller, (log.job, log.task), &node).await? {
            return remote
                .call(ReadLog { log: remote.log(log), node: remote.node(&node), offset })
                .await;
        }
        match query(cluster, node, Query::ReadLog { log, offset }).await? {
            Answer::Log(bytes) => Ok(bytes),
            _ => Err(confused()),
        }
    }
}

impl Serve for SendInput {
    async fn serve(self, cluster: &Cluster, caller: &Caller) -> Result<Option<usize>, Failure> {
        let SendInput { log, node, data, change } = self;
        if let Some(remote) = find_remote(cluster, caller, (log.job, log.task), &node).await? {
            return remote
                .call(SendInput { log: remote.log(log), node: remote.node(&node), data, change })
                .await;
        }
        let data = data.slice(..data.len().min(1 << 20));
        match query(cluster, node, Query::Input { log, data, change }).await? {
            Answer::Taken(count) => Ok(count),
            _ => Err(confused()),
        }
    }
}

pub(super) async fn query(cluster: &Cluster, node: Name, query: Query) -> Result<Answer, Failure> {
    ask(&cluster.fleet, |reply| ToFleet::Forward(node, ToNode::Query(query, reply))).await?
}

pub(super) fn confused() -> Failure {
    failure!(Unavailable, "the agent answered another question; restart it")
}
