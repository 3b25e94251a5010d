use maud::{Markup, html};
use rota_model::JobId;
use rota_model::view::{JobView, State};
use rota_protocol::Failure;
use rota_protocol::calls::ListJobs;
use serde::{Deserialize, Serialize};

use super::{Page, Visit, badge, stretch, time};

const ROWS: usize = 100;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Filter {
    search: String,
    user: String,
    state: String,
    before: Option<JobId>,
}

pub(super) async fn show(visit: &Visit, filter: Filter) -> Result<Page, Failure> {
    let given = |text: &str| Some(text.trim().to_owned()).filter(|text| !text.is_empty());
    let (search, user, states) = (
        given(&filter.search),
        given(&filter.user).map(Into::into),
        Vec::from_iter(filter.state.parse()),
    );
    let is_filtered = search.is_some() || user.is_some() || !states.is_empty();
    let jobs = visit
        .visitor
        .call(ListJobs {
            before: filter.before,
            limit: ROWS,
            search,
            user,
            states,
            ..ListJobs::default()
        })
        .await?;
    let older = jobs.get(ROWS - 1).and_then(|last| {
        serde_urlencoded::to_string(Filter { before: Some(last.id), ..filter.clone() }).ok()
    });
    let body = html! {
        form role="search" {
            label { "Name" input type="search" name="search" value=(filter.search); }
            label { "User" input name="user" value=(filter.user); }
            label { "State" select name="state" {
                option value="" { "any" }
                @for state in [State::Pending, State::Running, State::Succeeded, State::Failed, State::Cancelled] {
                    option selected[filter.state == state.to_string()] { (state) }
                }
            } }
            button { "Search" }
        }
        div #jobs data-live {
            @if jobs.is_empty() && is_filtered { p.empty { "No job matches. " a href="/jobs" { "Show them all." } } } @else { (table(&jobs)) }
            @if let Some(query) = older { a href={ "/jobs?" (query) } { "Older jobs" } }
        }
    };
    Ok(Page::Show("Jobs".to_owned(), body))
}

pub(super) fn table(jobs: &[JobView]) -> Markup {
    if jobs.is_empty() {
        return html! { p.empty { "There are no jobs yet. Try " code { "rota submit -- echo hello" } "." } };
    }
    html! {
        .card.scroll { table {
            tr { @for name in ["Job", "Name", "User", "Pool", "State", "Tasks", "", "Submitted", "Reason"] { th { (name) } } }
            @for job in jobs {
                tr {
                    td { (job.id) } td { a href={ "/jobs/" (job.id) } { @if job.name.is_empty() { "(no name)" } @else { (job.name) } } }
                    td { (job.user) } td { (job.pool) } td { (badge(job.state)) }
                    td { (progress(job)) } td { (job.tasks.finished()) "/" (job.tasks.total()) } td { (time(Some(job.submitted_at))) }
                    td { @if let Some(reason) = job.reason { (reason) } @if job.estimated_start.is_some() { ", starts by " (time(job.estimated_start)) } }
                }
            }
        } }
    }
}

pub(super) fn progress(job: &JobView) -> Markup {
    let (mut tasks, all) = (job.tasks, 0..job.tasks.total() as i64);
    let parts = [State::Succeeded, State::Failed, State::Cancelled, State::Running]
        .into_iter()
        .scan(0, |end, state| {
            let start = std::mem::replace(end, *end + *tasks.of(state) as i64);
            Some((start, *end, state))
        });
    html! { .track { @for (start, end, state) in parts.filter(|part| part.0 < part.1) { (stretch(start, end, &all, state)) } } }
}
