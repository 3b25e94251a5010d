//! What `rota retry` makes of a job's records.

use std::collections::BTreeSet;

use rota_model::ask::Shape;
use rota_model::job::{JobChange, JobSpec};
use rota_model::report::{HistoryEvent, name_tasks};
use rota_model::view::{JobKind, Reason, State};
use rota_model::{JobId, Name, TaskIndex, Timestamp, limits};
use rota_protocol::calls::RetryTasks;
use rota_protocol::{Failure, failure};

use crate::job::{Backlog, BacklogReader, Job};
use crate::records::{JobRecord, Past, Progress, TaskRecord, TaskStatus, Write};

/// How many of the tasks that a retry names are put in the history, and are checked for a typo.
const TASKS_NAMED: usize = 10;
const TASKS_CHECKED: usize = 100_000;

/// A retry, and who has asked for it.
pub struct Retry {
    pub call: RetryTasks,
    pub by: Name,
    /// The refusal to give if the job would be revived, since its owner has too many jobs waiting.
    /// A job that is live or being retried has its place already, and gets the answer for that.
    pub no_room: Option<Failure>,
}

/// An ended job that is being prepared to run again, with the tasks that a retry picks. The others
/// stay as they ended, and count towards the job's result again.
///
/// Its driver makes it from the stored job, has [`Self::spec_mut`] admitted again, and gives it
/// each of the job's task records in order.
pub struct Revival {
    job: Job,
    retry: Retry,
    now: Timestamp,
    /// What the job asked for until now.
    old_shape: Shape,
    /// Of a selective retry: the position after that of the last record, and how many tasks before
    /// that have no record.
    unread: u32,
    unrecorded: u64,
    /// The `--after` jobs that had not succeeded when it ended.
    pub(super) unmet_parents: Vec<JobId>,
    backlog: BacklogReader,
    writes: Vec<Write>,
}

