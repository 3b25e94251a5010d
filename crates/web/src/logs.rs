//! Reading the output that a task's node keeps.

use actix_web::web::Bytes;
use rota_model::view::TaskView;
use rota_model::{JobId, Name, TaskIndex};
use rota_protocol::agent::LogName;
use rota_protocol::calls::{ListTasks, ReadLog};
use rota_protocol::{Failure, failure};

use crate::auth::Visitor;

/// What one read gives, unless it reaches the end.
pub(crate) const CHUNK_BYTES: u64 = 1 << 20;
/// Past the end of any log, and small enough for any file system to seek to.
pub(crate) const LARGEST_OFFSET: u64 = 1 << 40;
/// The search for a log's end looks this many times further at each try, until it is past it.
const STRIDE: u64 = 16;

/// The stdout or the stderr of a task's latest attempt.
pub(crate) struct Log {
    name: LogName,
    /// A task that has never started has none, and its log is empty.
    node: Option<Name>,
    /// How much the node kept, once the attempt has ended. Until then it is 0.
    pub(crate) final_bytes: u64,
}

pub(crate) async fn find_task(
    visitor: &Visitor,
    job: JobId,
    index: TaskIndex,
) -> Result<TaskView, Failure> {
    let listing = ListTasks { job, from: index, limit: 1, ..ListTasks::default() };
    let task = visitor.call(listing).await?.tasks.into_iter().find(|task| task.index == index);
    task.ok_or_else(|| failure!(NotFound, "job {job} has no task {index}"))
}

impl Log {
    pub(crate) fn of(job: JobId, task: &TaskView, stderr: bool) -> Self {
        Self {
            name: LogName { job, task: task.index.into(), attempt: task.attempt, step: 0, stderr },
            node: task.node.clone(),
            final_bytes: if stderr { task.stderr_bytes } else { task.stdout_bytes },
        }
    }

    /// Up to [`CHUNK_BYTES`] from `offset` on, or nothing if no more has been written.
    pub(crate) async fn read(&self, visitor: &Visitor, offset: u64) -> Result<Bytes, Failure> {
        let Some(node) = self.node.clone() else { return Ok(Bytes::new()) };
        visitor.call(ReadLog { log: self.name, node, offset: offset.min(LARGEST_OFFSET) }).await
    }

    /// How much has been written. A node cannot be asked that, so this halves its way to the end.
    pub(crate) async fn size(&self, visitor: &Visitor) -> Result<u64, Failure> {
        if self.final_bytes > 0 {
            return Ok(self.final_bytes);
        }
        let mut at_least = 0;
        let mut at_most = LARGEST_OFFSET;
        while at_least < at_most {
            let middle = at_least.midpoint(at_most).min(at_least * STRIDE);
            let offset = if at_most - at_least > CHUNK_BYTES { middle } else { at_least };
            match self.read(visitor, offset).await?.len() as u64 {
                0 => at_most = offset,
                CHUNK_BYTES => at_least = offset + CHUNK_BYTES,
                rest => return Ok(offset + rest),
            }
        }
        Ok(at_least)
    }
}
