//! One job's page: how it stands, what it uses, one task's output, and a page of its tasks.

use maud::{Markup, html};
use rota_model::report::{HistoryEntry, JobReport};
use rota_model::view::{Explanation, JobKind, JobView, TaskView};
use rota_protocol::Failure;
use rota_protocol::calls::{DescribeJob, GetJobGraph, Why};

use super::actions::buttons;
use super::failures::failures;
use super::graph::graph;
use super::measured;
use super::shared::{chosen_job, name_of, progress, standing};
use super::tasks::{Selection, tasks_card};
use crate::logs::find_task;
use crate::pages::kit::parts::{badge, card, fact, fact_if, node_link, span};
use crate::pages::kit::{Answer, Page, Request, Viewer, address, reservation_path};
use crate::pages::output::pane::pane;
use crate::pages::output::{Position, Stream};

const NO_FILE: &str = "/dev/null";

pub(crate) async fn show(request: &Request) -> Result<Answer, Failure> {
    let viewer = &request.viewer;
    let job = chosen_job(request).await?;
    let selection: Selection = request.read()?;
    let why = viewer.call(Why { job: job.id }).await?;
    let relatives = viewer.call(GetJobGraph { job: job.id }).await?;
    let tasks = selection.read(viewer, &job).await?;
    let task = match selection.task {
        _ if !viewer.may_act_for(&job.user) => None,
        Some(index) => Some(find_task(&viewer.visitor, job.id, index).await?),
        None => tasks.tasks.first().cloned(),
    };
    // Each of these may wait for a node.
    let (report, use_cards, panes) = tokio::join!(
        viewer.call(DescribeJob { job: job.id }),
        measured::cards(viewer, &job),
        panes(request, &job, task.as_ref()),
    );
    let report = report?;

    let body = html! {
        (buttons(viewer, &job))
        .grid.halves #summary {
            (state_card(viewer, &job, &why))
            (facts_card(viewer, &report))
            (use_cards)
        }
        @if relatives.len() > 1 { (graph(&relatives, job.id)) }
        @if let Some(causes) = report.causes.as_ref().filter(|causes| !causes.is_empty()) {
            (failures(viewer, &job, causes))
        }
        @if let Some(task) = &task { (output_card(&report, task, panes)) }
        @if job.kind == JobKind::Batch { (tasks_card(viewer, &job, &tasks, selection)) }
        @if let Some(history) = report.history.as_ref().filter(|history| !history.is_empty()) {
            (history_card(viewer, history))
        }
    };
    let page = Page::live(format!("Job {}: {}", job.id, name_of(&job)), body);
    Ok(page.having_read(relatives.len()).into())
}

fn state_card(viewer: &Viewer, job: &JobView, why: &Explanation) -> Markup {
    let tasks = job.tasks;
    let advice = why.advice.as_ref().filter(|_| viewer.may_act_for(&job.user));
    let explanation = html! {
        @if job.cancelling {
            "Its tasks have been told to stop, and will be killed if they have not after their grace period."
        } @else {
            "It " (viewer.message(&why.message)) "."
            @if let Some(advice) = advice { br; small { "You could " (viewer.message(advice)) "." } }
        }
    };
    let counts = html! {
        .meter {
            (progress(tasks))
            (tasks.finished()) " of " (tasks.total()) " ended, " (tasks.running) " running"
        }
    };
    let time = |time: Option<_>| time.map(|time| viewer.time(time));
    let facts = html! {
        dl {
            (fact("State", badge(standing(job))))
            (fact("Why", explanation))
            (fact("Tasks", counts))
            (fact("Submitted", viewer.time(job.submitted_at)))
            (fact_if("Starts by", time(why.estimated_start.or(job.estimated_start))))
            (fact_if("Started", time(job.started_at)))
            (fact_if("Ended", time(job.finished_at)))
            (fact_if("Deadline", time(job.deadline)))
            (fact_if("At risk", job.at_risk.as_ref().map(|cause| viewer.message(cause))))
        }
    };
    card("state", "How it stands", facts)
}

