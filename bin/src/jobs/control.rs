use rota_client::Client;
use rota_model::units::{Mib, Span};

use rota_protocol::Code;
use rota_protocol::calls::{self, Action, Control};

use super::target::{Target, TargetList, whole_jobs};
use crate::output;

#[derive(clap::Args)]
pub(crate) struct Targets {
    /// Job ids, ID.INDEX for one task, or `last`
    #[arg(required = true, value_name = "IDS")]
    targets: Vec<TargetList>,
}

impl Targets {
    /// One that is refused does not stop the rest.
    pub(crate) async fn apply(self, action: Action) -> anyhow::Result<()> {
        let (mut client, mut last_refusal) = (Client::from_env()?, None);
        for target in self.targets.iter().flat_map(|list| &list.0) {
            let job = target.job(&mut client).await?;
            match client.call(Control { job, task: target.task, action }).await {
                Err(failure) if failure.code == Code::Unreachable => return Err(failure.into()),
                Err(refusal) => last_refusal.replace(refusal).into_iter().for_each(output::note),
                Ok(()) => {}
            }
        }
        last_refusal.map_or(Ok(()), |refusal| Err(refusal.into()))
    }
}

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
        Targets { targets: vec![TargetList(vec![self.target])] }
            .apply(Action::Signal(self.signal))
            .await
    }
}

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
        let (memory_mib, time_limit) = (self.mem.map(|it| it.0), self.time.map(|it| it.0));
        for job in whole_jobs(&self.jobs, &mut client).await? {
            let count = client.call(calls::Retry { job, memory_mib, time_limit }).await?;
            output::note(format_args!("{count} task(s) of job {job} will run again"));
            output::line(job)?;
        }
        Ok(())
    }
}
