//! The list of jobs, with a form that searches it.

use maud::{Markup, html};
use rota_model::JobId;
use rota_model::view::{JobView, Reason};
use rota_protocol::Failure;
use rota_protocol::calls::ListJobs;
use serde::{Deserialize, Serialize};

use super::shared::{STATES, name_of, progress, standing};
use crate::pages::kit::form::{empty_or, field, filled, optional, select};
use crate::pages::kit::parts::{badge, card};
use crate::pages::kit::table::{Row, table};
use crate::pages::kit::{Answer, Page, Request, Viewer, address, job_path};

const ROWS: usize = 100;

/// The search form as it was filled in, and the page of its results.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct Filter {
    search: String,
    user: String,
    state: String,
    pool: String,
    before: Option<JobId>,
}

pub(crate) async fn show(request: &Request) -> Result<Answer, Failure> {
    let viewer = &request.viewer;
    let filter: Filter = request.read()?;
    let call = ListJobs {
        before: filter.before,
        limit: ROWS + 1,
        search: filled(&filter.search).map(Into::into),
        user: filled(&filter.user).map(Into::into),
        pool: filled(&filter.pool).map(Into::into),
        states: Vec::from_iter(optional("State", &filter.state)?),
        ..ListJobs::default()
    };
    let is_filtered = address("", &filter).contains('=');
    let mut jobs = viewer.call(call).await?;
    let has_older = jobs.len() > ROWS;
    jobs.truncate(ROWS);

    let page = |before| address("/jobs", Filter { before, ..filter.clone() });
    let found = html! {
        @if jobs.is_empty() && is_filtered {
            p.empty { "No job matches. " a href="/jobs" { "Show them all" } "." }
        } @else {
            (job_table(viewer, &jobs))
        }
        nav.pager aria-label="Pages of jobs" {
            @if filter.before.is_some() { a href=(page(None)) { "Newest" } }
            @if has_older { a rel="next" href=(page(jobs.last().map(|job| job.id))) { "Older" } }
        }
    };
    let body = html! {
        p.actions {
            a.button.primary href="/jobs/new" { "Submit a job" }
            a href=(address("/jobs", [("user", viewer.user())])) { "My jobs" }
        }
        (search_form(&filter))
        (card("jobs", "Newest first", found))
    };
    Ok(Page::live("Jobs", body).into())
}

fn search_form(filter: &Filter) -> Markup {
    html! {
        form #search.filters role="search" {
            (field("Name has", "search", &filter.search))
            (field("User", "user", &filter.user))
            (field("Pool", "pool", &filter.pool))
            (select("State", "state", &filter.state, empty_or("any", STATES)))
            button { "Search" }
        }
    }
}

pub(crate) fn job_table(viewer: &Viewer, jobs: &[JobView]) -> Markup {
    if jobs.is_empty() {
        return html! {
            p.empty {
                "There are no jobs yet. " a href="/jobs/new" { "Submit one" } ", or try "
                code { "rota submit -- echo hello" } "."
            }
        };
    }
    let headings = ["Job", "User", "Pool", "State", "Tasks", "Submitted", "Reason"];
    table("Jobs", headings, jobs.iter().map(|job| row(viewer, job)))
}

fn row(viewer: &Viewer, job: &JobView) -> Row<7> {
    let cells = [
        html! {
            .name {
                a href=(job_path(job.id)) { span.id { (job.id) } " " (name_of(job)) }
                @if let Some(pipeline) = &job.pipeline { small { " in " (pipeline) } }
            }
        },
        html! { (job.user) },
        html! { (job.pool) },
        badge(standing(job)),
        html! { .meter { (progress(job.tasks)) small { (job.tasks.finished()) "/" (job.tasks.total()) } } },
        viewer.time(job.submitted_at),
        html! {
            @if let Some(reason) = job.reason.filter(|&reason| reason != Reason::Held) { (reason) }
            @if let Some(start) = job.estimated_start { ", starts by " (viewer.time(start)) }
        },
    ];
    Row { id: format!("job-{}", job.id), cells }
}
