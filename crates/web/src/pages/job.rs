//! One job's page: its state, one task's output, and a page of its tasks.

use std::ops::Range;
use std::time::Duration;

use maud::{Markup, html};
use rota_model::view::{Explanation, JobView, State, TaskView};
use rota_model::{JobId, TaskIndex, Timestamp};
use rota_protocol::Failure;
use rota_protocol::agent::LogName;
use rota_protocol::calls::{Action, Control, GetJob, ListTasks, ReadLog, Retry, Why};
use serde::Deserialize;

use super::jobs::progress;
use super::page::{Page, PageRequest};
use super::parts::{badge, bar, headings, time, time_or_dash};
use crate::auth::Visitor;

const TASKS_PER_PAGE: usize = 50;
const TAIL_BYTES: usize = 32 * 1024;
/// A running task's size is not known, so this many chunks of its log are read in search of the end.
const TAIL_CHUNKS: usize = 4;
/// A node that hangs must not keep its job's Cancel button from being shown.
const NODE_PATIENCE: Duration = Duration::from_secs(2);

/// Which job is shown, which page of its tasks, and whose output.
#[derive(Deserialize)]
pub(super) struct Selection {
    id: JobId,
    #[serde(default)]
    from: TaskIndex,
    /// With none, the first on the page.
    task: Option<TaskIndex>,
}

/// The button that was pressed on a job's page.
#[derive(Deserialize)]
pub(super) struct Press {
    id: JobId,
    action: Button,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Button {
    Cancel,
    Retry,
}

pub(super) async fn act(request: PageRequest<Press>) -> Result<Page, Failure> {
    let Press { id, action } = request.fields;
    match action {
        Button::Cancel => {
            request.visitor.call(Control { job: id, task: None, action: Action::Cancel }).await?;
        }
        Button::Retry => {
            request.visitor.call(Retry { job: id, ..Retry::default() }).await?;
        }
    }
    Ok(Page::Redirect(format!("/jobs/{id}")))
}

pub(super) async fn show(request: PageRequest<Selection>) -> Result<Page, Failure> {
    let visitor = &request.visitor;
    let Selection { id, from, task } = request.fields;
    let job = visitor.call(GetJob { job: id }).await?;
    let why = visitor.call(Why { job: id }).await?;
    let listing =
        ListTasks { job: id, from, limit: TASKS_PER_PAGE, states: Vec::new(), measured: true };
    let page = visitor.call(listing).await?;

    let has_rights = job.user == visitor.caller.user || visitor.caller.is_admin();
    let chosen = match task {
        Some(index) => page.tasks.iter().find(|task| task.index == index),
        None => page.tasks.first(),
    };
    let output = match chosen {
        Some(task) if has_rights => output_cards(visitor, id, task).await,
        _ => html! {},
    };
    let body = html! {
        div #summary data-live {
            @if has_rights && job.state != State::Succeeded { (action_form(&job)) }
            .grid style="--least:20rem" {
                (state_card(&job, &why))
                (facts_card(&job))
            }
        }
        div #output data-live { (output) }
        div #tasks data-live {
            @if !page.tasks.is_empty() { (task_table(&page.tasks, from, visitor.now())) }
            @if let Some(next) = page.next { a href={ "?from=" (next) } { "Next tasks" } }
        }
    };
    Ok(Page::titled(format!("Job {id}: {}", job.name), body))
}

fn action_form(job: &JobView) -> Markup {
    html! {
        form method="post" {
            @if job.state.is_finished() {
                button name="action" value="retry" { "Retry" }
            } @else {
                button name="action" value="cancel" { "Cancel" }
            }
        }
    }
}

fn state_card(job: &JobView, why: &Explanation) -> Markup {
    let tasks = job.tasks;
    html! {
        .card { dl {
            dt { "State" }
            dd #state { (badge(job.state)) }
            dt { "Why" }
            dd {
                "It " (why.message) "."
                @if let Some(advice) = &why.advice {
                    br;
                    small { "You could " (advice) "." }
                }
            }
            @if let Some(start) = why.estimated_start {
                dt { "Starts by" }
                dd { (time(start)) }
            }
            dt { "Tasks" }
            dd {
                (tasks.finished()) " of " (tasks.total()) " ended, " (tasks.running) " running"
                (progress(tasks))
            }
        } }
    }
}

