//! What `rota retry` makes of a job's records.

use rota_model::JobId;
use rota_model::ask::Shape;
use rota_model::job::JobSpec;
use rota_model::view::{JobKind, Reason, State};
use rota_protocol::calls::Retry;
use rota_protocol::{Failure, failure};

use crate::job::{Backlog, BacklogReader, Job};
use crate::records::{JobRecord, Progress, TaskRecord, Write};

/// An ended job on its way back to life, with every task that did not succeed.
///
/// Its driver makes it from the stored job, has [`Self::spec_mut`] admitted again, and gives it
/// each of the job's task records in order.
pub struct Revival {
    job: Job,
    /// What the job asked for until now.
    old_shape: Shape,
    /// The `--after` jobs that had not succeeded when it ended.
    pub(super) unmet_parents: Vec<JobId>,
    backlog: BacklogReader,
    writes: Vec<Write>,
}

impl Revival {
    pub fn new(ended: Job, retry: &Retry) -> Result<Self, Failure> {
        let Job { id, mut record, progress: old } = ended;
        if record.kind != JobKind::Batch {
            return Err(failure!(
                Refused,
                "job {id} is a framework's session; start the framework again"
            ));
        }
        let old_shape = record.spec.shape.clone();
        let shape = &mut record.spec.shape;
        if let Some(memory_mib) = retry.memory_mib {
            shape.resources.amount.memory_mib = memory_mib;
        }
        shape.time_limit = retry.time_limit.or(shape.time_limit);
        shape.validate()?;

        // The first release did not store which parent had failed, so each is in doubt.
        let mut unmet_parents = old.unmet_parents;
        if unmet_parents.is_empty() && old.reason == Some(Reason::DependencyFailed) {
            unmet_parents.clone_from(&record.spec.after);
        }
        let progress = Progress {
            // A gang runs again whole.
            succeeded: if record.tasks_are_ranks() { 0 } else { old.succeeded },
            mark: old.mark,
            started_at: old.started_at,
            ..Progress::default()
        };
        let backlog = BacklogReader::new(&record, &progress);
        let job = Job { id, record, progress };
        Ok(Self { job, old_shape, unmet_parents, backlog, writes: Vec::new() })
    }

    pub fn record(&self) -> &JobRecord {
        &self.job.record
    }

    pub fn spec_mut(&mut self) -> &mut JobSpec {
        &mut self.job.record.spec
    }

    pub fn add_task(&mut self, mut task: TaskRecord) {
        let mut has_changed = false;
        // A record of the first release does not say what its attempt was granted. It was what the
        // job asked for, and that is about to change.
        let lacks_its_size = task.status.started_at.is_some() && task.status.memory_mib.is_none();
        if lacks_its_size && self.old_shape != self.job.record.spec.shape {
            let job_memory_mib = self.old_shape.resources.amount.memory_mib;
            task.status.memory_mib = Some(task.raised_memory_mib.unwrap_or(job_memory_mib));
            task.status.time_limit_s = self.old_shape.time_limit.map(|limit| limit.as_secs_f64());
            has_changed = true;
        }
        if task.status.state != State::Succeeded || self.job.record.tasks_are_ranks() {
            task.status.state = State::Pending;
            task.retries_used = 0;
            task.raised_memory_mib = None;
            task.cancelling = false;
            has_changed = true;
        }
        if has_changed {
            self.writes.push(Write::Task(self.job.id, task.clone()));
        }
        self.backlog.add(&self.job.record, task);
    }

    /// Whether the job has ever got past its parents.
    pub(super) fn has_started(&self) -> bool {
        self.job.progress.mark > 0
    }

    /// The job as it will be, its backlog, and the writes that make it so.
    pub(super) fn finish(self) -> (Job, Backlog, Vec<Write>) {
        let Self { job, backlog, mut writes, .. } = self;
        writes.push(Write::Job(job.id, Box::new(job.record.clone())));
        writes.push(Write::Progress(job.id, job.progress.clone()));
        let backlog = Backlog { is_idle: true, ..backlog.finish() };
        (job, backlog, writes)
    }
}
