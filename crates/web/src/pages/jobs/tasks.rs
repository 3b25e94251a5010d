//! One page of a job's tasks, with a bar for the time that each ran.

use std::ops::Range;

use maud::{Markup, html};
use rota_model::view::{JobView, State, TaskView};
use rota_model::{TaskIndex, Timestamp};
use rota_protocol::Failure;
use rota_protocol::calls::{ListTasks, TaskPage};
use serde::{Deserialize, Serialize};

use super::actions::cancel_task_button;
use super::shared::STATES;
use crate::pages::kit::parts::{badge, bar, card, maybe, node_link, span};
use crate::pages::kit::table::{Row, table};
use crate::pages::kit::{Viewer, address, job_path};

const ROWS: usize = 50;
/// How many tasks are looked through for one page of those in a state.
const MOST_SEARCHED: usize = 5000;

/// Which page of a job's tasks is shown, and whose output.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Selection {
    from: Option<TaskIndex>,
    state: Option<State>,
    /// With none, the first on the page.
    pub(super) task: Option<TaskIndex>,
}

impl Selection {
    pub(super) async fn read(self, viewer: &Viewer, job: &JobView) -> Result<TaskPage, Failure> {
        let listing = ListTasks {
            job: job.id,
            from: self.from.unwrap_or(0),
            // The manager's limit counts the tasks that it looks at.
            limit: if self.state.is_some() { MOST_SEARCHED } else { ROWS },
            states: Vec::from_iter(self.state),
            ..ListTasks::default()
        };
        let mut page = viewer.call(listing).await?;
        if let Some(first_left_out) = page.tasks.get(ROWS) {
            page.next = Some(first_left_out.index);
            page.tasks.truncate(ROWS);
        }
        Ok(page)
    }

    fn address(self, job: &JobView, place: &str) -> String {
        format!("{}#{place}", address(&job_path(job.id), self))
    }
}

pub(super) fn tasks_card(
    viewer: &Viewer,
    job: &JobView,
    page: &TaskPage,
    selection: Selection,
) -> Markup {
    let now = viewer.now();
    let runs = || page.tasks.iter().filter_map(|task| run_time(task, now));
    let first = runs().map(|run| run.start).min().unwrap_or(now.0);
    let track = first..runs().map(|run| run.end).max().unwrap_or(now.0);
    let rows = page.tasks.iter().map(|task| row(viewer, job, task, selection, &track));
    let page_from = |from| Selection { from, task: None, ..selection }.address(job, "tasks");
    let body = html! {
        @if job.tasks.total() > 1 { (state_links(job, selection)) }
        @if page.tasks.is_empty() {
            p.empty { @if page.next.is_some() { "None so far; more may follow." } @else { "There are none." } }
        } @else {
            (table("Tasks", ["Task", "State", "Node", "Attempt", "Exit", "Ran", "Note"], rows))
        }
        nav.pager aria-label="Pages of tasks" {
            @if selection.from.is_some() { a href=(page_from(None)) { "First" } }
            @if page.next.is_some() { a rel="next" href=(page_from(page.next)) { "Next" } }
        }
    };
    card("tasks", "Tasks", body)
}

fn state_links(job: &JobView, selection: Selection) -> Markup {
    let mut counts = job.tasks;
    let link = |state, count: u64, text: &str| {
        let address = Selection { state, ..Selection::default() }.address(job, "tasks");
        let current = (state == selection.state).then_some("true");
        html! { a id={ "tasks-" (text.replace(' ', "-")) } href=(address) aria-current=[current] { (count) " " (text) } }
    };
    html! {
        nav.tabs aria-label="Tasks by state" {
            (link(None, job.tasks.total(), "in all"))
            @for state in STATES {
                @let count = *counts.of(state);
                @if count > 0 { (link(Some(state), count, &state.to_string())) }
            }
        }
    }
}

fn row(
    viewer: &Viewer,
    job: &JobView,
    task: &TaskView,
    selection: Selection,
    track: &Range<i64>,
) -> Row<7> {
    let has_rights = viewer.may_act_for(&job.user);
    let output = Selection { task: Some(task.index), ..selection }.address(job, "output");
    let name = html! { (task.index) @if let Some(entry) = &task.entry { " " (entry) } };
    let can_be_cancelled =
        has_rights && job.tasks.total() > 1 && !task.state.is_finished() && !task.cancelling;
    let cells = [
        html! { .name { @if has_rights { a href=(output) { (name) } } @else { (name) } } },
        if task.cancelling { badge("cancelling") } else { badge(task.state) },
        maybe(task.node.as_deref().map(node_link)),
        maybe(Some(task.attempt).filter(|&attempt| attempt > 0)),
        maybe(task.exit_code),
        maybe(run_time(task, viewer.now()).map(|run| {
            let length = span((run.end - run.start) as f64 / 1000.0);
            html! { .meter { .track { (bar(run, track, task.state)) } small { (length) } } }
        })),
        html! {
            @match (&task.message, task.reason) {
                (Some(message), _) => (viewer.message(message)),
                (None, reason) => (maybe(reason.map(|reason| reason.to_string()))),
            }
            @if can_be_cancelled { (cancel_task_button(job.id, task.index)) }
        },
    ];
    Row { id: format!("task-{}", task.index), cells }
}

/// From a task's start to its end or to now, in milliseconds.
fn run_time(task: &TaskView, now: Timestamp) -> Option<Range<i64>> {
    Some(task.started_at?.0..task.finished_at.unwrap_or(now).0)
}
