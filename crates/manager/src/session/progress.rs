//! How tasks' results add up to a job's, wherever the tasks run.

use rota_model::view::{Reason, State};
use rota_model::{JobId, Timestamp};

use crate::records::{JobRecord, Progress};

impl Progress {
    pub(super) fn count(&mut self, task: State) {
        match task {
            State::Succeeded => self.succeeded += 1,
            State::Failed => self.failed += 1,
            State::Cancelled => self.cancelled += 1,
            State::Pending | State::Running => {}
        }
    }

    /// The job shows the reason, the exit code and the message of its first failure.
    pub(super) fn note_failure(
        &mut self,
        job: &JobRecord,
        position: u32,
        cause: (Option<Reason>, Option<i32>),
        message: Option<&str>,
    ) {
        if self.reason.is_none() {
            let index =
                job.tasks.index_at(position).filter(|_| job.is_array && job.spec.gang.is_none());
            let prefix = index.map(|index| format!("task {index}: ")).unwrap_or_default();
            ((self.reason, self.exit_code), self.message) = (cause, message.map(|it| prefix + it));
        }
    }

    /// For a cause that is no task's own.
    pub(super) fn fail(&mut self, reason: Reason, message: String) {
        (self.reason, self.message, self.cancelling) = (Some(reason), Some(message), true);
    }

    pub(super) fn fail_for_parent(&mut self, parent: JobId) {
        self.fail(
            Reason::DependencyFailed,
            format!("job {parent}, which it waited for, did not succeed"),
        );
    }

    pub(super) fn is_broken(&self, job: &JobRecord) -> bool {
        job.spec.max_fails.is_some_and(|most| self.failed >= most.into())
    }

    /// Ends a job that runs nothing, unless it has more to run. Says whether it did.
    pub(super) fn conclude(&mut self, job: &JobRecord, now: Timestamp) -> bool {
        let total = u64::from(job.tasks.count());
        let left = total - self.succeeded - self.failed - self.cancelled;
        if left > 0 && !self.cancelling {
            return false;
        }
        self.cancelled += left;
        let by_its_owner =
            self.cancelling && self.failed > 0 && !self.is_broken(job) || self.reason.is_none();
        if self.succeeded == total {
            (self.state, self.exit_code) = (State::Succeeded, Some(0));
        } else if by_its_owner && self.cancelled > 0 {
            (self.state, self.reason, self.message, self.exit_code) =
                (State::Cancelled, None, None, None);
        } else {
            self.state = State::Failed;
            if self.is_broken(job) && self.cancelled > 0 {
                let first = self.message.take().map(|it| format!("; {it}")).unwrap_or_default();
                self.message =
                    Some(format!("--max-fails was reached, so the rest were cancelled{first}"));
            }
        }
        self.finished_at = Some(now);
        true
    }
}
