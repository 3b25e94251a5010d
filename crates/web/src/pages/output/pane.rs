//! The pane that shows one stream. It comes with one part, and `output.js` fetches the others.

use maud::{Markup, html};
use rota_protocol::Failure;

use super::lines::lines;
use super::stream::{Position, Stream};
use crate::pages::kit::{Answer, Request, Viewer};
use crate::terminal::Part;

/// Answers `output.js` with one part.
pub(crate) async fn show_part(request: &Request) -> Result<Answer, Failure> {
    let stream = Stream::chosen(request).await?;
    let part = stream.read(&request.viewer, request.read()?).await?;
    Ok(Answer::Fragment(part_markup(&stream, &part)))
}

/// A refresh leaves an open pane alone, so for one the node is not asked.
pub(crate) async fn pane(request: &Request, stream: &Stream, position: Position) -> Markup {
    let part = if request.is_refresh() {
        None
    } else {
        Some(Viewer::briefly(stream.read(&request.viewer, position)).await)
    };
    let name = stream.name();
    let task = &stream.task;
    let path = stream.path();
    // Another attempt gets another pane.
    let id = format!("{name}-{}-{}-{}", task.index, task.attempt, stream.job);
    let is_at_end = position.from.is_none() && position.to.is_none();
    html! {
        task-output id=(id) class=(name) data-keep data-parts=(stream.address(&format!("{path}/part"), &[])) {
            .toolbar role="group" aria-label=(name) {
                h3 { (name) }
                label { input type="checkbox" checked[is_at_end] autocomplete="off"; " Follow" }
                a data-jump="start" href=(stream.address(&path, &[("from", 0.to_string())])) { "Start" }
                a data-jump="end" href=(stream.address(&path, &[])) { "End" }
                a href=(stream.address(&format!("/api/v1{path}"), &[])) { "Download" }
                form action=(path) {
                    @if stream.is_stderr { input type="hidden" name="stderr" value="true"; }
                    input type="search" name="search" required aria-label={ "Text to find in " (name) };
                    button { "Find" }
                }
            }
            .terminal tabindex="0" role="group" aria-label={ "The " (name) " of task " (task.index) } {
                @if let Some(Ok(part)) = &part { (part_markup(stream, part)) }
            }
            p.sentence role="status" {
                @if let Some(Err(failure)) = &part { (request.viewer.message(&failure.message)) "." }
            }
            @if let Some(Ok(part)) = &part { noscript { (links_beside(stream, part)) } }
        }
    }
}

fn part_markup(stream: &Stream, part: &Part) -> Markup {
    let is_nothing = part.to == 0 && part.is_last;
    html! {
        div.part data-from=(part.from) data-to=(part.to) data-last[part.is_last]
            data-ended[stream.has_ended()] {
            @if is_nothing { span.nothing { (why_empty(stream)) } } @else { (lines(&part.lines)) }
        }
    }
}

fn why_empty(stream: &Stream) -> &'static str {
    if stream.task.node.is_none() {
        "The task has not started."
    } else if !stream.has_ended() {
        "Nothing so far."
    } else if stream.log().final_bytes > 0 {
        "Its node no longer keeps this output."
    } else {
        "Nothing was printed."
    }
}

fn links_beside(stream: &Stream, part: &Part) -> Markup {
    let link = |field, offset: u64| stream.address(&stream.path(), &[(field, offset.to_string())]);
    html! {
        .pager {
            @if part.from > 0 { a href=(link("to", part.from)) { "Earlier" } }
            @if !part.is_last { a href=(link("from", part.to)) { "Later" } }
        }
    }
}
