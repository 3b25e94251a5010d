use std::str::FromStr;

use rota_client::Client;
use rota_model::{Invalid, JobId, TaskIndex, invalid};
use rota_protocol::Failure;
use rota_protocol::calls::LastJob;

/// `12`, `12.3`, `last` or `last.3`.
#[derive(Clone, Copy)]
pub(crate) struct Target {
    job: Option<JobId>,
    pub(crate) task: Option<TaskIndex>,
}

impl FromStr for Target {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (job, task) =
            text.split_once('.').map_or((text, None), |(job, task)| (job, Some(task)));
        let job = Some(job.trim())
            .filter(|job| !job.eq_ignore_ascii_case("last"))
            .map(str::parse)
            .transpose();
        match (job, task.map(str::parse).transpose()) {
            (Ok(job), Ok(task)) => Ok(Self { job, task }),
            _ => Err(invalid!("write a job's id, ID.INDEX for one task, or `last`")),
        }
    }
}

impl Target {
    pub(crate) async fn job(self, client: &mut Client) -> Result<JobId, Failure> {
        match self.job {
            Some(job) => Ok(job),
            None => client.call(LastJob {}).await,
        }
    }

    /// For a command that has no meaning for one task.
    pub(crate) async fn whole_job(self, client: &mut Client) -> Result<JobId, Failure> {
        match self.task {
            Some(_) => Err(invalid!("this takes a whole job; leave out the task").into()),
            None => self.job(client).await,
        }
    }
}

/// Ids separated by spaces or commas, in one argument.
#[derive(Clone)]
pub(crate) struct TargetList(pub(crate) Vec<Target>);

impl FromStr for TargetList {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let words =
            text.split(|it: char| it == ',' || it.is_whitespace()).filter(|word| !word.is_empty());
        let targets = words.map(str::parse).collect::<Result<Vec<_>, _>>()?;
        if targets.is_empty() {
            Err(invalid!("it is empty; give a job's id"))
        } else {
            Ok(Self(targets))
        }
    }
}

pub(crate) async fn whole_jobs(
    lists: &[TargetList],
    client: &mut Client,
) -> Result<Vec<JobId>, Failure> {
    let mut jobs = Vec::new();
    for target in lists.iter().flat_map(|list| &list.0) {
        jobs.push(target.whole_job(client).await?);
    }
    Ok(jobs)
}
