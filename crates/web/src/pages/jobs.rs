//! The list of jobs, with a form that searches it.

use maud::{Markup, html};
use rota_model::JobId;
use rota_model::view::{JobView, State, TaskCounts};
use rota_protocol::Failure;
use rota_protocol::calls::ListJobs;
use serde::{Deserialize, Serialize};

use super::page::{Page, PageRequest};
use super::parts::{badge, bar, headings, time};

const ROWS: usize = 100;
const STATES: [State; 5] =
    [State::Pending, State::Running, State::Succeeded, State::Failed, State::Cancelled];

/// The search form as it was filled in, and the page of its results.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Filter {
    search: String,
    user: String,
    state: String,
    before: Option<JobId>,
}

pub(super) async fn show(request: PageRequest<Filter>) -> Result<Page, Failure> {
    let filter = request.fields;
    let call = ListJobs {
        before: filter.before,
        limit: ROWS,
        search: if_filled(&filter.search).map(Into::into),
        user: if_filled(&filter.user).map(Into::into),
        states: Vec::from_iter(filter.state.parse().ok()),
        ..ListJobs::default()
    };
    let is_filtered = call.search.is_some() || call.user.is_some() || !call.states.is_empty();
    let jobs = request.visitor.call(call).await?;
    let body = html! {
        (search_form(&filter))
        div #jobs data-live {
            @if jobs.is_empty() && is_filtered {
                p.empty { "No job matches. " a href="/jobs" { "Show them all." } }
            } @else {
                (table(&jobs))
            }
            @if let Some(query) = next_page_query(&filter, &jobs) {
                a href={ "/jobs?" (query) } { "Older jobs" }
            }
        }
    };
    Ok(Page::titled("Jobs", body))
}

fn if_filled(field: &str) -> Option<&str> {
    Some(field.trim()).filter(|text| !text.is_empty())
}

/// Only a full page has a next one.
fn next_page_query(filter: &Filter, jobs: &[JobView]) -> Option<String> {
    let last = jobs.get(ROWS - 1)?;
    serde_urlencoded::to_string(Filter { before: Some(last.id), ..filter.clone() }).ok()
}

fn search_form(filter: &Filter) -> Markup {
    html! {
        form role="search" {
            label { "Name" input type="search" name="search" value=(filter.search); }
            label { "User" input name="user" value=(filter.user); }
            label {
                "State"
                select name="state" {
                    option value="" { "any" }
                    @for state in STATES {
                        option selected[filter.state == state.to_string()] { (state) }
                    }
                }
            }
            button { "Search" }
        }
    }
}

pub(super) fn table(jobs: &[JobView]) -> Markup {
    if jobs.is_empty() {
        return html! {
            p.empty { "There are no jobs yet. Try " code { "rota submit -- echo hello" } "." }
        };
    }
    let names = ["Job", "Name", "User", "Pool", "State", "Tasks", "", "Submitted", "Reason"];
    html! {
        .card.scroll { table {
            tr { (headings(&names)) }
            @for job in jobs { (row(job)) }
        } }
    }
}

fn row(job: &JobView) -> Markup {
    let name = if job.name.is_empty() { "(no name)" } else { &job.name };
    html! {
        tr {
            td { (job.id) }
            td { a href={ "/jobs/" (job.id) } { (name) } }
            td { (job.user) }
            td { (job.pool) }
            td { (badge(job.state)) }
            td { (progress(job.tasks)) }
            td { (job.tasks.finished()) "/" (job.tasks.total()) }
            td { (time(job.submitted_at)) }
            td {
                @if let Some(reason) = job.reason { (reason) }
                @if let Some(start) = job.estimated_start { ", starts by " (time(start)) }
            }
        }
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
