use std::io::IsTerminal;
use std::process::ExitCode;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use rota_client::Client;
use rota_model::JobId;
use rota_model::units::Span;
use rota_model::view::{JobView, State};
use rota_protocol::calls::WaitForJob;

use super::target::{TargetList, whole_jobs};
use crate::output::{self, or_dash};

/// How long a command that is already waiting will wait for its manager to come back.
pub(super) const LONG_PATIENCE: Duration = Duration::from_secs(600);

#[derive(clap::Args)]
pub(crate) struct Wait {
    #[arg(required = true, value_name = "IDS")]
    jobs: Vec<TargetList>,
    /// Give up after this long, and exit 124
    #[arg(long, value_name = "DURATION")]
    timeout: Option<Span>,
    /// Print the ended jobs as one JSON array
    #[arg(long)]
    json: bool,
}

impl Wait {
    pub(crate) async fn run(self) -> anyhow::Result<ExitCode> {
        let mut client = Client::from_env()?;
        let mut jobs = Vec::new();
        for id in whole_jobs(&self.jobs, &mut client).await? {
            jobs.push(client.job(id).await?);
        }
        client.set_patience(LONG_PATIENCE);
        let progress = Progress::new();
        let timeout = self.timeout.map_or(Duration::MAX, |timeout| timeout.0);
        let waited =
            tokio::time::timeout(timeout, wait_for_all(&mut client, &mut jobs, &progress)).await;
        progress.bar.finish_and_clear();
        let Ok(outcome) = waited else {
            output::note("the timeout has passed, and the jobs go on");
            return Ok(ExitCode::from(124));
        };
        outcome?;
        let unsuccessful: Vec<_> =
            jobs.iter().filter(|job| job.state != State::Succeeded).collect();
        unsuccessful.iter().for_each(|job| output::note(describe_end(job)));
        if self.json {
            output::json(&jobs)?;
        }
        Ok(ExitCode::from(u8::from(!unsuccessful.is_empty())))
    }
}

async fn wait_for_all(
    client: &mut Client,
    jobs: &mut [JobView],
    progress: &Progress,
) -> anyhow::Result<()> {
    let timeout =
        if progress.bar.is_hidden() { Duration::from_secs(30) } else { Duration::from_millis(200) };
    for at in 0..jobs.len() {
        while !jobs[at].state.is_finished() {
            progress.show(jobs);
            jobs[at] = client.call(WaitForJob { job: jobs[at].id, timeout }).await?;
        }
    }
    Ok(())
}

pub(super) fn describe_end(job: &JobView) -> String {
    let id: JobId = job.id;
    match (job.state, job.reason) {
        (State::Failed, Some(reason)) => {
            let detail = job
                .message
                .clone()
                .unwrap_or_else(|| format!("exit code {}", or_dash(job.exit_code)));
            format!("job {id} failed ({reason}): {detail}")
        }
        (State::Cancelled, _) => format!("job {id} was cancelled"),
        (state, _) => format!("job {id} {state}"),
    }
}

/// Drawn only on a terminal.
pub(super) struct Progress {
    pub(super) bar: ProgressBar,
}

impl Progress {
    pub(super) fn new() -> Self {
        if !std::io::stderr().is_terminal() {
            return Self::hidden();
        }
        let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {elapsed} {wide_msg}");
        Self {
            bar: ProgressBar::new(1)
                .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar())),
        }
    }

    pub(super) fn hidden() -> Self {
        Self { bar: ProgressBar::hidden() }
    }

    pub(super) fn show(&self, jobs: &[JobView]) {
        if self.bar.is_hidden() {
            return;
        }
        let sum = |count: fn(&JobView) -> u64| jobs.iter().map(count).sum::<u64>();
        let reason =
            jobs.iter().filter(|job| job.state == State::Pending).find_map(|job| job.reason);
        let reason = reason.map(|reason| format!(", waiting ({reason})")).unwrap_or_default();
        self.bar.set_length(sum(|job| job.tasks.total()));
        self.bar.set_position(sum(|job| job.tasks.finished()));
        let (running, failed) = (sum(|job| job.tasks.running), sum(|job| job.tasks.failed));
        self.bar.set_message(format!("{running} running, {failed} failed{reason}"));
    }
}
