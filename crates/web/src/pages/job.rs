use std::time::Duration;

use maud::{Markup, html};
use rota_model::view::{State, TaskView};
use rota_model::{JobId, TaskIndex, Timestamp};
use rota_protocol::Failure;
use rota_protocol::agent::LogName;
use rota_protocol::calls::{Action, Control, GetJob, ListTasks, ReadLog, Retry, Why};
use serde::Deserialize;

use super::{Page, Visit, badge, stretch, time};

const TASKS: usize = 50;
const TAIL_BYTES: usize = 32 * 1024;
/// A running task's size is not known, so this much of its log is read in search of the end.
const CHUNKS: usize = 4;
/// A node that hangs must not keep its job's Cancel button from being shown.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Deserialize)]
pub(super) struct Selection {
    id: JobId,
    #[serde(default)]
    from: TaskIndex,
    task: Option<TaskIndex>,
}

#[derive(Deserialize)]
pub(super) struct Order {
    id: JobId,
    action: Button,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Button {
    Cancel,
    Retry,
}

pub(super) async fn act(
    Visit { visitor, .. }: &Visit,
    Order { id, action }: Order,
) -> Result<Page, Failure> {
    match action {
        Button::Cancel => {
            visitor.call(Control { job: id, task: None, action: Action::Cancel }).await?
        }
        Button::Retry => _ = visitor.call(Retry { job: id, ..Retry::default() }).await?,
    }
    Ok(Page::GoTo(format!("/jobs/{id}")))
}

pub(super) async fn show(
    visit: &Visit,
    Selection { id, from, task }: Selection,
) -> Result<Page, Failure> {
    let visitor = &visit.visitor;
    let (job, why) =
        (visitor.call(GetJob { job: id }).await?, visitor.call(Why { job: id }).await?);
    let page = visitor.call(ListTasks { job: id, from, limit: TASKS, states: Vec::new() }).await?;
    let is_own = job.user == visitor.caller.user || visitor.caller.is_admin();
    let shown =
        page.tasks.iter().find(|it| task.is_none_or(|index| index == it.index)).filter(|_| is_own);
    let mut logs = Vec::new();
    for (task, stderr) in shown.into_iter().flat_map(|task| [(task, false), (task, true)]) {
        let text = match tokio::time::timeout(PATIENCE, tail(visit, id, task, stderr)).await {
            Ok(text) => text.unwrap_or_else(|failure| format!("[{failure}]")),
            Err(_) => "[Its node is slow to answer.]".to_owned(),
        };
        logs.push((task.index, stderr, text));
    }
    let body = html! {
        div #summary data-live {
            @if is_own && job.state != State::Succeeded {
                form method="post" {
                    @if job.state.is_finished() { button name="action" value="retry" { "Retry" } } @else { button name="action" value="cancel" { "Cancel" } }
                }
            }
            .grid style="--least:20rem" {
                .card { dl {
                    dt { "State" } dd #state { (badge(job.state)) }
                    dt { "Why" } dd { "It " (why.message) "." @if let Some(advice) = &why.advice { br; small { "You could " (advice) "." } } }
                    @if why.estimated_start.is_some() { dt { "Starts by" } dd { (time(why.estimated_start)) } }
                    dt { "Tasks" } dd { (job.tasks.finished()) " of " (job.tasks.total()) " ended, " (job.tasks.running) " running" (super::jobs::progress(&job)) }
                } }
                .card { dl {
                    dt { "Owner" } dd { (job.user) " in pool " (job.pool) }
                    dt { "Each task" } dd { (job.request.amount()) }
                    dt { "Submitted" } dd { (time(Some(job.submitted_at))) }
                    dt { "Ran" } dd { (time(job.started_at)) @if job.finished_at.is_some() { " to " (time(job.finished_at)) } }
                } }
            }
        }
        div #output data-live {
            @for (index, stderr, text) in logs.iter().filter(|(_, stderr, text)| !stderr || !text.is_empty()) {
                .card { h2 { "Task " (index) @if *stderr { ": stderr" } @else { ": stdout" } } @if text.is_empty() { small { "Nothing so far." } } @else { pre { (text) } } }
            }
        }
        div #tasks data-live {
            @if !page.tasks.is_empty() { (timeline(&page.tasks, from, visitor.cluster.clock.wall())) }
            @if let Some(next) = page.next { a href={ "?from=" (next) } { "Next tasks" } }
        }
    };
    Ok(Page::Show(format!("Job {id}: {}", job.name), body))
}

fn timeline(tasks: &[TaskView], from: TaskIndex, now: Timestamp) -> Markup {
    let run =
        |task: &TaskView| task.started_at.map(|start| (start, task.finished_at.unwrap_or(now)));
    let (first, last) = (
        tasks.iter().filter_map(run).map(|it| it.0).min(),
        tasks.iter().filter_map(run).map(|it| it.1).max(),
    );
    let span = first.unwrap_or(now).0..last.unwrap_or(now).0;
    html! {
        .card.scroll { table {
            tr { @for name in ["Task", "State", "Node", "Attempt", "Exit"] { th { (name) } } th.wide { .ends { (time(first)) (time(last)) } } }
            @for task in tasks {
                tr {
                    td { a href={ "?from=" (from) "&task=" (task.index) } { (task.index) @if let Some(entry) = &task.entry { " " (entry) } } }
                    td { (badge(task.state)) @if let Some(reason) = task.reason { " " (reason) } }
                    td { (task.node.clone().unwrap_or_default()) } td { (task.attempt) } td { @if let Some(code) = task.exit_code { (code) } }
                    td.wide { .track { @if let Some((start, end)) = run(task) { (stretch(start.0, end.0, &span, task.state)) } } }
                }
            }
        } }
    }
}

async fn tail(visit: &Visit, job: JobId, task: &TaskView, stderr: bool) -> Result<String, Failure> {
    let Some(node) = &task.node else { return Ok(String::new()) };
    let log = LogName { job, task: task.index.into(), attempt: task.attempt, step: 0, stderr };
    let mut offset = if stderr { task.stderr_bytes } else { task.stdout_bytes }
        .saturating_sub(TAIL_BYTES as u64);
    let mut text = Vec::new();
    for _ in 0..CHUNKS {
        let chunk = visit.visitor.call(ReadLog { log, node: node.clone(), offset }).await?;
        if chunk.is_empty() {
            return Ok(String::from_utf8_lossy(&text[text.len().saturating_sub(TAIL_BYTES)..])
                .into_owned());
        }
        offset += chunk.len() as u64;
        text.extend(chunk);
    }
    Ok(format!("[This is too long to follow here; use `rota logs {job}.{} -f`.]", task.index))
}
