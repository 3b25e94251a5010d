//! What is said of a job that did not succeed.

use std::fmt::Write;

use rota_client::Client;
use rota_model::report::FailureGroup;
use rota_model::view::{JobView, Reason, State};
use rota_protocol::calls::ListFailures;

use crate::output::{or_dash, plain_lines};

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

/// How many tasks of an array have failed, and why.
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
    // An older manager does not know the call, and the count must still be told.
    let causes = client.call(ListFailures { job: id }).await.unwrap_or_default();
    // The rank that brought a gang down may not be among the examples.
    let examples = causes.iter().flat_map(|cause| &cause.examples);
    let mut shown = examples.filter_map(|example| example.message.as_ref());
    if let Some(message) = &job.message
        && !shown.any(|other| message.ends_with(other))
    {
        write!(summary, ": {}", plain_lines(message))?;
    }
    Ok(format!("{summary}\n{}", describe_causes(job, &causes)))
}

/// Each cause with its examples, and then what to do about them.
pub(crate) fn describe_causes(job: &JobView, causes: &[FailureGroup]) -> String {
    let id = job.id;
    let mut lines: Vec<String> =
        causes.iter().map(|cause| plain_lines(&cause.to_string())).collect();
    lines.push(format!("See `rota tasks {id} --failed` and `rota logs {id} --failed --stderr`."));
    if !job.state.is_finished() {
        return lines.join("\n");
    }
    lines.push(format!("To run them again: `rota retry {id}`."));
    for (reason, option) in
        [(Reason::OutOfMemory, "--mem SIZE"), (Reason::TimeLimit, "--time DURATION")]
    {
        if causes.iter().any(|cause| cause.reason == Some(reason)) {
            let only = if causes.len() > 1 { format!(" --reason {reason}") } else { String::new() };
            lines.push(format!("With a higher limit: `rota retry {id}{only} {option}`."));
        }
    }
    lines.join("\n")
}

fn detail(message: Option<&str>, exit_code: Option<i32>) -> String {
    message.map_or_else(|| format!("exit code {}", or_dash(exit_code)), str::to_owned)
}
