//! What is said of a job that did not succeed.

use std::fmt::Write;

use rota_client::Client;
use rota_model::JobId;
use rota_model::view::{JobView, State, TaskView};
use rota_protocol::agent::LogName;
use rota_protocol::calls::ReadLog;

use super::tasks::TaskPages;
use crate::output::{in_brackets, or_dash};

const FAILURES_SHOWN: usize = 10;
/// How much of the end of a failed task's stderr is shown.
const TAIL_LINES: usize = 5;
const TAIL_BYTES: u64 = 2048;

/// One line on how a job ended.
pub(super) fn describe_end(job: &JobView) -> String {
    let id = job.id;
    match (job.state, job.reason) {
        (State::Failed, Some(reason)) => {
            format!("job {id} failed ({reason}): {}", detail(job.message.as_deref(), job.exit_code))
        }
        (State::Cancelled, _) => format!("job {id} was cancelled"),
        (state, _) => format!("job {id} {state}"),
    }
}

/// The first failed tasks of an array, each with the end of its stderr.
pub(super) async fn describe_failures(
    client: &mut Client,
    job: &JobView,
) -> anyhow::Result<String> {
    let id = job.id;
    let counts = job.tasks;
    let mut summary = format!("{} of {} tasks failed in job {id}", counts.failed, counts.total());
    if counts.cancelled > 0 {
        write!(summary, ", and {} were cancelled", counts.cancelled)?;
    }
    let mut pages = TaskPages::new(id, None, &[State::Failed]);
    for task in pages.fetch_at_least(client, FAILURES_SHOWN).await?.iter().take(FAILURES_SHOWN) {
        let entry = in_brackets(task.entry.as_ref());
        let detail = detail(task.message.as_deref(), task.exit_code);
        write!(summary, "\n  task {}{entry}: {}, {detail}", task.index, or_dash(task.reason))?;
        for line in stderr_tail(client, id, task).await {
            write!(summary, "\n    | {line}")?;
        }
    }
    write!(summary, "\nSee `rota tasks {id} --failed`, or run them again with `rota retry {id}`.")?;
    Ok(summary)
}

fn detail(message: Option<&str>, exit_code: Option<i32>) -> String {
    message.map_or_else(|| format!("exit code {}", or_dash(exit_code)), str::to_owned)
}

/// Empty if the task's node cannot be asked.
async fn stderr_tail(client: &mut Client, job: JobId, task: &TaskView) -> Vec<String> {
    let Some(node) = task.node.clone() else { return Vec::new() };
    if task.stderr_bytes == 0 {
        return Vec::new();
    }
    let log =
        LogName { job, task: task.index.into(), attempt: task.attempt, step: 0, stderr: true };
    let offset = task.stderr_bytes.saturating_sub(TAIL_BYTES);
    let tail = client.call(ReadLog { log, node, offset }).await.unwrap_or_default();
    let mut lines: Vec<_> = String::from_utf8_lossy(&tail).lines().map(str::to_owned).collect();
    lines.split_off(lines.len().saturating_sub(TAIL_LINES))
}
