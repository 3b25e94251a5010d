use std::fmt::Write;
use std::process::ExitCode;

use rota_client::Client;
use rota_model::view::{JobView, Reason, State, TaskView};
use rota_protocol::agent::LogName;
use rota_protocol::calls::{Events, ListTasks, ReadLog};
use tokio::signal::unix::{SignalKind, signal};

use super::follow::{Follower, Streams};
use super::options::JobOptions;
use super::wait::{LONG_PATIENCE, Progress, describe_end};
use crate::output::{self, or_dash};

const FAILURES_SHOWN: usize = 10;
const ECHO_PERIOD: std::time::Duration = std::time::Duration::from_millis(15);
const TAIL_LINES: usize = 5;
const TAIL_BYTES: u64 = 2048;

#[derive(clap::Args)]
pub(crate) struct Run {
    /// Begin each line with its task's index
    #[arg(long)]
    tag: bool,
    /// Give it a terminal, as for a shell
    #[arg(long, conflicts_with_all = ["tag", "output", "array", "each_line", "gang"])]
    pty: bool,
    #[command(flatten)]
    job: JobOptions,
}

impl Run {
    pub(crate) async fn run(self) -> anyhow::Result<ExitCode> {
        let draft = self.job.into_draft()?;
        let mut client = crate::daemons::client_or_start().await?;
        let mut job = draft.resolve(&mut client).await?;
        let tasks = job.validate()?;
        let (is_many, first) = (tasks.count() > 1, tasks.index_at(0).unwrap_or(0));
        if !is_many {
            super::terminal::attach(&mut job.command, self.pty)?;
        }
        let command = job.command.clone();
        // With a key the job may be an old one, whose events are gone.
        let cursor =
            Some(client.call(Events::default()).await?.cursor).filter(|_| job.spec.key.is_none());
        let (mut interrupt, mut terminate) =
            (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let id = client.submit(job).await?;
        client.set_patience(LONG_PATIENCE);

        let progress = if is_many { Progress::new() } else { Progress::hidden() };
        let mut follower = Follower::new(id, None, Streams::Both, progress);
        (follower.whole_lines, follower.tag) = (is_many, self.tag);
        if self.pty {
            follower.poll_period = ECHO_PERIOD;
        }
        let mut stopped_by = None;
        let ended = {
            let mut feeding = std::pin::pin!(super::terminal::feed(id, first, (0, 0), &command));
            let mut following = std::pin::pin!(follower.follow(&mut client, cursor));
            loop {
                let number = tokio::select! {
                    ended = &mut following => break ended,
                    Err(error) = &mut feeding => break Err(error),
                    _ = interrupt.recv() => 2,
                    _ = terminate.recv() => 15,
                };
                if stopped_by.replace(number).is_some() {
                    return Ok(ExitCode::from(128 + number));
                }
                output::note(format_args!("cancelling job {id}; interrupt again to leave at once"));
                Client::from_env()?.cancel(id).await?;
            }
        };
        follower.progress.bar.finish_and_clear();
        if ended.as_ref().is_err_and(output::is_closed_pipe) {
            client.cancel(id).await?;
        }
        let job = ended?;
        if is_many && job.tasks.failed > 0 {
            output::note(summarise_failures(&mut client, &job).await?);
        } else if job.state != State::Succeeded && job.reason != Some(Reason::ExitCode) {
            output::note(describe_end(&job));
        }
        Ok(ExitCode::from(match (job.state, stopped_by, job.exit_code) {
            (State::Succeeded, ..) => 0,
            (_, Some(number), _) => 128 + number,
            (_, _, Some(code @ 1..=255)) if !is_many => code as u8,
            _ => 1,
        }))
    }
}

async fn summarise_failures(client: &mut Client, job: &JobView) -> anyhow::Result<String> {
    let (id, counts) = (job.id, job.tasks);
    let mut summary = format!("{} of {} tasks failed in job {id}", counts.failed, counts.total());
    if counts.cancelled > 0 {
        write!(summary, ", and {} were cancelled", counts.cancelled)?;
    }
    let (mut failed, mut next) = (Vec::new(), Some(0));
    while let Some(from) = next.filter(|_| failed.len() < FAILURES_SHOWN) {
        let page = client
            .call(ListTasks { job: id, from, limit: usize::MAX, states: vec![State::Failed] })
            .await?;
        failed.extend(page.tasks);
        next = page.next;
    }
    for task in failed.iter().take(FAILURES_SHOWN) {
        let entry = task.entry.as_ref().map(|entry| format!(" ({entry})")).unwrap_or_default();
        let detail = task
            .message
            .clone()
            .unwrap_or_else(|| format!("exit code {}", or_dash(task.exit_code)));
        write!(summary, "\n  task {}{entry}: {}, {detail}", task.index, or_dash(task.reason))?;
        for line in stderr_tail(client, job, task).await {
            write!(summary, "\n    | {line}")?;
        }
    }
    write!(summary, "\nSee `rota tasks {id} --failed`, or run them again with `rota retry {id}`.")?;
    Ok(summary)
}

async fn stderr_tail(client: &mut Client, job: &JobView, task: &TaskView) -> Vec<String> {
    let Some(node) = task.node.clone().filter(|_| task.stderr_bytes > 0) else { return Vec::new() };
    let log = LogName {
        job: job.id,
        task: task.index.into(),
        attempt: task.attempt,
        step: 0,
        stderr: true,
    };
    let tail = client
        .call(ReadLog { log, node, offset: task.stderr_bytes.saturating_sub(TAIL_BYTES) })
        .await;
    let lines: Vec<_> =
        String::from_utf8_lossy(&tail.unwrap_or_default()).lines().map(str::to_owned).collect();
    lines[lines.len().saturating_sub(TAIL_LINES)..].to_vec()
}
