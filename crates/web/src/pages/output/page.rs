//! A stream's own page: a tall pane, and what a search has found.

use maud::html;
use rota_protocol::Failure;
use rota_protocol::calls::GetJob;
use serde::Deserialize;

use super::pane::pane;
use super::search::results;
use super::stream::Stream;
use crate::pages::kit::parts::{badge, card};
use crate::pages::kit::{Answer, Page, Request, address, job_path};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wanted {
    search: String,
    /// The byte at which the search begins.
    start: u64,
}

pub(crate) async fn show(request: &Request) -> Result<Answer, Failure> {
    let viewer = &request.viewer;
    let stream = Stream::chosen(request).await?;
    let job = viewer.call(GetJob { job: stream.job }).await?;
    viewer.visitor.caller.may_act_on(format_args!("job {}", job.id), &job.user)?;
    let Wanted { search, start } = request.read()?;
    let found = match search.is_empty() {
        true => None,
        false => Some(results(viewer, &stream, &search, start).await?),
    };

    let task = &stream.task;
    let other = Stream::new(job.id, task.clone(), !stream.is_stderr);
    let body = html! {
        p.actions {
            (badge(task.state))
            a href=(address(&job_path(job.id), [("task", task.index)])) { "Back to job " (job.id) }
            a href=(other.address(&other.path(), &[])) { "Show " (other.name()) }
        }
        @if let Some(found) = found { (card("found", "Found", found)) }
        .tall #output { (card("pane", "Output", pane(request, &stream, request.read()?).await)) }
    };
    let title = format!("Task {}.{}: {}", job.id, task.index, job.name);
    Ok(if search.is_empty() { Page::live(title, body) } else { Page::still(title, body) }.into())
}