fn facts_card(job: &JobView) -> Markup {
    html! {
        .card { dl {
            dt { "Owner" }
            dd { (job.user) " in pool " (job.pool) }
            dt { "Each task" }
            dd { (job.request.amount()) }
            dt { "Submitted" }
            dd { (time(job.submitted_at)) }
            dt { "Ran" }
            dd {
                (time_or_dash(job.started_at))
                @if let Some(end) = job.finished_at { " to " (time(end)) }
            }
        } }
    }
}

/// A row for each task, with a bar for the time that it ran. `from` is where this page starts.
fn task_table(tasks: &[TaskView], from: TaskIndex, now: Timestamp) -> Markup {
    let first = tasks.iter().filter_map(|task| task.started_at).min();
    let last =
        tasks.iter().filter_map(|task| run_time(task, now)).map(|run| Timestamp(run.end)).max();
    let track = first.unwrap_or(now).0..last.unwrap_or(now).0;
    html! {
        .card.scroll { table {
            tr {
                (headings(&["Task", "State", "Node", "Attempt", "Exit"]))
                th.wide { .ends { (time_or_dash(first)) (time_or_dash(last)) } }
            }
            @for task in tasks {
                tr {
                    td {
                        a href={ "?from=" (from) "&task=" (task.index) } {
                            (task.index)
                            @if let Some(entry) = &task.entry { " " (entry) }
                        }
                    }
                    td {
                        (badge(task.state))
                        @if let Some(reason) = task.reason { " " (reason) }
                    }
                    td { @if let Some(node) = &task.node { (node) } }
                    td { (task.attempt) }
                    td { @if let Some(code) = task.exit_code { (code) } }
                    td.wide { .track {
                        @if let Some(run) = run_time(task, now) { (bar(run, &track, task.state)) }
                    } }
                }
            }
        } }
    }
}

/// From a task's start to its end or to now, in milliseconds.
fn run_time(task: &TaskView, now: Timestamp) -> Option<Range<i64>> {
    Some(task.started_at?.0..task.finished_at.unwrap_or(now).0)
}

/// The end of a task's stdout, and of its stderr if there is any.
async fn output_cards(visitor: &Visitor, job: JobId, task: &TaskView) -> Markup {
    let log =
        LogName { job, task: task.index.into(), attempt: task.attempt, step: 0, stderr: false };
    let stdout = tail_or_excuse(visitor, task, log).await;
    let stderr = tail_or_excuse(visitor, task, LogName { stderr: true, ..log }).await;
    html! {
        .card {
            h2 { "Task " (task.index) ": stdout" }
            @if stdout.is_empty() { small { "Nothing so far." } } @else { pre { (stdout) } }
        }
        @if !stderr.is_empty() {
            .card {
                h2 { "Task " (task.index) ": stderr" }
                pre { (stderr) }
            }
        }
    }
}

async fn tail_or_excuse(visitor: &Visitor, task: &TaskView, log: LogName) -> String {
    match tokio::time::timeout(NODE_PATIENCE, tail(visitor, task, log)).await {
        Ok(Ok(text)) => text,
        Ok(Err(failure)) => format!("[{failure}]"),
        Err(_) => "[Its node is slow to answer.]".to_owned(),
    }
}

async fn tail(visitor: &Visitor, task: &TaskView, log: LogName) -> Result<String, Failure> {
    let Some(node) = &task.node else { return Ok(String::new()) };
    let known_bytes = if log.stderr { task.stderr_bytes } else { task.stdout_bytes };
    let mut offset = known_bytes.saturating_sub(TAIL_BYTES as u64);
    let mut text = Vec::new();
    for _ in 0..TAIL_CHUNKS {
        let chunk = visitor.call(ReadLog { log, node: node.clone(), offset }).await?;
        if chunk.is_empty() {
            let start = text.len().saturating_sub(TAIL_BYTES);
            return Ok(String::from_utf8_lossy(&text[start..]).into_owned());
        }
        offset += chunk.len() as u64;
        text.extend(chunk);
    }
    Ok(format!("[This is too long to follow here; use `rota logs {}.{} -f`.]", log.job, task.index))
}
