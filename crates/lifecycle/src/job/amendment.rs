//! `rota update`: the rules that hold wherever a job's tasks run.

use rota_model::job::{JobChange, JobSpec};
use rota_model::report::HistoryEvent;
use rota_model::units::Span;
use rota_model::view::JobKind;
use rota_model::{Name, TaskIndex, Timestamp};
use rota_protocol::handshake::Caller;
use rota_protocol::{Failure, failure};

use super::summary::Job;
use crate::records::{JobRecord, Write};

/// A change to a job, on its way to that job's session.
///
/// Its maker reads the stored job, and has [`Self::spec_to_admit`] admitted. The session then
/// decides about the tasks that run, with [`Job::check_amendment`] first.
#[derive(Debug)]
pub struct Amendment {
    /// The job as it was stored, with the lists of parents that its session does not keep.
    stored: JobSpec,
    amended: JobSpec,
    pub by: Name,
    pub by_admin: bool,
    pub dry_run: bool,
}

impl Amendment {
    pub fn new(
        stored: JobRecord,
        change: &JobChange,
        caller: &Caller,
        dry_run: bool,
    ) -> Result<Self, Failure> {
        if stored.kind != JobKind::Batch {
            return Err(failure!(Refused, "a framework's session cannot be changed from outside"));
        }
        change.validate()?;
        let mut amended = stored.spec.clone();
        change.apply_to(&mut amended);
        amended.validate()?;
        Ok(Self {
            stored: stored.spec,
            amended,
            by: caller.user.clone(),
            by_admin: caller.is_admin(),
            dry_run,
        })
    }

    /// The job as it will be, if that must be admitted. Admission may add its new pool's defaults.
    pub fn spec_to_admit(&mut self) -> Option<&mut JobSpec> {
        self.change().needs_admission().then_some(&mut self.amended)
    }

    /// What differs from the job as it was.
    pub fn change(&self) -> JobChange {
        JobChange::between(&self.stored, &self.amended)
    }
}

impl Job {
    /// Refuses an amendment that this job cannot take. `oldest_running` is the task that has run the
    /// longest, with its start.
    pub fn check_amendment(
        &self,
        amendment: &Amendment,
        oldest_running: Option<(TaskIndex, Timestamp)>,
        now: Timestamp,
    ) -> Result<(), Failure> {
        let id = self.id;
        let spec = &self.record.spec;
        let change = amendment.change();
        // What was admitted is the stored job with this change, and no other mixture.
        if JobChange::all_of(spec) != JobChange::all_of(&amendment.stored) {
            return Err(failure!(Unavailable, "job {id} is being changed already; try again"));
        }
        if self.progress.cancelling {
            return Err(failure!(Refused, "job {id} is being cancelled"));
        }
        let moves_its_work =
            change.needs_admission() || change.max_running.is_some() || change.begin.is_some();
        if spec.deadline.is_some() && moves_its_work {
            return Err(failure!(
                Refused,
                "the deadline of job {id} was promised for the job as it is, so only its name and \
                 priority can change; cancel it, and submit it again"
            ));
        }

        let Some((task, started_at)) = oldest_running else { return Ok(()) };
        if change.pool.is_some() {
            return Err(failure!(
                Refused,
                "job {id} is running, so it cannot change its pool; hold it, and then requeue its \
                 tasks or let them end"
            ));
        }
        let is_for_later_tasks = change.resizes() || change.begin.is_some();
        let is_an_array = self.record.is_array && !self.record.tasks_are_ranks();
        if is_for_later_tasks && !is_an_array {
            return Err(failure!(
                Refused,
                "job {id} is running, so its size and its start cannot change; hold and requeue it first"
            ));
        }
        let elapsed = now.since(started_at);
        if change.time_limit.is_some_and(|limit| limit <= elapsed) {
            return Err(failure!(
                Refused,
                "task {id}.{task} has run for {} already, so that limit would end it now; give a \
                 longer one, or use `rota cancel`",
                Span::secs(elapsed.as_secs())
            ));
        }
        Ok(())
    }

    /// Takes on an amendment that was checked, and gives the write that stores it.
    pub fn amend(&mut self, amendment: Amendment, now: Timestamp) -> Write {
        let change = amendment.change();
        let message = change.describe(&self.record.spec);
        self.progress.past_mut().note(now, HistoryEvent::Changed, Some(amendment.by), message);
        change.apply_to(&mut self.record.spec);
        self.rewrite(amendment.stored)
    }

    /// The write that stores its record as that is now. `stored` is its spec from the store, which
    /// may lack later changes.
    pub(super) fn rewrite(&self, mut stored: JobSpec) -> Write {
        JobChange::all_of(&self.record.spec).apply_to(&mut stored);
        Write::Job(self.id, Box::new(JobRecord { spec: stored, ..self.record.clone() }))
    }

    /// Notes that its owner has requeued one task, or all that run.
    pub fn note_requeue(&mut self, task: Option<TaskIndex>, now: Timestamp) {
        let message = task.map(|index| format!("task {index}")).unwrap_or_default();
        self.progress.past_mut().note(now, HistoryEvent::Requeued, None, message);
    }

    pub fn set_held(&mut self, is_held: bool, now: Timestamp) {
        if self.progress.held != is_held {
            self.progress.held = is_held;
            let event = if is_held { HistoryEvent::Held } else { HistoryEvent::Released };
            self.progress.past_mut().note(now, event, None, String::new());
        }
    }
}
