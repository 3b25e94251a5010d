//! A job's failed tasks, grouped by cause.

use maud::{Markup, html};
use rota_model::report::{FailureExample, FailureGroup, name_tasks};
use rota_model::view::JobView;

use super::retry;
use crate::pages::kit::parts::{card, node_link};
use crate::pages::kit::{Viewer, address, job_path};
use crate::pages::output::as_in_a_terminal;

pub(super) fn failures(viewer: &Viewer, job: &JobView, groups: &[FailureGroup]) -> Markup {
    let body = html! {
        @for group in groups {
            .cause id={ "cause-" (group.cause().replace(' ', "-")) } {
                .actions {
                    h3 { (group.count) " failed with " (group.cause()) }
                    small { (name_tasks(&group.tasks, group.count)) }
                    @if job.state.is_finished() && group.reason.is_some() {
                        a href=(retry::address_for(job.id, group)) { "Retry these" }
                    }
                }
                @for one in &group.examples { (example(viewer, job, one, group.examples.len() > 1)) }
            }
        }
    };
    card("failures", "Failures by cause", body)
}

fn example(viewer: &Viewer, job: &JobView, example: &FailureExample, has_others: bool) -> Markup {
    let page = address(&job_path(job.id), [("task", example.index)]);
    html! {
        p {
            a href={ (page) "#output" } { "Task " (example.index) }
            @if let Some(entry) = &example.entry { " (" (entry) ")" }
            @if let Some(node) = &example.node { " on " (node_link(node)) }
            @if let Some(message) = &example.message { ": " (viewer.message(message)) }
            @if has_others && example.alike.len() > 1 {
                small { " · " (name_tasks(&example.alike, example.alike.len() as u64)) " end this way" }
            }
        }
        @if !example.stderr.is_empty() {
            .terminal.excerpt { (as_in_a_terminal(&example.stderr.join("\n"))) }
        }
    }
}
