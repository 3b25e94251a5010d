use rota_model::{JobId, Name, TaskIndex};
use rota_protocol::agent::{Answer, Exit, Query};
use rota_protocol::calls::{GetAllocation, StartStep, Tunnel, WaitForStep};
use rota_protocol::handshake::Caller;
use rota_protocol::{Document, Failure, failure};

use super::Serve;
use super::jobs::find_remote;
use crate::Cluster;
use crate::cluster::{Reply, ask};
use crate::jobs::ToJobs;
use crate::session::{Notice, StepRequest};

impl Serve for GetAllocation {
    async fn serve(self, cluster: &Cluster, caller: &Caller) -> Result<(u32, Vec<Name>), Failure> {
        match find_remote(cluster, caller, (self.job, self.task.into()), "").await? {
            Some(remote) => remote.allocation(self.task).await,
            None => forward(cluster, self.job, self.task, StepRequest::Allocation).await,
        }
    }
}

impl Serve for StartStep {
    async fn serve(self, cluster: &Cluster, caller: &Caller) -> Result<(), Failure> {
        self.command.validate()?;
        if let Some(remote) = find_remote(cluster, caller, (self.job, self.task.into()), "").await?
        {
            return remote.call(Self { job: remote.job(), ..self }).await;
        }
        let (member, step, command) = (self.member, self.step, Document::new(&self.command));
        forward(cluster, self.job, self.task, |reply| StepRequest::Start {
            member,
            step,
            command,
            reply,
        })
        .await
    }
}

impl Serve for WaitForStep {
    async fn serve(self, cluster: &Cluster, caller: &Caller) -> Result<Option<Exit>, Failure> {
        if let Some(remote) = find_remote(cluster, caller, (self.job, self.task.into()), "").await?
        {
            return remote.call(Self { job: remote.job(), ..self }).await;
        }
        let exit =
            forward(cluster, self.job, self.task, |reply| StepRequest::Wait(self.step, reply));
        tokio::time::timeout(self.timeout.min(super::jobs::LONGEST_POLL), exit)
            .await
            .ok()
            .transpose()
    }
}

impl Serve for Tunnel {
    async fn serve(
        self,
        cluster: &Cluster,
        caller: &Caller,
    ) -> Result<Option<bytes::Bytes>, Failure> {
        let Tunnel { job, task, id, step } = self;
        if let Some(remote) = find_remote(cluster, caller, (job, task.into()), "").await? {
            return remote.call(Tunnel { job: remote.job(), task, id, step }).await;
        }
        let (_, nodes) = forward(cluster, job, task, StepRequest::Allocation).await?;
        // A gang's tasks are its members, in order.
        let is_gang = super::find(cluster, job).await?.tasks.total() == nodes.len() as u64;
        let node = nodes
            .get(task as usize)
            .filter(|_| is_gang)
            .or(nodes.first())
            .cloned()
            .unwrap_or_default();
        match super::tasks::query(cluster, node, Query::Tunnel { job, id, step }).await? {
            Answer::Tunnel(data) => Ok(data),
            _ => Err(super::tasks::confused()),
        }
    }
}

async fn forward<T>(
    cluster: &Cluster,
    job: JobId,
    task: TaskIndex,
    request: impl FnOnce(Reply<T>) -> StepRequest,
) -> Result<T, Failure> {
    let answer =
        ask(&cluster.jobs, |reply| ToJobs::Forward(job, Notice::Step(task, request(reply)))).await;
    answer.map_err(|_| match cluster.mode().recovering {
        // The client tries again, as it does for a manager that is still starting.
        true => failure!(Unreachable, "the manager is waiting for its nodes to report"),
        false => {
            failure!(Refused, "task {job}.{task} is not running, or has no such step or member")
        }
    })
}
