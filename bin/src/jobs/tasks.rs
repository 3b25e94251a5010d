//! Looking up a job's tasks.

use rota_client::Client;
use rota_model::view::{State, TaskView};
use rota_model::{JobId, TaskIndex};
use rota_protocol::Failure;
use rota_protocol::calls::ListTasks;
use rota_submit::Target;

/// A job's tasks in the order of their indexes, fetched a page at a time.
pub(crate) struct TaskPages {
    job: JobId,
    only: Option<TaskIndex>,
    states: Vec<State>,
    is_measured: bool,
    /// Where the next page starts, if there is one.
    next: Option<TaskIndex>,
}

impl TaskPages {
    /// All the tasks, or `only` one, that are in these `states`. With no states, any will do.
    pub(crate) fn new(job: JobId, only: Option<TaskIndex>, states: &[State]) -> Self {
        Self {
            job,
            only,
            states: states.to_vec(),
            is_measured: false,
            next: Some(only.unwrap_or(0)),
        }
    }

    /// The same, with what the tasks that run use now.
    pub(crate) fn measured(self) -> Self {
        Self { is_measured: true, ..self }
    }

    pub(crate) fn has_more(&self) -> bool {
        self.next.is_some()
    }

    /// The next page, which may be empty even when more follow.
    pub(crate) async fn fetch(&mut self, client: &mut Client) -> Result<Vec<TaskView>, Failure> {
        let Some(from) = self.next else { return Ok(Vec::new()) };
        let limit = if self.only.is_some() { 1 } else { usize::MAX };
        let states = self.states.clone();
        let mut page = client
            .call(ListTasks { job: self.job, from, limit, states, measured: self.is_measured })
            .await?;
        if let Some(only) = self.only {
            page.tasks.retain(|task| task.index == only);
            page.next = None;
        }
        self.next = page.next;
        Ok(page.tasks)
    }

    /// Fetches pages until there are `count` tasks or more, or there are no more pages.
    pub(crate) async fn fetch_at_least(
        &mut self,
        client: &mut Client,
        count: usize,
    ) -> Result<Vec<TaskView>, Failure> {
        let mut tasks = Vec::new();
        while self.has_more() && tasks.len() < count {
            tasks.extend(self.fetch(client).await?);
        }
        Ok(tasks)
    }
}

/// The task that the target names, or else the first of its job that runs. It must be running.
pub(super) async fn find_running(
    client: &mut Client,
    target: Target,
) -> Result<(JobId, TaskIndex), Failure> {
    let job = target.job(client).await?;
    let mut pages = TaskPages::new(job, target.task, &[State::Running]);
    match pages.fetch_at_least(client, 1).await?.first() {
        Some(task) => Ok((job, task.index)),
        None => Err(rota_protocol::not_running(job, target.task)),
    }
}
