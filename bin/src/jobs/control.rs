//! The commands that act on jobs: cancel, hold, release, requeue and signal.

use rota_client::Client;
use rota_model::Name;
use rota_model::view::State;
use rota_protocol::calls::{Action, Control, ControlJobs};
use rota_protocol::{Code, Failure};
use rota_submit::{Target, TargetList};

use crate::output;

// The arguments of `rota cancel`, `hold`, `release` and `requeue`.
#[derive(clap::Args)]
pub(crate) struct Targets {
    /// Job ids, ID.INDEX for one task, or `last`
    #[arg(value_name = "IDS", required_unless_present = "Picker", conflicts_with = "Picker")]
    targets: Vec<TargetList>,
    #[command(flatten)]
    picker: Picker,
}

// The options that pick jobs without their ids. A job must fit all that are given.
#[derive(clap::Args)]
pub(crate) struct Picker {
    /// Only this user's jobs
    #[arg(long)]
    pub(crate) user: Option<Name>,
    /// Only jobs whose whole name fits this, such as 'sweep-*'
    #[arg(long, value_name = "GLOB")]
    pub(crate) name: Option<String>,
    /// Only jobs in these states, such as pending or running
    #[arg(long, value_delimiter = ',')]
    pub(crate) state: Vec<State>,
    /// Only this pool's jobs
    #[arg(long)]
    pub(crate) pool: Option<Name>,
}

impl Targets {
    pub(crate) async fn apply(self, action: Action) -> anyhow::Result<()> {
        if self.targets.is_empty() {
            return self.picker.apply(action).await;
        }
        apply(action, self.targets.into_iter().flat_map(|list| list.0)).await
    }
}

impl Picker {
    /// Prints the id of each job that it has acted on.
    async fn apply(self, action: Action) -> anyhow::Result<()> {
        let Self { user, name, state: states, pool } = self;
        let mut client = Client::from_env()?;
        let jobs = client.call(ControlJobs { user, name, states, pool, action }).await?;
        if jobs.is_empty() {
            output::note("no job fits, so nothing was done; see `rota jobs`");
        }
        for job in jobs {
            output::line(job)?;
        }
        Ok(())
    }
}

async fn apply(action: Action, targets: impl IntoIterator<Item = Target>) -> anyhow::Result<()> {
    let mut client = Client::from_env()?;
    let mut refusals = Refusals::default();
    for target in targets {
        let job = target.job(&mut client).await?;
        refusals.note(client.call(Control { job, task: target.task, action }).await)?;
    }
    refusals.finish()
}

/// Lets a command go on to its other jobs after one is refused. Each refusal is reported, and the
/// last is the command's error.
#[derive(Default)]
pub(super) struct Refusals {
    last: Option<Failure>,
}

impl Refusals {
    /// Takes in one job's outcome. It fails only if the manager is gone, when there is no point in
    /// going on.
    pub(super) fn note(&mut self, outcome: Result<(), Failure>) -> Result<(), Failure> {
        match outcome {
            Ok(()) => {}
            Err(failure) if failure.code == Code::Unreachable => return Err(failure),
            Err(refusal) => output::notes(self.last.replace(refusal)),
        }
        Ok(())
    }

    pub(super) fn finish(self) -> anyhow::Result<()> {
        match self.last {
            Some(refusal) => Err(refusal.into()),
            None => Ok(()),
        }
    }
}

// The arguments of `rota signal`.
#[derive(clap::Args)]
pub(crate) struct Signal {
    /// A job's id, ID.INDEX for one task, or `last`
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
