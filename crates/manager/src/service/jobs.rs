use std::sync::Arc;
use std::time::Duration;

use rota_model::JobId;
use rota_model::view::{Explanation, JobView, Reason, State};
use rota_protocol::calls::{
    Action, Control, Event, EventPage, Events, GetJob, LastJob, ListJobs, Retry, WaitForJob, Why,
};
use rota_protocol::handshake::Caller;
use rota_protocol::{Failure, failure};

use super::{PAGE_ROWS, Serve};
use crate::Cluster;
use crate::cluster::ask;
use crate::directory::ToDirectory;
use crate::jobs::ToJobs;
use crate::records::{JobRecord, keys};
use crate::scheduler::ToScheduler;
use crate::session::Notice;

pub(super) const LONGEST_POLL: Duration = Duration::from_secs(60);

pub(crate) async fn find(cluster: &Cluster, job: JobId) -> Result<Arc<JobView>, Failure> {
    let found = ask(&cluster.directory, |reply| ToDirectory::Get(job, reply)).await?;
    found.ok_or_else(|| failure!(NotFound, "there is no job {job}; see `rota jobs --all`"))
}

/// For what only the job's owner, or an admin, may do.
pub(super) async fn find_own(
    cluster: &Cluster,
    caller: &Caller,
    id: JobId,
) -> Result<Arc<JobView>, Failure> {
    let job = find(cluster, id).await?;
    caller.may_act_on(format_args!("job {id}"), &job.user).map(|()| job)
}

/// Checks that the task is the caller's own, and at a router, finds which member has it.
pub(super) async fn find_remote<'a>(
    cluster: &'a Cluster,
    caller: &Caller,
    (job, task): (JobId, u64),
    node: &str,
) -> Result<Option<crate::federation::Remote<'a>>, Failure> {
    let job = find_own(cluster, caller, job).await?;
    let Some(federation) = cluster.federation() else { return Ok(None) };
    federation.locate(cluster, &job, task, node).await.map(Some)
}

async fn annotate(cluster: &Cluster, jobs: Vec<Arc<JobView>>) -> Result<Vec<JobView>, Failure> {
    let jobs: Vec<_> = jobs.into_iter().map(Arc::unwrap_or_clone).collect();
    if jobs.iter().all(|job| job.state.is_finished()) {
        return Ok(jobs);
    }
    ask(&cluster.scheduler, |reply| ToScheduler::Annotate(jobs, reply)).await
}

impl Serve for GetJob {
    async fn serve(self, cluster: &Cluster, _: &Caller) -> Result<JobView, Failure> {
        Ok(annotate(cluster, vec![find(cluster, self.job).await?]).await?.swap_remove(0))
    }
}

impl Serve for LastJob {
    async fn serve(self, cluster: &Cluster, caller: &Caller) -> Result<JobId, Failure> {
        let latest =
            ask(&cluster.directory, |reply| ToDirectory::Latest(caller.user.clone(), reply))
                .await?;
        latest.ok_or_else(|| {
            failure!(NotFound, "there is no last job, since {} has submitted none", caller.user)
        })
    }
}

impl Serve for ListJobs {
    async fn serve(mut self, cluster: &Cluster, _: &Caller) -> Result<Vec<JobView>, Failure> {
        self.limit = self.limit.min(PAGE_ROWS);
        annotate(cluster, ask(&cluster.directory, |reply| ToDirectory::List(self, reply)).await?)
            .await
    }
}

impl Serve for WaitForJob {
    async fn serve(self, cluster: &Cluster, caller: &Caller) -> Result<JobView, Failure> {
        let ended = ask(&cluster.directory, |reply| ToDirectory::AwaitEnd(self.job, reply));
        _ = tokio::time::timeout(self.timeout.min(LONGEST_POLL), ended).await;
        GetJob { job: self.job }.serve(cluster, caller).await
    }
}

