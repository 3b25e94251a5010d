//! A job as a whole, wherever its tasks run.

use rota_model::job::PIPELINE_TAG;
use rota_model::view::{JobKind, JobView, Reason, State, TaskCounts};
use rota_model::{JobId, Name, TaskIndex, Timestamp};
use rota_protocol::calls::Action;
use rota_protocol::{Failure, failure};
use rota_scheduler::SessionSpec;

use super::backlog::Backlog;
use super::parents::Parents;
use crate::broker::SessionUpdate;
use crate::machine::World;
use crate::records::{JobRecord, Progress};

/// A stored job: what it was submitted as, and how far it has come.
#[derive(Debug)]
pub struct Job {
    pub id: JobId,
    pub record: JobRecord,
    pub progress: Progress,
}

/// A job that has not ended, with all that its session needs to start.
#[derive(Debug)]
pub struct LiveJob {
    pub job: Job,
    pub backlog: Backlog,
    pub parents: Parents,
}

impl Job {
    pub fn has_ended(&self) -> bool {
        self.progress.state.is_finished()
    }

    pub fn index_at(&self, position: u32) -> TaskIndex {
        self.record.tasks.index_at(position).expect("a task's position is within its job")
    }

    /// The position of the task that an action names, if it names one.
    pub fn position_for(
        &self,
        task: Option<TaskIndex>,
        action: Action,
    ) -> Result<Option<u32>, Failure> {
        let Some(index) = task else { return Ok(None) };
        if self.lacks_its_list() {
            return Err(failure!(Refused, "job {} has no tasks until its list is read", self.id));
        }
        let Some(position) = self.record.tasks.position_of(index) else {
            return Err(failure!(NotFound, "job {} has no task {index}", self.id));
        };
        if matches!(action, Action::Hold | Action::Release) && !self.record.is_one_unit() {
            return Err(failure!(
                Invalid,
                "only a whole job can be held or released; leave out the task"
            ));
        }
        Ok(Some(position))
    }

    /// Notes that a task has failed for good. The job shows its first failure as its own.
    pub fn note_failure(
        &mut self,
        position: u32,
        reason: Option<Reason>,
        exit_code: Option<i32>,
        message: Option<&str>,
    ) {
        if self.progress.reason.is_some() {
            return;
        }
        let names_the_task = self.record.is_array && self.record.spec.gang.is_none();
        self.progress.reason = reason;
        self.progress.exit_code = exit_code;
        self.progress.message = match message {
            Some(message) if names_the_task => {
                Some(format!("task {}: {message}", self.index_at(position)))
            }
            _ => message.map(str::to_owned),
        };
    }

    /// Whether the job is over as soon as nothing of it runs.
    pub fn has_nothing_to_start(&self) -> bool {
        let total = u64::from(self.record.tasks.count());
        self.progress.cancelling || self.progress.ended_tasks() == total
    }

    /// Ends a batch job that runs nothing.
    pub fn end(&mut self, parents: &Parents, now: Timestamp) {
        self.progress.end(&self.record, now);
        self.progress.unmet_parents.extend(parents.unmet());
        self.progress.unmet_parents.sort_unstable();
        self.progress.unmet_parents.dedup();
    }

    /// Why the job starts nothing, if its owner or its parents are the cause.
    pub fn blocked_by(&self, parents: &Parents) -> Option<Reason> {
        if self.progress.held {
            Some(Reason::Held)
        } else if !parents.are_met() || self.lacks_its_list() {
            Some(Reason::Dependency)
        } else {
            None
        }
    }

    /// The job as users see it, but for why it waits.
    pub fn view(&self, running_tasks: u64) -> JobView {
        let progress = &self.progress;
        let spec = &self.record.spec;
        let is_batch = self.record.kind == JobKind::Batch;
        let total = if is_batch { u64::from(self.record.tasks.count()) } else { 0 };
        let tasks = TaskCounts {
            pending: total.strict_sub(progress.ended_tasks() + running_tasks),
            running: running_tasks,
            succeeded: progress.succeeded,
            failed: progress.failed,
            cancelled: progress.cancelled,
        };
        let mut view = JobView {
            id: self.id,
            kind: self.record.kind,
            name: spec.name.clone(),
            user: self.record.user.clone(),
            pool: spec.pool.clone().unwrap_or_default(),
            priority: spec.priority,
            state: progress.state,
            cancelling: progress.cancelling && !self.has_ended(),
            submitted_at: self.record.submitted_at,
            started_at: progress.started_at,
            finished_at: progress.finished_at,
            tasks,
            failures: progress
                .past
                .as_ref()
                .map(|past| past.failures_by_reason())
                .unwrap_or_default(),
            pipeline: spec.tags.get(PIPELINE_TAG).map(Name::from),
            array: self.record.is_array.then(|| self.record.tasks.to_string()),
            has_task_ids: spec.has_task_ids,
            request: spec.shape.resources.clone().into(),
            time_limit_s: spec.shape.time_limit.map(|limit| limit.as_secs_f64()),
            deadline: spec.deadline,
            reservation: spec.reservation,
            at_risk: progress.at_risk.clone(),
            is_notification: self.record.is_notification,
            tags: spec.tags.clone(),
            ..JobView::default()
        };
        if self.has_ended() {
            view.reason = progress.reason;
            view.message.clone_from(&progress.message);
            view.exit_code = progress.exit_code;
        } else if running_tasks > 0 || !is_batch {
            view.state = State::Running;
        }
        view
    }

    /// The update that opens its session at the scheduler.
    pub(crate) fn opening(&self, world: &World) -> SessionUpdate {
        SessionUpdate::Open(self.record.kind, Box::new(self.session_spec(world)))
    }

    pub(crate) fn session_spec(&self, world: &World) -> SessionSpec {
        let spec = &self.record.spec;
        SessionSpec {
            job: self.id,
            user: self.record.user.clone(),
            pool: spec.pool.clone().unwrap_or_default(),
            priority: spec.priority,
            since: world.moment_of(self.record.submitted_at).min(world.now),
            deadline: spec.deadline.map(|deadline| world.moment_of(deadline)),
            max_running: spec.max_running,
            no_requeue: spec.no_requeue,
            reservation: spec.reservation,
            group: spec.reservation_group,
            grace: spec.grace,
        }
    }
}
