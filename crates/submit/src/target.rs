//! How a user names jobs and tasks.

use std::str::FromStr;

use rota_client::Client;
use rota_model::{Invalid, JobId, TaskIndex, invalid};
use rota_protocol::Failure;
use rota_protocol::calls::LastJob;

/// A job or one of its tasks: `12`, `12.3`, `last` or `last.3`.
#[derive(Clone, Copy)]
pub struct Target {
    /// `None` stands for the caller's last job.
    job: Option<JobId>,
    pub task: Option<TaskIndex>,
}

impl FromStr for Target {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let malformed = || invalid!("write a job's id, ID.INDEX for one task, or `last`");
        let (job, task) = match text.split_once('.') {
            Some((job, task)) => (job, Some(task.parse().map_err(|_| malformed())?)),
            None => (text, None),
        };
        let job = job.trim();
        if job.eq_ignore_ascii_case("last") {
            return Ok(Self { job: None, task });
        }
        Ok(Self { job: Some(job.parse().map_err(|_| malformed())?), task })
    }
}

impl Target {
    /// The job's id. Only `last` needs the manager.
    pub async fn job(self, client: &mut Client) -> Result<JobId, Failure> {
        match self.job {
            Some(job) => Ok(job),
            None => client.call(LastJob {}).await,
        }
    }

    /// The job's id, for a command that has no meaning for one task.
    pub async fn whole_job(self, client: &mut Client) -> Result<JobId, Failure> {
        match self.task {
            Some(_) => Err(invalid!("this takes a whole job; leave out the task").into()),
            None => self.job(client).await,
        }
    }
}

/// Targets in one argument, separated by spaces or commas.
#[derive(Clone)]
pub struct TargetList(pub Vec<Target>);

impl FromStr for TargetList {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let is_separator = |letter: char| letter == ',' || letter.is_whitespace();
        let words = text.split(is_separator).filter(|word| !word.is_empty());
        let targets = words.map(str::parse).collect::<Result<Vec<_>, _>>()?;
        if targets.is_empty() {
            return Err(invalid!("it is empty; give a job's id"));
        }
        Ok(Self(targets))
    }
}

/// The id of every job in the lists, none of which may name a task.
pub async fn whole_jobs(lists: &[TargetList], client: &mut Client) -> Result<Vec<JobId>, Failure> {
    let mut jobs = Vec::new();
    for target in lists.iter().flat_map(|list| &list.0) {
        jobs.push(target.whole_job(client).await?);
    }
    Ok(jobs)
}
