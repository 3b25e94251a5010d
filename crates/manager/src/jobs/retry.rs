//! `rota retry`: an ended job runs again, under the same id, whichever tasks did not succeed.

use std::sync::Arc;

use actix::prelude::*;
use rota_model::view::{JobKind, State};
use rota_protocol::calls::Retry;

use rota_protocol::{Failure, failure};

use super::{JobsActor, Status};
use crate::Cluster;
use crate::cluster::{Outcome, ask};
use crate::records::{JobRecord, Progress, TaskRecord, keys};
use crate::scheduler::ToScheduler;
use crate::service::find;
use crate::session::Backlog;
use crate::storage::put;

impl JobsActor {
    pub(super) fn retry(&mut self, retry: Retry, reply: Outcome<u64>, ctx: &mut Context<Self>) {
        let id = retry.job;
        let Some(entry) = self.jobs.get_mut(&id) else { return };
        let (state, at) = match entry.status {
            Status::Ended(State::Succeeded, _) => {
                return reply.send(Err(failure!(
                    Refused,
                    "job {id} succeeded, so there is nothing to retry"
                )));
            }
            Status::Ended(state, at) => (state, at),
            _ => {
                return reply
                    .send(Err(failure!(Refused, "job {id} has not ended; wait for it first")));
            }
        };
        entry.status = Status::Reviving;
        self.finished.remove(&(at, id));
        ctx.spawn(revive(self.cluster.clone(), retry).into_actor(self).map(
            move |revived, jobs, _| {
                reply.send(match revived {
                    Ok((record, progress, backlog)) => {
                        let again = u64::from(record.tasks.count()) - progress.succeeded;
                        // A dependant that was cancelled while it waited is still on its parents' lists.
                        for parent in record.spec.after.iter().chain(&record.spec.after_any) {
                            jobs.dependants
                                .entry(*parent)
                                .and_modify(|all| all.retain(|it| it.0 != id));
                        }
                        jobs.enter(id, record, progress, backlog);
                        Ok(again)
                    }
                    Err(failure) => {
                        jobs.ended(id, state, at);
                        Err(failure)
                    }
                });
            },
        ));
    }
}

async fn revive(
    cluster: Arc<Cluster>,
    retry: Retry,
) -> Result<(JobRecord, Progress, Backlog), Failure> {
    let (id, storage) = (retry.job, &cluster.storage);
    let record = storage.get::<JobRecord>(keys::of_job(keys::JOBS, id)).await?;
    let mut record = (record.filter(|record| record.kind == JobKind::Batch)).ok_or_else(|| {
        failure!(Refused, "job {id} is a framework's session; start the framework again")
    })?;
    let shape = &mut record.spec.shape;
    shape.resources.amount.memory_mib =
        retry.memory_mib.unwrap_or(shape.resources.amount.memory_mib);
    shape.time_limit = retry.time_limit.or(shape.time_limit);
    shape.validate()?;
    let owner = record.owner();
    let spec = Box::new(record.spec);
    record.spec =
        ask(&cluster.scheduler, |reply| ToScheduler::Admit(owner, JobKind::Batch, spec, reply))
            .await??;

    let old: Progress = storage.get(keys::of_job(keys::PROGRESS, id)).await?.unwrap_or_default();
    for &parent in record.spec.after.iter().filter(|_| old.mark == 0) {
        let state = find(&cluster, parent).await.map(|it| it.state);
        if matches!(state, Ok(State::Failed | State::Cancelled)) {
            return Err(failure!(
                Refused,
                "job {id} waits for job {parent}, which did not succeed; retry that first"
            ));
        }
    }
    let is_gang = record.spec.gang.is_some() && !record.spec.leader_only;
    let succeeded = if is_gang { 0 } else { old.succeeded };
    let progress =
        Progress { succeeded, mark: old.mark, started_at: old.started_at, ..Progress::default() };
    let mut changes = vec![
        put(keys::of_job(keys::JOBS, id), &record),
        put(keys::of_job(keys::PROGRESS, id), &progress),
    ];
    let reopen = |_: &[u8], mut task: TaskRecord| {
        if task.view.state != State::Succeeded || is_gang {
            (task.view.state, task.retries_used, task.memory_mib) = (State::Pending, 0, None);
            changes.push(put(keys::task(id, task.view.index), &task));
        }
    };
    storage.each(&keys::of_job(keys::TASKS, id), &[], reopen).await?;
    storage.commit(changes).await?;
    let backlog = Backlog::read(storage, id, &record, &progress).await?;
    Ok((record, progress, backlog.with_nothing_running()))
}
