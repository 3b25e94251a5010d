//! A sync makes one part what it should be at its member, and brings back how it stands.
//!
//! It can always be repeated, since the part is submitted under its key.

use rota_model::view::{JobView, Reason, TaskView};
use rota_model::{JobId, Name, TaskIndex};
use rota_protocol::calls::{Action, Control, GetJob, ListTasks, Submit};
use rota_protocol::{Code, Failure, PAGE_ROWS};
use tokio::time::Instant;

use crate::client::MemberClient;

/// One sync of one part.
pub(super) struct PartSync {
    pub(super) user: Name,
    pub(super) target: Target,
    /// The tasks before this one have ended, and need not be listed.
    pub(super) first_open: TaskIndex,
    pub(super) is_held: bool,
    pub(super) is_cancelled: bool,
    pub(super) not_before: Instant,
}

/// The member's job that a sync is about.
pub(super) enum Target {
    Known(JobId),
    /// The member may not have it yet.
    ToSubmit(Box<Submit>),
}

/// How a part stands at its member.
pub(super) struct PartReport {
    pub(super) job: JobView,
    pub(super) tasks: Vec<TaskView>,
}

impl PartSync {
    pub(super) async fn run(self, client: &MemberClient) -> Result<PartReport, Failure> {
        tokio::time::sleep_until(self.not_before).await;
        let _permit = client.syncs.acquire().await;
        let user = Some(&self.user);
        let job = match self.target {
            Target::Known(job) => job,
            Target::ToSubmit(submit) => client.call(user, *submit).await?,
        };
        // The job is read first, so if it has ended, every result is listed.
        let view = client.call(user, GetJob { job }).await?;
        if let Some(action) = correction(&view, self.is_held, self.is_cancelled)
            && let Err(failure) = client.call(user, Control { job, task: None, action }).await
            // It is refused if the job has just ended.
            && failure.code != Code::Refused
        {
            return Err(failure);
        }

        let mut tasks = Vec::new();
        let has_news = view.started_at.is_some() || view.tasks.finished() > 0;
        let mut next = has_news.then_some(self.first_open);
        while let Some(from) = next {
            let query =
                ListTasks { job, from, limit: PAGE_ROWS, states: Vec::new(), measured: false };
            let page = client.call(user, query).await?;
            tasks.extend(page.tasks);
            next = page.next;
        }
        Ok(PartReport { job: view, tasks })
    }
}

/// The action that would bring the member's job in line with the router's.
fn correction(remote: &JobView, is_held: bool, is_cancelled: bool) -> Option<Action> {
    let is_held_there = remote.reason == Some(Reason::Held);
    if remote.state.is_finished() {
        None
    } else if is_cancelled {
        Some(Action::Cancel)
    } else if is_held == is_held_there {
        None
    } else {
        Some(if is_held { Action::Hold } else { Action::Release })
    }
}
