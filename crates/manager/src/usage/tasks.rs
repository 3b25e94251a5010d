//! The use of the jobs that are still kept, from their tasks' records.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use actix::Recipient;
use rota_lifecycle::records::{JobRecord, Progress, TaskRecord};
use rota_model::usage::{Stretch, Sums};
use rota_model::{Amount, JobId, Name, Timestamp};
use rota_protocol::Failure;

use super::tally::Tally;
use crate::messages::ToDirectory;
use crate::request::request;
use crate::store::{Storage, keys};

/// A node's clock is believed only this far from the manager's.
const CLOCK_ERROR: Duration = Duration::from_secs(24 * 60 * 60);

/// What of a job bears on the use of its tasks.
pub(super) struct Charge {
    pub(super) user: Name,
    pub(super) pool: Name,
    submitted_at: Timestamp,
    /// Of each grant.
    amount: Amount,
    /// How many each task holds. The leader of a gang holds those of all its members.
    grants: u64,
}

impl Charge {
    pub(super) fn of(job: JobRecord) -> Self {
        let gang = job.spec.gang.filter(|_| job.spec.leader_only);
        Self {
            user: job.user,
            pool: job.spec.pool.unwrap_or_default(),
            submitted_at: job.submitted_at,
            amount: job.spec.shape.resources.amount,
            grants: gang.map_or(1, |gang| gang.size.into()),
        }
    }

    /// A task's earlier attempts count as if they had run just before its latest.
    pub(super) fn stretch_of(&self, task: &TaskRecord, now: Timestamp) -> Option<Stretch> {
        let latest_start = task.status.started_at?;
        let end = task.status.finished_at.unwrap_or(now);
        let start =
            latest_start.before(Duration::try_from_secs_f64(task.earlier_s).unwrap_or_default());
        let seconds = end.since(start).as_secs_f64();

        // `--retry-mem` and `rota retry --mem` give attempts another size than their job's.
        let memory_mib = task.status.memory_mib.unwrap_or(self.amount.memory_mib) as f64;
        let earlier_mib_s = task.earlier_memory_mib_s.unwrap_or(memory_mib * task.earlier_s);
        let latest_mib_s = memory_mib * end.since(latest_start).as_secs_f64();
        let sums = Sums {
            cpu_used: task.status.cpu_s.unwrap_or(0.0) + task.earlier_cpu_s,
            memory: (earlier_mib_s + latest_mib_s) * self.grants as f64,
            memory_used: task.status.max_rss_mib.unwrap_or(0) as f64 * seconds,
            ..Sums::of_holding(self.amount.times(self.grants), seconds)
        };
        let believed = |time: Timestamp| {
            time.max(self.submitted_at.before(CLOCK_ERROR)).min(now + CLOCK_ERROR)
        };
        Some(Stretch {
            start: believed(start),
            end: believed(end.max(start)),
            began: 1,
            carried: 0,
            sums,
        })
    }
}

/// Adds the tasks of all stored jobs to a tally, but for the jobs that the archive has already.
pub(super) async fn add_to(
    tally: &mut Tally,
    storage: &Storage,
    directory: &Recipient<ToDirectory>,
    archived: &HashSet<JobId>,
    now: Timestamp,
) -> Result<(), Failure> {
    let charges = charges_within(tally, storage, archived).await?;
    let Some(&first) = charges.keys().next() else { return Ok(()) };
    let mut add = |job: JobId, task: &TaskRecord| {
        if let Some(charge) = charges.get(&job)
            && let Some(stretch) = charge.stretch_of(task, now)
        {
            tally.add(&charge.user, &charge.pool, &stretch);
        }
    };

    // In this order, a task that ends meanwhile is seen at least once, and its record then wins.
    let from_first = first..=JobId(u64::MAX);
    let running = request(directory, |reply| ToDirectory::RunningTasks(from_first, reply)).await?;
    let mut running: BTreeMap<_, _> =
        running.into_iter().map(|(job, task)| ((job, task.index), task)).collect();
    let add_ended = |key: &[u8], task: TaskRecord| {
        let job = JobId(keys::id_in(key));
        if task.status.finished_at.is_none() {
            return;
        }
        let place = (job, task.status.index);
        if running.get(&place).is_some_and(|seen| seen.attempt <= task.status.attempt) {
            running.remove(&place);
        }
        add(job, &task);
    };
    storage.each(keys::TASKS, &keys::of_job(keys::TASKS, first), add_ended).await?;
    for ((job, _), task) in running {
        add(job, &TaskRecord { status: task.into(), ..TaskRecord::default() });
    }
    Ok(())
}

/// The jobs that may have run within the tally's periods. They are read from the store, since one
/// that expires leaves the listings before it reaches the archive.
async fn charges_within(
    tally: &Tally,
    storage: &Storage,
    archived: &HashSet<JobId>,
) -> Result<BTreeMap<JobId, Charge>, Failure> {
    let period = tally.whole_period();
    let mut wanted = Vec::new();
    let choose = |key: &[u8], progress: Progress| {
        let job = JobId(keys::id_in(key));
        let has_run = progress.mark > 0 || progress.started_at.is_some();
        let is_in_time = progress.finished_at.is_none_or(|end| end >= period.start);
        if has_run && is_in_time && !archived.contains(&job) {
            wanted.push(job);
        }
    };
    storage.each(keys::PROGRESS, &[], choose).await?;

    let mut charges = BTreeMap::new();
    let Some(&first) = wanted.first() else { return Ok(charges) };
    let keep = |key: &[u8], record: JobRecord| {
        let job = JobId(keys::id_in(key));
        if wanted.binary_search(&job).is_ok() {
            charges.insert(job, Charge::of(record));
        }
    };
    storage.each(keys::JOBS, &keys::of_job(keys::JOBS, first), keep).await?;
    Ok(charges)
}
