//! How the results of tasks add up to the result of their job.

use rota_model::view::{Reason, State};
use rota_model::{Epoch, JobId, Timestamp};
use serde::{Deserialize, Serialize};

use super::job::JobRecord;
use super::past::Past;
use super::task::TaskStatus;

/// How far a job has come. It is committed together with the task records that it counts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    /// How the job ended. Until then it is `Pending`, also while tasks run.
    pub state: State,
    /// The reason, message and exit code of its first failure.
    pub reason: Option<Reason>,
    pub message: Option<String>,
    pub exit_code: Option<i32>,
    pub succeeded: u64,
    pub failed: u64,
    pub cancelled: u64,
    /// Why it may miss its deadline.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub at_risk: Option<String>,
    pub held: bool,
    /// It starts nothing more, and ends once nothing of it runs.
    pub cancelling: bool,
    pub started_at: Option<Timestamp>,
    pub finished_at: Option<Timestamp>,
    /// Every task before this position has ended for good.
    #[serde(rename = "settled_below")]
    pub ended_below: u32,
    /// No task from this position on has been launched.
    pub mark: u32,
    /// No launch that is unaccounted for is from an earlier epoch than this.
    pub epoch: Epoch,
    /// The parents that have let it down, or that it still waited for when it ended. They may
    /// expire before it does.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unmet_parents: Vec<JobId>,
    /// Unset until a task fails or runs again, or its owner changes it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub past: Option<Box<Past>>,
}

impl Progress {
    /// Counts a task that has come to its state.
    pub fn count(&mut self, task: &TaskStatus) {
        match task.state {
            State::Succeeded => self.succeeded += 1,
            State::Failed => {
                self.failed += 1;
                self.past_mut().count_failure(task);
            }
            State::Cancelled => self.cancelled += 1,
            State::Pending | State::Running => {}
        }
    }

    pub fn past_mut(&mut self) -> &mut Past {
        self.past.get_or_insert_default()
    }

    pub fn ended_tasks(&self) -> u64 {
        self.succeeded + self.failed + self.cancelled
    }

    /// Gives up the whole job, for a cause that is not one task's.
    pub fn fail(&mut self, reason: Reason, message: String) {
        self.reason = Some(reason);
        self.message = Some(message);
        self.cancelling = true;
    }

    pub(crate) fn note_unmet_parent(&mut self, parent: JobId) {
        if let Err(place) = self.unmet_parents.binary_search(&parent) {
            self.unmet_parents.insert(place, parent);
        }
    }

    pub fn has_reached_max_fails(&self, job: &JobRecord) -> bool {
        let left_alone = self.past.as_ref().map_or(0, |past| past.failures_left_alone);
        job.spec.max_fails.is_some_and(|most| self.failed >= left_alone + u64::from(most))
    }

    /// Ends the job. The tasks that have not ended count as cancelled.
    pub(crate) fn end(&mut self, job: &JobRecord, now: Timestamp) {
        let total = u64::from(job.tasks.count());
        self.cancelled += total.strict_sub(self.ended_tasks());
        self.finished_at = Some(now);

        let reached_max_fails = self.has_reached_max_fails(job);
        let cancelled_after_a_failure = self.cancelling && self.failed > 0 && !reached_max_fails;
        let ended_by_its_owner = cancelled_after_a_failure || self.reason.is_none();
        if self.succeeded == total {
            self.state = State::Succeeded;
            self.exit_code = Some(0);
        } else if ended_by_its_owner && self.cancelled > 0 {
            self.state = State::Cancelled;
            self.reason = None;
            self.message = None;
            self.exit_code = None;
        } else {
            self.state = State::Failed;
            if reached_max_fails && self.cancelled > 0 {
                let cause = "--max-fails was reached, so the rest were cancelled";
                self.message = Some(match &self.message {
                    Some(first_failure) => format!("{cause}; {first_failure}"),
                    None => cause.to_owned(),
                });
            }
        }
    }
}
