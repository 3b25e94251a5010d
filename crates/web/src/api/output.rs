//! The operation that gives a task's whole output. A handler's comment is its summary in the document.

use actix_web::HttpResponse;
use actix_web::http::header::ContentDisposition;
use actix_web::web::{Bytes, Path, Query};
use futures_util::{StreamExt, stream};
use rota_model::{JobId, TaskIndex};
use rota_protocol::Failure;
use serde::Deserialize;
use utoipa::IntoParams;

use super::answer::Raw;
use crate::auth::Visitor;
use crate::logs::{CHUNK_BYTES, Log, find_task};
use crate::problem::Problem;

/// The query that chooses a stream.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Stream {
    stderr: Option<bool>,
}

/// Download all of its output so far
#[utoipa::path(
    get,
    path = "/api/v1/jobs/{id}/tasks/{index}/output",
    params(("id" = u64, Path), ("index" = u32, Path), Stream),
    responses((status = 200, description = "Done", content(("application/octet-stream")))),
)]
pub(super) async fn download_output(
    visitor: Visitor,
    path: Path<(JobId, TaskIndex)>,
    query: Query<Stream>,
) -> Result<Raw, Problem> {
    let (job, index) = path.into_inner();
    let stderr = query.stderr.unwrap_or(false);
    let log = Log::of(job, &find_task(&visitor, job, index).await?, stderr);
    // The first chunk is read now, so that a refusal has a status of its own.
    let first = log.read(&visitor, 0).await?;
    let download = Download { visitor, log, next_offset: offset_after(0, &first) };
    let chunks = stream::iter([Ok(first)]).chain(stream::try_unfold(download, Download::next));

    let file = format!("rota-{job}.{index}.{}.txt", if stderr { "stderr" } else { "stdout" });
    let mut response = HttpResponse::Ok();
    response.content_type("application/octet-stream");
    response.insert_header(ContentDisposition::attachment(file));
    Ok(Raw(response.streaming(chunks)))
}

/// A log that is being sent. If a read fails, the connection is broken off.
struct Download {
    visitor: Visitor,
    log: Log,
    /// `None` once the end has been sent.
    next_offset: Option<u64>,
}

impl Download {
    async fn next(self) -> Result<Option<(Bytes, Self)>, Failure> {
        let Some(offset) = self.next_offset else { return Ok(None) };
        let chunk = self.log.read(&self.visitor, offset).await?;
        let next_offset = offset_after(offset, &chunk);
        Ok(Some((chunk, Self { next_offset, ..self })))
    }
}

fn offset_after(offset: u64, chunk: &Bytes) -> Option<u64> {
    (chunk.len() as u64 == CHUNK_BYTES).then_some(offset + CHUNK_BYTES)
}
