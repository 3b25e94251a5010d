//! `rota retry`: an ended job runs again under the same id.

use rota_model::JobId;
use rota_model::view::State;
use rota_protocol::{Failure, failure};

use super::messages::Effect;
use super::revival::{Retry, Revival};
use super::state::{Registry, Reviving, Status};
use crate::job::Message;
use crate::records::Write;
use crate::reply::Outcome;

impl Registry {
    pub(super) fn retry(
        &mut self,
        mut retry: Box<Retry>,
        reply: Outcome<u64>,
        effects: &mut Vec<Effect>,
    ) {
        let id = retry.call.job;
        let refusal = match self.jobs.get_mut(&id).map(|entry| &mut entry.status) {
            None => failure!(NotFound, "there is no job {id}; see `rota jobs --all`"),
            Some(Status::Reviving(reviving)) if reviving.reply.is_none() => {
                failure!(Unavailable, "the store is not taking writes; try again later")
            }
            Some(Status::Reviving(reviving)) => return reviving.repeats.push(reply),
            Some(Status::Live { .. }) => not_ended(id),
            Some(Status::Ended { state: State::Succeeded, .. }) => {
                failure!(Refused, "job {id} succeeded, so there is nothing to retry")
            }
            Some(status @ &mut Status::Ended { state, at }) => {
                if let Some(refusal) = retry.no_room.take() {
                    return effects.push(Effect::Answer(reply.with(Err(refusal))));
                }
                let reviving = Reviving {
                    state,
                    at,
                    reply: Some(reply),
                    repeats: Vec::new(),
                    requests: Vec::new(),
                    revived: None,
                };
                *status = Status::Reviving(Box::new(reviving));
                self.ended.remove(&(at, id));
                self.unclaimed.remove(&(at, id));
                return effects.push(Effect::PrepareRevival(retry));
            }
        };
        effects.push(Effect::Answer(reply.with(Err(refusal))));
    }

    pub(super) fn revival_prepared(
        &mut self,
        id: JobId,
        prepared: Result<Box<Revival>, Failure>,
        effects: &mut Vec<Effect>,
    ) {
        let checked = prepared.and_then(|revival| {
            self.check_parents(id, &revival)?;
            revival.finish()
        });
        match checked {
            Ok((job, backlog, writes)) => {
                self.reviving_mut(id).revived = Some((job, backlog));
                effects.push(Effect::Commit(id, writes));
            }
            Err(refusal) => {
                self.refuse_retry(id, refusal, effects);
                self.finish_retry(id, effects);
            }
        }
    }

    /// A job that never started may run only if its `--after` jobs have succeeded, or still may.
    fn check_parents(&self, id: JobId, revival: &Revival) -> Result<(), Failure> {
        let spec = &revival.record().spec;
        let needs_all = !spec.conditions().is_some_and(|conditions| conditions.any_parent);
        let must_succeed = if needs_all && !revival.has_started() { &spec.after[..] } else { &[] };
        for &parent in must_succeed {
            if let Some(Status::Ended { state, .. }) = self.status(parent)
                && *state != State::Succeeded
            {
                return Err(failure!(
                    Refused,
                    "job {id} waits for job {parent}, which did not succeed; retry that first"
                ));
            }
        }
        let is_past_them = !needs_all && revival.has_started();
        let has_expired = |parent: &&JobId| !is_past_them && !self.jobs.contains_key(parent);
        match revival.unmet_parents.iter().find(has_expired) {
            Some(parent) => Err(failure!(
                Refused,
                "job {id} waits for job {parent}, which is not known to have succeeded and is no \
                 longer kept; submit both again"
            )),
            None => Ok(()),
        }
    }

    /// A commit that has failed may yet be found in the store after a crash, until a later one has
    /// succeeded. Till then nobody may be told that the job has ended, least of all by a cancel.
    pub(super) fn retry_committed(
        &mut self,
        id: JobId,
        stored: Result<(), Failure>,
        effects: &mut Vec<Effect>,
    ) {
        match stored {
            Ok(()) => self.finish_retry(id, effects),
            Err(failure) => {
                self.refuse_retry(id, failure, effects);
                effects.push(Effect::SettleDoubt(id, Box::new(Write::LastJob(self.last_id))));
            }
        }
    }

    fn refuse_retry(&mut self, id: JobId, failure: Failure, effects: &mut Vec<Effect>) {
        let reviving = self.reviving_mut(id);
        reviving.revived = None;
        let reply = reviving.reply.take().expect("a retry is refused only once");
        effects.push(Effect::Answer(reply.with(Err(failure))));
        refuse_repeats(id, std::mem::take(&mut reviving.repeats), effects);
    }

    /// Starts the job's new session, or leaves it as it had ended. Then passes on what waited.
    pub(super) fn finish_retry(&mut self, id: JobId, effects: &mut Vec<Effect>) {
        let placeholder = Status::Live { own_reservation: None };
        let Status::Reviving(reviving) = std::mem::replace(self.status_mut(id), placeholder) else {
            unreachable!("job {id} is being retried")
        };
        let Reviving { state, at, reply, repeats, requests, revived } = *reviving;
        match revived {
            Some((job, backlog)) => {
                let tasks_to_run = u64::from(job.record.tasks.count()) - job.progress.ended_tasks();
                self.enter(job, backlog, effects);
                let reply = reply.expect("it has not been refused");
                effects.push(Effect::Answer(reply.with(Ok(tasks_to_run))));
            }
            None => self.mark_ended(id, state, at, effects),
        }
        refuse_repeats(id, repeats, effects);
        for request in requests {
            self.deliver(id, Message::Request(request), effects);
        }
    }

    fn reviving_mut(&mut self, id: JobId) -> &mut Reviving {
        match self.status_mut(id) {
            Status::Reviving(reviving) => reviving,
            _ => unreachable!("job {id} is being retried"),
        }
    }

    fn status_mut(&mut self, id: JobId) -> &mut Status {
        &mut self.jobs.get_mut(&id).expect("a job does not expire while it is retried").status
    }
}

fn refuse_repeats(id: JobId, repeats: Vec<Outcome<u64>>, effects: &mut Vec<Effect>) {
    for reply in repeats {
        effects.push(Effect::Answer(reply.with(Err(not_ended(id)))));
    }
}

fn not_ended(id: JobId) -> Failure {
    failure!(Refused, "job {id} has not ended; wait for it first")
}
