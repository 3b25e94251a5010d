//! `rota wait`.

use std::process::ExitCode;
use std::time::Duration;

use rota_client::Client;
use rota_client::attach::PATIENCE;
use rota_model::units::Span;
use rota_model::view::{JobView, State};
use rota_protocol::calls::WaitForJob;
use rota_submit::{TargetList, whole_jobs};

use super::progress::Progress;
use super::summary::describe_end;
use crate::{exit, output};

/// How long one call waits, with a bar to redraw and without.
const REDRAW_PERIOD: Duration = Duration::from_millis(200);
const LONG_POLL: Duration = Duration::from_secs(30);

// The arguments of `rota wait`.
#[derive(clap::Args)]
pub(crate) struct Wait {
    /// Job ids, or `last`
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
        client.set_patience(PATIENCE);
        let progress = Progress::new();
        let timeout = self.timeout.map_or(Duration::MAX, |timeout| timeout.0);
        let waited =
            tokio::time::timeout(timeout, wait_for_all(&mut client, &mut jobs, &progress)).await;
        progress.clear();
        let Ok(outcome) = waited else {
            output::note("the timeout has passed, and the jobs go on");
            return Ok(exit::timed_out());
        };
        outcome?;

        let unsuccessful: Vec<_> =
            jobs.iter().filter(|job| job.state != State::Succeeded).map(describe_end).collect();
        output::notes(&unsuccessful);
        if self.json {
            output::json(&jobs)?;
        }
        Ok(exit::success_if(unsuccessful.is_empty()))
    }
}

/// Replaces each job with its view at its end.
async fn wait_for_all(
    client: &mut Client,
    jobs: &mut [JobView],
    progress: &Progress,
) -> anyhow::Result<()> {
    let timeout = if progress.is_hidden() { LONG_POLL } else { REDRAW_PERIOD };
    for index in 0..jobs.len() {
        while !jobs[index].state.is_finished() {
            progress.show(jobs);
            jobs[index] = client.call(WaitForJob { job: jobs[index].id, timeout }).await?;
        }
    }
    Ok(())
}
