use bytes::Bytes;
use rota_model::job::Submission;
use rota_model::view::JobKind;
use rota_model::{JobId, TaskSet};
use rota_protocol::calls::{CancelReservation, Submit};
use rota_protocol::handshake::Caller;
use rota_protocol::{Failure, failure};
use uuid::Uuid;

use super::reservations::{Promise, check_usable, stage_for};
use super::{Serve, key_digest};
use crate::Cluster;
use crate::blobs;
use crate::cluster::ask;
use crate::jobs::{NewJob, ToJobs};
use crate::records::JobRecord;
use crate::scheduler::ToScheduler;

impl Serve for Submit {
    async fn serve(self, cluster: &Cluster, caller: &Caller) -> Result<JobId, Failure> {
        let (tasks, hook) = (self.job.validate()?, self.job.hook());
        let key = submission_key(caller, self.job.spec.key.as_deref(), self.nonce);
        if let Some(first) = submitted_before(cluster, key).await? {
            return Ok(first);
        }
        let mut job = admit(cluster, caller, self.job, tasks).await?;
        let JobRecord { spec, tasks, .. } = &mut job.record;
        match (spec.reservation, spec.deadline) {
            (Some(_), Some(_)) => {
                return Err(failure!(
                    Invalid,
                    "--deadline makes its own reservation; leave out --reservation"
                ));
            }
            (Some(id), None) => check_usable(cluster, caller, id).await?,
            (None, Some(deadline)) => {
                let (name, stages) = (spec.name.clone(), vec![stage_for(spec, tasks.count())?]);
                let promise = Promise {
                    name,
                    stages,
                    deadline,
                    pool: spec.pool.clone(),
                    key,
                    hook,
                    ..Promise::default()
                };
                spec.reservation = Some(promise.book(cluster, caller).await?);
            }
            (None, None) => {}
        }
        store(cluster, caller, vec![job], key).await
    }
}

pub(super) fn submission_key(
    caller: &Caller,
    key: Option<&str>,
    nonce: Option<Uuid>,
) -> Option<blake3::Hash> {
    match key {
        Some(key) => Some(key_digest(&caller.user, "key", key.as_bytes())),
        None => nonce.map(|nonce| key_digest(&caller.user, "nonce", nonce.as_bytes())),
    }
}

/// A repeat gets the first job's id, even if the job would be refused now.
pub(crate) async fn submitted_before(
    cluster: &Cluster,
    key: Option<blake3::Hash>,
) -> Result<Option<JobId>, Failure> {
    let Some(key) = key else { return Ok(None) };
    ask(&cluster.jobs, |reply| ToJobs::FindKey(key, reply)).await
}

/// Gives the job its pool's defaults, or refuses it.
pub(super) async fn admit(
    cluster: &Cluster,
    caller: &Caller,
    mut job: Submission,
    tasks: TaskSet,
) -> Result<NewJob, Failure> {
    if cluster.storage.is_crowded() {
        return Err(failure!(
            Unavailable,
            "etcd is past three quarters of --etcd-quota; lower keep_jobs, or raise the quota"
        ));
    }
    let spec = Box::new(job.spec);
    job.spec = ask(&cluster.scheduler, |reply| {
        ToScheduler::Admit(caller.clone(), JobKind::Batch, spec, reply)
    })
    .await??;
    Ok(NewJob::batch(cluster, caller, job, tasks))
}

/// All or none, with ids that count on from the one returned.
pub(crate) async fn store(
    cluster: &Cluster,
    caller: &Caller,
    mut jobs: Vec<NewJob>,
    key: Option<blake3::Hash>,
) -> Result<JobId, Failure> {
    let first = &mut jobs[0].record;
    first.key = key;
    let own_reservation = first.own_reservation();
    let stored = ask(&cluster.jobs, |reply| ToJobs::Submit(jobs, reply)).await?;
    if let Some(id) = own_reservation.filter(|_| stored.is_err()) {
        _ = CancelReservation { id }.serve(cluster, caller).await;
    }
    stored
}

impl NewJob {
    pub(crate) fn batch(
        cluster: &Cluster,
        caller: &Caller,
        job: Submission,
        tasks: TaskSet,
    ) -> Self {
        let Submission { mut spec, mut command, list, snapshot } = job;
        let mut blobs = Vec::new();
        let mut blob = |content: Bytes| {
            let id = blobs::id_of(&content);
            blobs.push((id, content));
            id
        };
        let record = JobRecord {
            kind: JobKind::Batch,
            user: caller.user.clone(),
            by_admin: caller.is_admin(),
            submitted_at: cluster.clock.wall(),
            is_array: spec.array.take().is_some() || list.is_some() || tasks.count() > 1,
            spec,
            tasks,
            key: None,
            env: Some(blob(std::mem::take(&mut command.env).0)),
            script: command.script.take().map(&mut blob),
            list: list.map(|list| blob(list.0)),
            snapshot: snapshot.map(blob),
        };
        Self { record, command, blobs, siblings: Vec::new() }
    }
}
