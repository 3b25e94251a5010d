//! What a job is told of a parent whose end alone does not say enough.

use rota_model::job::{Need, Parent};
use rota_model::view::{JobView, State, TaskView};
use rota_model::{TaskIndex, Timestamp};

/// How a parent stands. The same news may come more than once.
#[derive(Debug)]
pub struct ParentNews {
    pub parent: Parent,
    /// Of the task, if the parent is one.
    pub state: State,
    /// When it started, or ended without starting. It is unset while any of it waits.
    pub started_at: Option<Timestamp>,
    /// For [`Need::EachTask`]: some of its tasks that have succeeded.
    pub succeeded: Vec<TaskIndex>,
}

impl ParentNews {
    /// The news in one publication of the parent's job: its view, and the tasks that changed.
    pub fn of(parent: Parent, job: &JobView, tasks: &[TaskView]) -> Self {
        let mut news = Self::of_end(parent, job.state);
        let Some(index) = parent.task else {
            if job.tasks.pending == 0 {
                news.started_at = job.started_at.or(job.finished_at).or(Some(job.submitted_at));
            }
            if parent.need == Need::EachTask {
                let succeeded = tasks.iter().filter(|task| task.state == State::Succeeded);
                news.succeeded = succeeded.map(|task| task.index).collect();
            }
            return news;
        };
        let task = tasks.iter().rfind(|task| task.index == index);
        news.started_at = task.and_then(|task| task.started_at);
        news.state = task.map_or(State::Pending, |task| task.state);
        // What had not ended when its job did has no result of its own.
        if job.state.is_finished() && !news.state.is_finished() {
            news.state = State::Cancelled;
        }
        if news.state.is_finished() {
            news.started_at = news.started_at.or(job.finished_at).or(Some(job.submitted_at));
        }
        news
    }

    pub(crate) fn of_end(parent: Parent, state: State) -> Self {
        Self { parent, state, started_at: None, succeeded: Vec::new() }
    }

    /// Whether nothing that the parent does later can matter.
    pub fn is_final(&self) -> bool {
        match self.parent.need {
            Need::Starts(_) => self.started_at.is_some(),
            _ => self.state.is_finished(),
        }
    }
}
