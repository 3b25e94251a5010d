//! The commands that act on jobs: cancel, hold, release, requeue, signal and retry.

use rota_client::Client;
use rota_model::units::{Mib, Span};
use rota_protocol::Code;
use rota_protocol::calls::{self, Action, Control};
use rota_submit::{Target, TargetList, whole_jobs};

use crate::output;

/// The arguments of `rota cancel`, `hold`, `release` and `requeue`.
#[derive(clap::Args)]
pub(crate) struct Targets {
    /// Job ids, ID.INDEX for one task, or `last`
    #[arg(required = true, value_name = "IDS")]
    targets: Vec<TargetList>,
}

impl Targets {
    pub(crate) async fn apply(self, action: Action) -> anyhow::Result<()> {
        apply(action, self.targets.into_iter().flat_map(|list| list.0)).await
    }
}

/// Acts on every target, even after one is refused. Each refusal is reported, the last as the error.
async fn apply(action: Action, targets: impl IntoIterator<Item = Target>) -> anyhow::Result<()> {
    let mut client = Client::from_env()?;
    let mut last_refusal = None;
    for target in targets {
        let job = target.job(&mut client).await?;
        match client.call(Control { job, task: target.task, action }).await {
            Ok(()) => {}
            Err(failure) if failure.code == Code::Unreachable => return Err(failure.into()),
            Err(refusal) => {
                output::notes(last_refusal);
                last_refusal = Some(refusal);
            }
        }
    }
    match last_refusal {
        Some(refusal) => Err(refusal.into()),
        None => Ok(()),
    }
}

/// The arguments of `rota signal`.
#[derive(clap::Args)]
pub(crate) struct Signal {
    #[arg(value_name = "ID")]
    target: Target,
    /// A name such as USR1, or a number
    #[arg(value_parser = rota_slurm::signal)]
    signal: i32,
}

impl Signal {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        apply(Action::Signal(self.signal), [self.target]).await
    }
}

/// The arguments of `rota retry`.
#[derive(clap::Args)]
pub(crate) struct Retry {
    /// Parents first
    #[arg(required = true, value_name = "IDS")]
    jobs: Vec<TargetList>,
    /// A new memory limit
    #[arg(long, value_name = "SIZE")]
    mem: Option<Mib>,
    /// A new time limit
    #[arg(long, value_name = "DURATION")]
    time: Option<Span>,
}

impl Retry {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let mut client = Client::from_env()?;
        let memory_mib = self.mem.map(|memory| memory.0);
        let time_limit = self.time.map(|time| time.0);
        for job in whole_jobs(&self.jobs, &mut client).await? {
            let count = client.call(calls::Retry { job, memory_mib, time_limit }).await?;
            output::note(format_args!("{count} task(s) of job {job} will run again"));
            output::line(job)?;
        }
        Ok(())
    }
}