impl Revival {
    pub fn new(ended: Job, retry: Retry, now: Timestamp) -> Result<Self, Failure> {
        let Job { id, mut record, progress: old } = ended;
        if record.kind != JobKind::Batch {
            return Err(failure!(
                Refused,
                "job {id} is a framework's session; start the framework again"
            ));
        }
        if retry.call.is_selective() {
            check_selection(id, &record, &retry.call)?;
        }
        let old_shape = record.spec.shape.clone();
        let shape = &mut record.spec.shape;
        if let Some(memory_mib) = retry.call.memory_mib {
            shape.resources.amount.memory_mib = memory_mib;
        }
        shape.time_limit = retry.call.time_limit.or(shape.time_limit);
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
            past: old.past.map(|past| Box::new(Past { history: past.history, ..Past::default() })),
            ..Progress::default()
        };
        let backlog = BacklogReader::new(&record, &progress);
        let job = Job { id, record, progress };
        Ok(Self {
            job,
            retry,
            now,
            unread: 0,
            unrecorded: 0,
            old_shape,
            unmet_parents,
            backlog,
            writes: Vec::new(),
        })
    }

    pub fn record(&self) -> &JobRecord {
        &self.job.record
    }

    pub fn spec_mut(&mut self) -> &mut JobSpec {
        &mut self.job.record.spec
    }

    pub fn add_task(&mut self, mut task: TaskRecord) {
        let Some(position) = self.job.record.tasks.position_of(task.status.index) else { return };
        self.cancel_unrecorded_below(position);
        self.unread = position + 1;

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
        if self.picks(&task.status) {
            task.status.state = State::Pending;
            task.retries_used = 0;
            task.raised_memory_mib = None;
            task.cancelling = false;
            has_changed = true;
        } else if task.status.state != State::Succeeded {
            has_changed |= self.leave_alone(position, &mut task.status);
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
    pub(super) fn finish(mut self) -> Result<(Job, Backlog, Vec<Write>), Failure> {
        let id = self.job.id;
        let total = self.job.record.tasks.count();
        self.cancel_unrecorded_below(total);
        if self.unrecorded > limits::UNSTARTED_AT_RETRY {
            return Err(failure!(
                Refused,
                "job {id} has {} tasks that never started, and only {} can be left out; retry the \
                 whole job",
                self.unrecorded,
                limits::UNSTARTED_AT_RETRY
            ));
        }
        let picked = u64::from(total) - self.job.progress.ended_tasks();
        if picked == 0 {
            return Err(failure!(
                Refused,
                "job {id} has no such task that ran and did not succeed; see `rota job {id}`"
            ));
        }
        self.note_in_history(picked);

        let Self { job, backlog, mut writes, .. } = self;
        writes.push(Write::Job(job.id, Box::new(job.record.clone())));
        writes.push(Write::Progress(job.id, job.progress.clone()));
        let backlog = Backlog { is_idle: true, ..backlog.finish() };
        Ok((job, backlog, writes))
    }

    fn picks(&self, task: &TaskStatus) -> bool {
        let call = &self.retry.call;
        if task.state == State::Succeeded {
            return self.job.record.tasks_are_ranks();
        }
        if !call.is_selective() {
            return true;
        }
        let has_failed = task.state == State::Failed;
        let has_the_reason = task.reason.is_some_and(|reason| call.reasons.contains(&reason));
        (has_failed || task.attempt > 0)
            && call.tasks.as_ref().is_none_or(|tasks| tasks.position_of(task.index).is_some())
            && (call.reasons.is_empty() || has_failed && has_the_reason)
            && call.exit_code.is_none_or(|code| has_failed && task.exit_code == Some(code))
    }

    /// Counts a task that stays failed or cancelled. Says whether its record has changed.
    fn leave_alone(&mut self, position: u32, task: &mut TaskStatus) -> bool {
        // What had not ended when its job did was cancelled, and must now say so itself.
        let was_open = !task.state.is_finished();
        if was_open {
            task.state = State::Cancelled;
            task.reason = None;
        }
        self.job.progress.count(task);
        if task.state == State::Failed {
            self.job.progress.past_mut().failures_left_alone += 1;
            self.job.note_failure(position, task.reason, task.exit_code, task.message.as_deref());
        }
        was_open
    }

    /// A task with no record would start, so a selective retry gives each such task one.
    fn cancel_unrecorded_below(&mut self, end: u32) {
        if !self.retry.call.is_selective() {
            return;
        }
        self.unrecorded += u64::from(end - self.unread);
        if self.unrecorded > limits::UNSTARTED_AT_RETRY {
            return;
        }
        for position in self.unread..end {
            let mut task = TaskRecord::default();
            task.status.index = self.job.index_at(position);
            self.leave_alone(position, &mut task.status);
            self.writes.push(Write::Task(self.job.id, task.clone()));
            self.backlog.add(&self.job.record, task);
        }
    }

    fn note_in_history(&mut self, picked: u64) {
        let call = &self.retry.call;
        let mut message = match &call.tasks {
            Some(tasks) if u64::from(tasks.count()) == picked => {
                name_tasks(&Vec::from_iter(tasks.iter().take(TASKS_NAMED)), picked)
            }
            _ => format!("{picked} task(s)"),
        };
        let reasons =
            call.reasons.iter().collect::<BTreeSet<_>>().into_iter().map(Reason::to_string);
        let code = call.exit_code.map(|code| format!("exit code {code}"));
        let causes: Vec<String> = reasons.chain(code).collect();
        if !causes.is_empty() {
            message += &format!(" that had failed with {}", causes.join(", "));
        }
        let old = JobSpec { shape: self.old_shape.clone(), ..self.job.record.spec.clone() };
        let change = JobChange::between(&old, &self.job.record.spec);
        if !change.is_empty() {
            message += &format!("; {}", change.describe(&old));
        }
        let by = Some(self.retry.by.clone());
        self.job.progress.past_mut().note(self.now, HistoryEvent::Retried, by, message);
    }
}

fn check_selection(id: JobId, record: &JobRecord, call: &RetryTasks) -> Result<(), Failure> {
    if record.tasks_are_ranks() {
        return Err(failure!(
            Refused,
            "job {id} is a gang, and runs again whole; use `rota retry {id}`"
        ));
    }
    let has = |&index: &TaskIndex| record.tasks.position_of(index).is_some();
    let mut named = call.tasks.iter().flat_map(|tasks| tasks.iter()).take(TASKS_CHECKED);
    match named.find(|index| !has(index)) {
        Some(index) => Err(failure!(NotFound, "job {id} has no task {index}")),
        None => Ok(()),
    }
}