impl Serve for Why {
    async fn serve(self, cluster: &Cluster, _: &Caller) -> Result<Explanation, Failure> {
        let (id, job) = (self.job, find(cluster, self.job).await?);
        let (message, advice) = match (job.state, job.reason) {
            (State::Succeeded, _) => ("has succeeded".to_owned(), None),
            (State::Cancelled, _) => ("was cancelled".to_owned(), None),
            (State::Failed, reason) => {
                let cause = job.message.clone().or(reason.map(|reason| reason.to_string()));
                let advice = match job.tasks.failed {
                    0 => format!("mend that, and then run `rota retry {id}`"),
                    _ => format!("see `rota tasks {id} --failed`"),
                };
                (format!("has failed: {}", cause.unwrap_or_default()), Some(advice))
            }
            (_, Some(Reason::Held)) => {
                ("is held".to_owned(), Some(format!("run `rota release {id}`")))
            }
            (_, Some(Reason::Dependency)) => (waiting_for_parents(cluster, id).await?, None),
            (_, Some(Reason::SafeMode)) => (
                "may be running on a node that has not reported since the manager restarted"
                    .to_owned(),
                None,
            ),
            _ => match explain(cluster, &job).await? {
                Some(explanation) => return Ok(explanation),
                None => ("is running, and waits for nothing".to_owned(), None),
            },
        };
        Ok(Explanation { reason: job.reason, message, advice, estimated_start: None })
    }
}

async fn explain(cluster: &Cluster, job: &JobView) -> Result<Option<Explanation>, Failure> {
    match cluster.federation() {
        Some(federation) => federation.explain(cluster, job).await,
        None => ask(&cluster.scheduler, |reply| ToScheduler::Explain(job.id, reply)).await,
    }
}

async fn waiting_for_parents(cluster: &Cluster, id: JobId) -> Result<String, Failure> {
    const SHOWN: usize = 10;
    let record = cluster.storage.get::<JobRecord>(keys::of_job(keys::JOBS, id)).await?;
    let mut unfinished = Vec::new();
    for parent in
        record.into_iter().flat_map(|it| it.spec.after.into_iter().chain(it.spec.after_any))
    {
        if let Some(parent) = find(cluster, parent).await.ok().filter(|it| !it.state.is_finished())
        {
            unfinished.push(format!("job {} ({})", parent.id, parent.state));
        }
        if unfinished.len() == SHOWN {
            unfinished.push("perhaps more".to_owned());
            break;
        }
    }
    Ok(format!("waits for {}", unfinished.join(", ")))
}

impl Serve for Control {
    async fn serve(self, cluster: &Cluster, caller: &Caller) -> Result<(), Failure> {
        let Control { job, task, action } = self;
        find_own(cluster, caller, job).await?;
        match ask(&cluster.jobs, |reply| ToJobs::Forward(job, Notice::Control(task, action, reply)))
            .await
        {
            Ok(outcome) => outcome,
            // So that a cancel can be repeated, or lose a race with the job's own end.
            Err(_) if action == Action::Cancel => Ok(()),
            Err(_) => Err(failure!(Refused, "job {job} has already ended")),
        }
    }
}

impl Serve for Retry {
    async fn serve(self, cluster: &Cluster, caller: &Caller) -> Result<u64, Failure> {
        find_own(cluster, caller, self.job).await?;
        ask(&cluster.jobs, |reply| ToJobs::Retry(self, reply)).await?
    }
}

impl Serve for Events {
    async fn serve(self, cluster: &Cluster, caller: &Caller) -> Result<EventPage, Failure> {
        let deadline = tokio::time::Instant::now() + self.timeout.min(LONGEST_POLL);
        let (mut after, job) = (self.after, self.job);
        loop {
            let mut page =
                ask(&cluster.directory, |reply| ToDirectory::Events(after, job, reply)).await?;
            // A task's message may name its owner's paths.
            if !caller.is_admin()
                && page.events.iter().any(|event| matches!(event, Event::Task { .. }))
            {
                let is_own = async || Some(find(cluster, job?).await.ok()?.user == caller.user);
                if is_own().await != Some(true) {
                    page.events.retain(|event| !matches!(event, Event::Task { .. }));
                }
            }
            let cursor = page.cursor;
            if !page.events.is_empty() || page.missed || self.timeout.is_zero() {
                return Ok(page);
            }
            let next = ask(&cluster.directory, |reply| ToDirectory::AwaitEvent(cursor, job, reply));
            if tokio::time::timeout_at(deadline, next).await.is_err() {
                return Ok(page);
            }
            after = Some(cursor);
        }
    }
}
