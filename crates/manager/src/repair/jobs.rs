//! Which jobs can be kept, and making the records of each agree.

use std::collections::BTreeSet;

use rota_lifecycle::job::{BacklogReader, Job};
use rota_lifecycle::records::TaskRecord;
use rota_model::JobId;
use rota_model::view::{JobKind, State};

use super::losses::{Ids, Losses};
use super::records::{Records, ids_among};
use crate::store::{decode, keys};

/// Drops the jobs that have lost a part, and accounts for every id up to `last_job`.
pub(super) fn mend_jobs(
    records: &mut Records,
    lost_keys: &BTreeSet<Vec<u8>>,
    last_job: u64,
    is_router: bool,
    losses: &mut Losses,
) {
    let mut lost = ids_among(lost_keys, &keys::JOB_TABLES);
    // The index has no checksums, so a key in it may be one that never was.
    lost.retain(|id| (1..=last_job).contains(id));
    lost.extend(records.ids(&keys::JOB_TABLES));
    lost.extend(records.ids(&[keys::TASKS]));
    let traced = lost.clone();
    let with_lost_tasks = ids_among(lost_keys, &[keys::TASKS]);

    // A job's id is above those of the jobs that it waits for.
    let mut kept = BTreeSet::new();
    for &id in &traced {
        let Some(mut job) = whole_job(records, lost_keys, JobId(id)) else { continue };
        let is_live_batch = !job.has_ended() && job.record.kind == JobKind::Batch;
        // At a router, it is the members that know the tasks.
        let is_miscounted = is_live_batch && !is_router && !is_count_right(records, &job);
        if is_miscounted && job.record.tasks_are_ranks() {
            continue;
        }
        if is_miscounted {
            recount(records, &mut job);
        }
        if is_miscounted || with_lost_tasks.contains(&id) {
            losses.jobs_with_lost_tasks.push(id);
        }
        // A manager would take a missing parent for one that succeeded and expired.
        let lacks_parent = job.record.spec.parents().any(|parent| !kept.contains(&parent.job.0));
        if is_miscounted || (is_live_batch && lacks_parent) {
            job.progress.held = true;
            records.set(&keys::of_job(keys::PROGRESS, job.id), &job.progress);
            losses.held_jobs.push(id);
        }
        lost.remove(&id);
        kept.insert(id);
    }

    for &id in &lost {
        for table in keys::JOB_TABLES.into_iter().chain([keys::TASKS, keys::STEPS]) {
            records.remove_under(&keys::numbered(table, id));
        }
    }
    losses.saved_jobs = kept.len();
    losses.lost_jobs = lost.into_iter().collect();
    losses.absent_jobs = Ids::gaps(traced, last_job);
}

/// A job, if all that it needs to run is there.
fn whole_job(records: &Records, lost_keys: &BTreeSet<Vec<u8>>, id: JobId) -> Option<Job> {
    let record = records.get(&keys::of_job(keys::JOBS, id))?;
    let progress = records.get(&keys::of_job(keys::PROGRESS, id))?;
    let job = Job { id, record, progress };
    let has_blobs = job
        .record
        .blobs()
        .all(|blob| (0..blob.chunks).all(|number| records.has(&keys::chunk(blob, number))));
    let has_command = records.has(&keys::of_job(keys::COMMANDS, id));
    let has_lost_spread = lost_keys.contains(&keys::of_job(keys::SPREADS, id));
    (has_blobs && has_command && !has_lost_spread).then_some(job)
}

fn tasks(records: &Records, job: JobId) -> Vec<TaskRecord> {
    let prefix = keys::of_job(keys::TASKS, job);
    records.under(&prefix).filter_map(|(_, value)| decode(value.clone()).ok()).collect()
}

/// Whether the tasks that a manager would find left, and those counted as ended, are all of them.
fn is_count_right(records: &Records, job: &Job) -> bool {
    let mut reader = BacklogReader::new(&job.record, &job.progress);
    if let Some(first) = BacklogReader::first_index(&job.record, &job.progress) {
        for task in tasks(records, job.id).into_iter().filter(|task| task.status.index >= first) {
            reader.add(&job.record, task);
        }
    }
    let backlog = reader.finish();
    let left = backlog.unstarted.count() + backlog.open.len() as u64;
    left + job.progress.ended_tasks() == u64::from(job.record.tasks.count())
}

/// Counts a job's tasks from their own records. One whose record is lost has not ended.
fn recount(records: &Records, job: &mut Job) {
    let progress = &mut job.progress;
    progress.succeeded = 0;
    progress.failed = 0;
    progress.cancelled = 0;
    progress.ended_below = 0;
    for task in tasks(records, job.id) {
        let Some(position) = job.record.tasks.position_of(task.status.index) else { continue };
        progress.count(&task.status);
        if task.status.state != State::Cancelled {
            progress.mark = progress.mark.max(position + 1);
        }
    }
}
