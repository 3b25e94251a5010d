//! Usage is summed when it is asked for, in one scan of the tasks' records.

use std::collections::BTreeMap;

use rota_model::view::JobView;
use rota_model::{JobId, Timestamp};
use rota_protocol::Failure;
use rota_protocol::calls::{ListJobs, Usage, UsageRow};
use rota_protocol::handshake::Caller;

use super::Serve;
use crate::Cluster;
use crate::cluster::ask;
use crate::directory::ToDirectory;
use crate::records::{TaskRecord, keys};

impl Serve for Usage {
    async fn serve(self, cluster: &Cluster, _: &Caller) -> Result<Vec<UsageRow>, Failure> {
        let (now, everything) =
            (cluster.clock.wall(), ListJobs { limit: usize::MAX, ..ListJobs::default() });
        let jobs = ask(&cluster.directory, |reply| ToDirectory::List(everything, reply)).await?;
        let overlapping = jobs.into_iter().filter(|job| {
            job.started_at.is_some_and(|start| start < self.to)
                && job.finished_at.is_none_or(|end| end > self.from)
        });
        let jobs: BTreeMap<_, _> = overlapping.map(|job| (job.id, job)).collect();
        let Some(&first) = jobs.keys().next() else { return Ok(Vec::new()) };

        let mut rows = BTreeMap::new();
        let mut count = |job: JobId, task: TaskRecord| {
            if let Some(job) = jobs.get(&job) {
                let (user, pool) = (job.user.clone(), job.pool.clone());
                let row = rows.entry((user.clone(), pool.clone())).or_insert(UsageRow {
                    user,
                    pool,
                    ..UsageRow::default()
                });
                add(row, &self, now, job, &task);
            }
        };
        let running =
            ask(&cluster.directory, |reply| ToDirectory::Running(first..=JobId(u64::MAX), reply))
                .await?;
        running
            .into_iter()
            .for_each(|(job, view)| count(job, TaskRecord { view, ..TaskRecord::default() }));
        let ended = |key: &[u8], task: TaskRecord| {
            if task.view.finished_at.is_some() {
                count(JobId(keys::id_in(key)), task);
            }
        };
        cluster.storage.each(keys::TASKS, &keys::of_job(keys::TASKS, first), ended).await?;
        Ok(rows.into_values().collect())
    }
}

/// A task's earlier attempts count as if they had run just before its latest.
fn add(row: &mut UsageRow, period: &Usage, now: Timestamp, job: &JobView, task: &TaskRecord) {
    let Some(start) = task.view.started_at else { return };
    let (start, end) =
        (start.0 - (task.earlier_s * 1000.0) as i64, task.view.finished_at.unwrap_or(now).0);
    if start >= period.to.0 || end < period.from.0 {
        return;
    }
    let within_ms = (end.min(period.to.0) - start.max(period.from.0)).max(0) as f64;
    let part = if end > start { within_ms / (end - start) as f64 } else { 1.0 };
    let (seconds, asked) = (within_ms / 1000.0, job.request.amount());
    row.tasks += 1;
    row.cpu_requested_s += asked.cpu_milli as f64 / 1000.0 * seconds;
    row.cpu_used_s += (task.view.cpu_s.unwrap_or(0.0) + task.earlier_cpu_s) * part;
    row.memory_requested_mib_s += asked.memory_mib as f64 * seconds;
    row.memory_used_mib_s += task.view.max_rss_mib.unwrap_or(0) as f64 * seconds;
    row.gpu_requested_s += asked.gpu_milli as f64 / 1000.0 * seconds;
}
