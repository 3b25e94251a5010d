//! One stream of one task: its addresses, and reading a part of it.

use actix_web::web::{self, Bytes};
use rota_model::view::{State, TaskView};
use rota_model::{JobId, TaskIndex};
use rota_protocol::{Failure, failure};
use serde::Deserialize;

use crate::logs::{CHUNK_BYTES, LARGEST_OFFSET, Log, find_task};
use crate::pages::kit::{Request, Viewer, address};
use crate::terminal::{CONTEXT_BYTES, Part, Window};

/// The stdout or the stderr of a task's latest attempt.
pub(crate) struct Stream {
    pub(super) job: JobId,
    pub(super) task: TaskView,
    pub(super) is_stderr: bool,
}

/// Which part of a stream is wanted. With neither offset, it is the end.
#[derive(Clone, Copy, Default, Deserialize)]
pub(crate) struct Position {
    pub(super) from: Option<u64>,
    pub(super) to: Option<u64>,
}

#[derive(Deserialize)]
struct Choice {
    id: JobId,
    index: TaskIndex,
    #[serde(default)]
    stderr: bool,
}

impl Stream {
    pub(crate) fn new(job: JobId, task: TaskView, is_stderr: bool) -> Self {
        Self { job, task, is_stderr }
    }

    /// The stream that a request's address names.
    pub(super) async fn chosen(request: &Request) -> Result<Self, Failure> {
        let Choice { id, index, stderr } = request.read()?;
        Ok(Self::new(id, find_task(&request.viewer.visitor, id, index).await?, stderr))
    }

    pub(super) fn name(&self) -> &'static str {
        if self.is_stderr { "stderr" } else { "stdout" }
    }

    /// Whether nothing more will be written to it.
    pub(super) fn has_ended(&self) -> bool {
        self.task.state != State::Running
    }

    pub(super) fn log(&self) -> Log {
        Log::of(self.job, &self.task, self.is_stderr)
    }

    /// The path of its own page. Its parts and its download have paths that are made from this.
    pub(super) fn path(&self) -> String {
        format!("/jobs/{}/tasks/{}/output", self.job, self.task.index)
    }

    /// `path`, with a query that chooses this stream and has these fields too.
    pub(super) fn address(&self, path: &str, fields: &[(&str, String)]) -> String {
        let stderr = self.is_stderr.then(|| ("stderr", "true".to_owned()));
        address(path, Vec::from_iter(stderr.iter().chain(fields)))
    }

    pub(super) async fn read(&self, viewer: &Viewer, position: Position) -> Result<Part, Failure> {
        let log = self.log();
        if let Some(from) = position.from.map(|from| from.min(LARGEST_OFFSET)) {
            let offset = from.saturating_sub(CONTEXT_BYTES);
            let bytes = log.read(&viewer.visitor, offset).await?;
            let is_last = (bytes.len() as u64) < CHUNK_BYTES;
            return draw(offset, bytes, is_last, move |window| Part::starting(from, window)).await;
        }
        let to = match position.to {
            Some(to) => to.min(LARGEST_OFFSET),
            None => log.size(&viewer.visitor).await?,
        };
        let offset = to.saturating_sub(CHUNK_BYTES);
        let mut bytes = log.read(&viewer.visitor, offset).await?;
        bytes.truncate((to - offset) as usize);
        // A log that has expired is empty wherever it is read.
        let offset = if bytes.is_empty() { 0 } else { offset };
        draw(offset, bytes, position.to.is_none(), Part::ending).await
    }
}

async fn draw(
    offset: u64,
    bytes: Bytes,
    is_last: bool,
    part_of: impl FnOnce(&Window<'_>) -> Part + Send + 'static,
) -> Result<Part, Failure> {
    off_thread(move || part_of(&Window { offset, bytes: &bytes, is_last })).await
}

/// Playing output takes long enough to hold up other requests, so it is done on another thread.
pub(super) async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Failure> {
    web::block(work).await.map_err(|_| failure!(Unavailable, "the manager is stopping"))
}
