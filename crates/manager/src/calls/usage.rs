//! Usage is summed when it is asked for, in one scan of the tasks' records.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rota_lifecycle::records::TaskRecord;
use rota_model::view::JobView;
use rota_model::{JobId, Name, Timestamp};
use rota_protocol::Failure;
use rota_protocol::calls::{ListJobs, Usage, UsageRow};
use rota_protocol::handshake::Caller;

use crate::manager::{CallKind, Serve, Services};
use crate::messages::ToDirectory;
use crate::request::request;
use crate::store::keys;

impl Serve for Usage {
    const KIND: CallKind = CallKind::Listing;

    async fn serve(self, services: &Services, _: &Caller) -> Result<Vec<UsageRow>, Failure> {
        let everything = ListJobs { limit: usize::MAX, ..ListJobs::default() };
        let mut jobs = BTreeMap::new();
        for job in
            request(&services.directory, |reply| ToDirectory::Jobs(everything, reply)).await?
        {
            let began_in_time = job.started_at.is_some_and(|start| start < self.to);
            if began_in_time && job.finished_at.is_none_or(|end| end > self.from) {
                jobs.insert(job.id, job);
            }
        }
        let Some(&first) = jobs.keys().next() else { return Ok(Vec::new()) };
        let now = services.settings.clock.wall();
        let mut sums = Sums { period: self, now, jobs, rows: BTreeMap::new() };

        let from_first = first..=JobId(u64::MAX);
        let running =
            request(&services.directory, |reply| ToDirectory::RunningTasks(from_first, reply));
        for (job, task) in running.await? {
            sums.add(job, &TaskRecord { status: task.into(), ..TaskRecord::default() });
        }
        let add_ended = |key: &[u8], task: TaskRecord| {
            if task.status.finished_at.is_some() {
                sums.add(JobId(keys::id_in(key)), &task);
            }
        };
        services.storage.each(keys::TASKS, &keys::of_job(keys::TASKS, first), add_ended).await?;
        Ok(sums.rows.into_values().collect())
    }
}

struct Sums {
    period: Usage,
    now: Timestamp,
    /// Those that ran within the period.
    jobs: BTreeMap<JobId, Arc<JobView>>,
    /// By user and pool.
    rows: BTreeMap<(Name, Name), UsageRow>,
}

impl Sums {
    /// A task's earlier attempts count as if they had run just before its latest.
    fn add(&mut self, job: JobId, task: &TaskRecord) {
        let (Some(job), Some(latest_start)) = (self.jobs.get(&job), task.status.started_at) else {
            return;
        };
        let row = self.rows.entry((job.user.clone(), job.pool.clone())).or_insert_with(|| {
            UsageRow { user: job.user.clone(), pool: job.pool.clone(), ..UsageRow::default() }
        });
        let start =
            latest_start.before(Duration::try_from_secs_f64(task.earlier_s).unwrap_or_default());
        let end = task.status.finished_at.unwrap_or(self.now);
        if start >= self.period.to || end < self.period.from {
            return;
        }
        let seconds = end.min(self.period.to).since(start.max(self.period.from)).as_secs_f64();
        let part_within = if end > start { seconds / end.since(start).as_secs_f64() } else { 1.0 };

        // `--retry-mem` and `rota retry --mem` give attempts another size than their job's.
        let memory_mib = task.status.memory_mib.unwrap_or(job.request.memory_mib) as f64;
        let earlier_mib_s = task.earlier_memory_mib_s.unwrap_or(memory_mib * task.earlier_s);
        let latest_mib_s = memory_mib * end.since(latest_start).as_secs_f64();

        row.tasks += 1;
        row.cpu_requested_s += job.request.cpus.0 as f64 / 1000.0 * seconds;
        row.cpu_used_s += (task.status.cpu_s.unwrap_or(0.0) + task.earlier_cpu_s) * part_within;
        row.memory_requested_mib_s += (earlier_mib_s + latest_mib_s) * part_within;
        row.memory_used_mib_s += task.status.max_rss_mib.unwrap_or(0) as f64 * seconds;
        row.gpu_requested_s += job.request.gpus.0 as f64 / 1000.0 * seconds;
    }
}
