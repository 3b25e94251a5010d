//! Searching a whole stream, and the list of what was found.

use std::time::{Duration, Instant};

use maud::{Markup, html};
use rota_protocol::Failure;

use super::stream::{Stream, off_thread};
use crate::logs::{CHUNK_BYTES, LARGEST_OFFSET};
use crate::pages::kit::Viewer;
use crate::terminal::{Hit, Search};

const HITS_PER_PAGE: usize = 100;
/// After this long a search shows what it has, with a link that goes on.
const SEARCH_TIME: Duration = Duration::from_secs(5);

/// Lists the lines that have `text`, from the byte `start` on.
pub(super) async fn results(
    viewer: &Viewer,
    stream: &Stream,
    text: &str,
    start: u64,
) -> Result<Markup, Failure> {
    let (hits, rest) = find(viewer, stream, text, start.min(LARGEST_OFFSET)).await?;
    let link = |fields: &[_]| stream.address(&stream.path(), fields);
    Ok(html! {
        p role="status" {
            @match hits.len() {
                0 => "No line has ",
                1 => "1 line has ",
                count => { (count) " lines have " },
            }
            q { (text) }
            @if start > 0 { ", from byte " (start) }
            @if let Some(rest) = rest { ", up to byte " (rest) }
            "."
        }
        @if !hits.is_empty() {
            ol.hits {
                @for Hit { offset, before, found, after } in &hits {
                    li { a href=(link(&[("from", offset.to_string())])) { (before) mark { (found) } (after) } }
                }
            }
        }
        @if let Some(rest) = rest {
            a href=(link(&[("search", text.to_owned()), ("start", rest.to_string())])) { "Search the rest" }
        }
    })
}

async fn find(
    viewer: &Viewer,
    stream: &Stream,
    text: &str,
    start: u64,
) -> Result<(Vec<Hit>, Option<u64>), Failure> {
    let began = Instant::now();
    let log = stream.log();
    let mut search = Search::new(text, start, HITS_PER_PAGE);
    loop {
        let bytes = log.read(&viewer.visitor, search.offset()).await?;
        let is_last = (bytes.len() as u64) < CHUNK_BYTES;
        search = off_thread(move || {
            search.feed(&bytes);
            search
        })
        .await?;
        if search.is_full() {
            return Ok(search.finish(false));
        }
        if is_last || began.elapsed() > SEARCH_TIME {
            return Ok(search.finish(is_last));
        }
    }
}
