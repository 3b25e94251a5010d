use bytes::Bytes;
use rota_model::JobId;
use rota_model::job::Submission;
use rota_model::view::JobKind;
use rota_protocol::calls::Submit;
use rota_protocol::handshake::Caller;
use rota_protocol::{Failure, failure};

use super::{Serve, key_digest};
use crate::Cluster;
use crate::blobs::BlobId;
use crate::cluster::ask;
use crate::jobs::{NewJob, ToJobs};
use crate::records::JobRecord;
use crate::scheduler::ToScheduler;

impl Serve for Submit {
    async fn serve(self, cluster: &Cluster, caller: &Caller) -> Result<JobId, Failure> {
        let tasks = self.job.validate()?;
        let Submission { mut spec, mut command, list } = self.job;
        let key = match (&spec.key, self.nonce) {
            (Some(key), _) => Some(key_digest(&caller.user, "key", key.as_bytes())),
            (None, nonce) => nonce.map(|nonce| key_digest(&caller.user, "nonce", nonce.as_bytes())),
        };
        // A repeat gets the first job's id, even if the job would be refused now.
        if let Some(key) = key
            && let Some(first) = ask(&cluster.jobs, |reply| ToJobs::FindKey(key, reply)).await?
        {
            return Ok(first);
        }

        if cluster.storage.is_crowded() {
            return Err(failure!(
                Unavailable,
                "etcd is past three quarters of --etcd-quota; lower keep_jobs, or raise the quota"
            ));
        }
        let is_array = spec.array.take().is_some() || list.is_some() || tasks.count() > 1;
        let (kind, submitter) = (JobKind::Batch, caller.clone());
        let mut spec = ask(&cluster.scheduler, |reply| {
            ToScheduler::Admit(submitter, kind, Box::new(spec), reply)
        })
        .await??;
        super::reservations::reserve_for(cluster, caller, &mut spec, tasks.count()).await?;
        let own_reservation = spec.deadline.and(spec.reservation);

        let mut blobs = Vec::new();
        let mut blob = |content: Bytes| {
            let id = BlobId::of(&content);
            blobs.push((id, content));
            id
        };
        let record = JobRecord {
            kind,
            user: caller.user.clone(),
            by_admin: caller.is_admin(),
            submitted_at: cluster.clock.wall(),
            spec,
            tasks,
            is_array,
            key,
            env: Some(blob(std::mem::take(&mut command.env).0)),
            script: command.script.take().map(&mut blob),
            list: list.map(|list| blob(list.0)),
        };
        let job = Box::new(NewJob { record, command, blobs });
        let stored = ask(&cluster.jobs, |reply| ToJobs::Submit(job, reply)).await?;
        if let Some(id) = own_reservation.filter(|_| stored.is_err()) {
            _ = rota_protocol::calls::CancelReservation { id }.serve(cluster, caller).await;
        }
        stored
    }
}
