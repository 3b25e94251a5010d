//! `rota update` and `rota retry`.

use rota_client::Client;
use rota_model::{JobId, TaskIndex, TaskSet};
use rota_protocol::calls;
use rota_submit::{RetryOptions, TargetList, UpdateOptions, whole_jobs};

use super::control::Refusals;
use crate::output;

// The arguments of `rota update`.
#[derive(clap::Args)]
pub(crate) struct Update {
    /// Job ids, or `last`
    #[arg(required = true, value_name = "IDS")]
    jobs: Vec<TargetList>,
    #[command(flatten)]
    options: UpdateOptions,
}

impl Update {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let mut client = Client::from_env()?;
        let mut refusals = Refusals::default();
        for job in whole_jobs(&self.jobs, &mut client).await? {
            match self.options.call(job, &mut client).await {
                Ok(update) => refusals.note(client.call(update).await)?,
                Err(failure) => refusals.note(Err(failure))?,
            }
        }
        refusals.finish()
    }
}

// The arguments of `rota retry`.
#[derive(clap::Args)]
pub(crate) struct Retry {
    /// Job ids, parents first, or ID.INDEX for one task
    #[arg(required = true, value_name = "IDS")]
    targets: Vec<TargetList>,
    #[command(flatten)]
    options: RetryOptions,
}

impl Retry {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let mut client = Client::from_env()?;
        for (job, tasks) in self.tasks_by_job(&mut client).await? {
            let retry = self.options.call(job, tasks);
            let count = if retry.is_selective() {
                client.call(retry).await?
            } else {
                // Every release knows this call.
                let calls::RetryTasks { memory_mib, time_limit, .. } = retry;
                client.call(calls::Retry { job, memory_mib, time_limit }).await?
            };
            output::note(format_args!("{count} task(s) of job {job} will run again"));
            output::line(job)?;
        }
        Ok(())
    }

    /// Each job once, since it cannot be retried again until it has ended. It has no tasks if it is
    /// named as a whole.
    async fn tasks_by_job(
        &self,
        client: &mut Client,
    ) -> anyhow::Result<Vec<(JobId, Option<TaskSet>)>> {
        let mut named: Vec<(JobId, Vec<Option<TaskIndex>>)> = Vec::new();
        for target in self.targets.iter().flat_map(|list| &list.0) {
            let job = target.job(client).await?;
            match named.iter_mut().find(|(known, _)| *known == job) {
                Some((_, tasks)) => tasks.push(target.task),
                None => named.push((job, vec![target.task])),
            }
        }
        Ok(named.into_iter().map(|(job, tasks)| (job, as_set(tasks))).collect())
    }
}

fn as_set(tasks: Vec<Option<TaskIndex>>) -> Option<TaskSet> {
    let mut indexes: Vec<TaskIndex> = tasks.into_iter().collect::<Option<_>>()?;
    indexes.sort_unstable();
    TaskSet::of(indexes.into_iter())
}
