//! What several of the pages about jobs need.

use maud::{Markup, html};
use rota_model::JobId;
use rota_model::job::Priority;
use rota_model::view::{JobView, PoolView, Reason, State, TaskCounts};
use rota_protocol::Failure;
use rota_protocol::calls::{GetJob, ListPools};
use serde::Deserialize;

use crate::pages::kit::form::select;
use crate::pages::kit::parts::bar;
use crate::pages::kit::{Request, Viewer};

pub(super) const STATES: [State; 5] =
    [State::Pending, State::Running, State::Succeeded, State::Failed, State::Cancelled];
const PRIORITIES: [Priority; 5] =
    [Priority::VeryLow, Priority::Low, Priority::Normal, Priority::High, Priority::VeryHigh];

#[derive(Deserialize)]
struct InPath {
    id: JobId,
}

/// The job that a request's path names.
pub(super) async fn chosen_job(request: &Request) -> Result<JobView, Failure> {
    let InPath { id } = request.read()?;
    request.viewer.call(GetJob { job: id }).await
}

/// The same, for a page that only its owner and admins have.
pub(super) async fn own_job(request: &Request) -> Result<JobView, Failure> {
    let job = chosen_job(request).await?;
    request.viewer.visitor.caller.may_act_on(format_args!("job {}", job.id), &job.user)?;
    Ok(job)
}

pub(super) fn name_of(job: &JobView) -> &str {
    if job.name.is_empty() { "(no name)" } else { &job.name }
}

/// Its state, or what it is on the way to.
pub(super) fn standing(job: &JobView) -> String {
    match job.state {
        _ if job.cancelling => "cancelling".to_owned(),
        State::Pending if job.reason == Some(Reason::Held) => "held".to_owned(),
        state => state.to_string(),
    }
}

/// A bar for the tasks in each state, end to end. The pending ones are the empty rest.
pub(super) fn progress(tasks: TaskCounts) -> Markup {
    let track = 0..tasks.total() as i64;
    let mut bars = Vec::new();
    let mut start = 0;
    for (state, count) in [
        (State::Succeeded, tasks.succeeded),
        (State::Failed, tasks.failed),
        (State::Cancelled, tasks.cancelled),
        (State::Running, tasks.running),
    ] {
        if count > 0 {
            let end = start + count as i64;
            bars.push(bar(start..end, &track, state));
            start = end;
        }
    }
    html! { .track { @for bar in bars { (bar) } } }
}

/// The names of the pools that take the viewer's jobs.
pub(super) async fn open_pools(viewer: &Viewer) -> Result<Vec<String>, Failure> {
    let admits = |pool: &PoolView| {
        viewer.is_admin() || pool.open_to.as_ref().is_none_or(|users| users.contains(viewer.user()))
    };
    let pools = viewer.call(ListPools {}).await?;
    Ok(pools.into_iter().filter(admits).map(|pool| pool.name.to_string()).collect())
}

pub(super) fn priority_field(chosen: &str) -> Markup {
    select("Priority", "priority", chosen, PRIORITIES.map(|one| (one.to_string(), one)))
}