fn facts_card(viewer: &Viewer, report: &JobReport) -> Markup {
    let job = &report.job;
    let search =
        |field, name: &str| html! { a href=(address("/jobs", [(field, name)])) { (name) } };
    let reservation = job.reservation.map(|id| html! { a href=(reservation_path(id)) { (id) } });
    let code = |text: String| html! { code { (text) } };
    let facts = html! {
        dl {
            (fact("Owner", html! { (search("user", &job.user)) " in pool " (search("pool", &job.pool)) }))
            (fact("Priority", job.priority.to_string()))
            (fact("Each task", html! {
                (job.request.amount())
                @for (name, count) in &job.request.named { ", " (count) " " (name) }
            }))
            (fact_if("Time limit", job.time_limit_s.map(|limit| span(limit).to_string())))
            (fact_if("Reservation", reservation))
            (fact_if("Command", report.command.as_deref().map(shell_words).map(code)))
            (fact_if("Folder", report.folder.clone().filter(|folder| !folder.is_empty()).map(code)))
        }
        @if !viewer.may_act_for(&job.user) {
            p { small { "Only its owner and admins see its command and its output." } }
        }
    };
    card("request", "What it asked for", facts)
}

fn shell_words(words: &[String]) -> String {
    shlex::try_join(words.iter().map(String::as_str)).unwrap_or_else(|_| words.join(" "))
}

async fn panes(request: &Request, job: &JobView, task: Option<&TaskView>) -> Markup {
    let Some(task) = task else { return html! {} };
    let stdout = Stream::new(job.id, task.clone(), false);
    let stderr = Stream::new(job.id, task.clone(), true);
    let end = Position::default();
    let (stdout, stderr) = tokio::join!(pane(request, &stdout, end), pane(request, &stderr, end));
    html! { (stdout) (stderr) }
}

fn output_card(report: &JobReport, task: &TaskView, panes: Markup) -> Markup {
    let body = match report.output.as_deref() {
        None => panes,
        Some(NO_FILE) => html! { p { "The job discards its output." } },
        Some(pattern) => html! {
            p {
                "It goes to the file " code { (file_name(pattern, &report.job, task)) }
                @if let Some(node) = &task.node { " on node " (node_link(node)) }
                ", so Rota keeps no copy to show here."
            }
        },
    };
    card("output", format!("Output of task {}", task.index), body)
}

fn file_name(pattern: &str, job: &JobView, task: &TaskView) -> String {
    pattern.replace("%j", &job.id.to_string()).replace("%a", &task.index.to_string())
}

fn history_card(viewer: &Viewer, history: &[HistoryEntry]) -> Markup {
    let entries = html! {
        ol.history {
            @for entry in history {
                li {
                    (viewer.time(entry.at)) " " (viewer.message(&what_happened(entry)))
                    @if entry.count > 1 { " (" (entry.count) " times)" }
                    @if let Some(user) = &entry.by { small { " by " (user) } }
                }
            }
        }
    };
    card("history", "History", entries)
}

/// The event, and its details if it has any. A hold or a release has none.
fn what_happened(entry: &HistoryEntry) -> String {
    if entry.message.is_empty() {
        entry.event.to_string()
    } else {
        format!("{}: {}", entry.event, entry.message)
    }
}

#[cfg(test)]
mod tests {
    use rota_model::report::HistoryEvent;

    use super::*;

    #[test]
    fn every_line_of_the_history_names_its_event() {
        let line = |event, message: &str| {
            what_happened(&HistoryEntry {
                event,
                message: message.to_owned(),
                ..HistoryEntry::default()
            })
        };
        assert_eq!(line(HistoryEvent::Held, ""), "held");
        assert_eq!(line(HistoryEvent::Retried, "2 task(s)"), "retried: 2 task(s)");
    }
}
