//! Finding the allocation that a step is for.

use anyhow::{Context, bail};
use rota_client::Client;
use rota_client::attach::PATIENCE;
use rota_client::home::Home;
use rota_model::{JobId, TaskIndex};
use rota_protocol::allocation::AllocationSocket;
use rota_protocol::calls::{GetAllocation, GetCommand};
use rota_protocol::endpoint::Endpoint;

use crate::ids::SlurmId;
use crate::process::variable;
use crate::settings::Settings;
use crate::variables::{self, Run, Variables};

/// A running task of a Slurm job.
pub(crate) struct Task {
    endpoint: Endpoint,
    /// As the manager at `endpoint` knows it.
    pub(super) job: JobId,
    /// As its user knows it. That is another id if the job came through a router.
    pub(super) shown_job: JobId,
    pub(super) index: TaskIndex,
    pub(super) settings: Settings,
    /// The job's own variables, unless this process has them already.
    pub(super) variables: Variables,
}

impl Task {
    /// The task that `--jobid` names, or else the one that this process is part of, if any.
    pub(crate) async fn find(named: Option<&str>) -> anyhow::Result<Option<Self>> {
        match named.filter(|&id| id != variable("SLURM_JOB_ID") || Settings::inherited().is_none())
        {
            Some(id) => Self::named(id).await.map(Some),
            None => Self::enclosing(),
        }
    }

    /// The task that this process is part of. The command of `salloc` is not on the job's nodes, so it
    /// has no allocation socket and calls the manager itself.
    fn enclosing() -> anyhow::Result<Option<Self>> {
        let ids = variable("ROTA_JOB_ID").parse().ok().zip(variable("ROTA_TASK_ID").parse().ok());
        let Some(((shown_job, index), settings)) = ids.zip(Settings::inherited()) else {
            return Ok(None);
        };
        let (job, endpoint) = match AllocationSocket::from_env() {
            Some(socket) => (socket.attempt.job, Endpoint::Allocation(socket)),
            None => (shown_job, Home::from_env()?.endpoint()?),
        };
        let variables = Variables::default();
        Ok(Some(Self { endpoint, job, shown_job, index, settings, variables }))
    }

    async fn named(id: &str) -> anyhow::Result<Self> {
        let endpoint = Home::from_env()?.endpoint()?;
        let mut client = Client::at(endpoint.clone());
        let mut id = SlurmId::read(id)?;
        let view = id.find(&mut client).await?;
        let job = view.id;
        let index = match id.tasks.and_then(|tasks| tasks.index_at(0)) {
            Some(index) => index,
            None if view.array.is_some() => {
                bail!("job {job} is an array; name one member, as {job}_INDEX")
            }
            None => 0,
        };
        let command = client.call(GetCommand { job }).await?;
        let settings = Settings::within(&command.env).with_context(|| {
            format!("job {job} was not made by sbatch or salloc; use `rota exec`")
        })?;
        let (attempt, nodes) = client.call(GetAllocation { job, task: index }).await?;
        let run = Run::new(job, index, attempt, &nodes);
        let variables = variables::of_job(&settings, &run);
        Ok(Self { endpoint, job, shown_job: job, index, settings, variables })
    }

    /// A client that outlasts a restart of the manager.
    pub(super) fn client(&self) -> Client {
        let mut client = Client::at(self.endpoint.clone());
        client.set_patience(PATIENCE);
        client
    }

    /// One of the job's variables, as its script has it.
    pub(super) fn variable(&self, name: &str) -> Option<String> {
        let own = self.variables.0.iter().find(|(known, _)| *known == name);
        own.map(|(_, value)| value.clone()).or_else(|| std::env::var(name).ok())
    }
}
