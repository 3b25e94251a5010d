//! Where each of the registry's inputs goes, and how jobs enter and end.

use rota_model::view::State;
use rota_model::{JobId, Moment, Timestamp};
use rota_protocol::agent::BlobId;

use super::dependants::Links;
use super::messages::{Effect, Input};
use super::state::{Entry, Expiry, Registry, Status};
use crate::job::{Backlog, Job, LiveJob, Message};
use crate::machine::{Machine, World};

impl Machine for Registry {
    type Input = Input;
    type Effect = Effect;

    fn start(&mut self, world: &World, _: &mut Vec<Effect>) {
        self.expire_later(world);
    }

    fn handle(&mut self, world: &World, input: Input, effects: &mut Vec<Effect>) {
        match input {
            Input::Load(job, backlog) => {
                for blob in job.record.blobs() {
                    self.blobs.acquire(blob);
                    self.blobs.mark_stored(blob);
                }
                if let Some(key) = job.record.key {
                    self.keys.insert(key, job.id);
                }
                self.enter(*job, backlog, effects);
            }
            Input::Submit(jobs, reply) => self.submit(jobs, reply, effects),
            Input::FindKey(key, reply) => {
                let stored = self.keys.get(&key).copied().filter(|job| self.jobs.contains_key(job));
                effects.push(Effect::Answer(reply.with(stored)));
            }
            Input::Deliver(job, message) => {
                if let Message::Listed(Ok(listing)) = &message {
                    self.hold_blob(job, listing.blob);
                }
                self.deliver(job, message, effects);
            }
            Input::Recovered(losses) => {
                for (&job, entry) in &self.jobs {
                    if matches!(entry.status, Status::Live { .. }) {
                        effects.push(Effect::Deliver(job, Message::Recovered(losses.clone())));
                    }
                }
            }
            Input::Ended(job, state, at) => self.session_ended(job, state, at, effects),
            Input::Released(jobs) => {
                for job in jobs {
                    self.release(job);
                }
            }
            Input::Retry(retry, reply) => self.retry(retry, reply, effects),
            Input::RevivalPrepared(job, revival) => self.revival_prepared(job, revival, effects),
            Input::Committed(job, stored) if self.storing.contains_key(&job) => {
                self.submission_committed(job, stored, effects);
            }
            Input::Committed(job, stored) => self.retry_committed(job, stored, effects),
            Input::DoubtSettled(job) => self.finish_retry(job, effects),
            Input::Deleted => self.continue_expiry(world, effects),
        }
    }

    fn handle_deadline(&mut self, world: &World, effects: &mut Vec<Effect>) {
        if self.next_deadline().is_some_and(|deadline| deadline <= world.now) {
            self.continue_expiry(world, effects);
        }
    }

    fn next_deadline(&self) -> Option<Moment> {
        match self.expiry {
            Expiry::Waiting { until } => Some(until),
            Expiry::DeletingTasks { .. } | Expiry::DeletingJobs => None,
        }
    }

    fn check_invariants(&self) {
        let mut ended = 0;
        let mut reserved = 0;
        let mut blob_uses = 0;
        for (&job, entry) in &self.jobs {
            assert!(job <= self.last_id, "job {job} has an id that was not given out");
            assert!(entry.key.is_none_or(|key| self.keys.contains_key(&key)));
            blob_uses += entry.blobs.len();
            match entry.status {
                Status::Live { own_reservation } => {
                    reserved += usize::from(own_reservation.is_some())
                }
                Status::Ended { at, .. } => {
                    ended += 1;
                    let list = if entry.is_awaited { &self.unclaimed } else { &self.ended };
                    assert!(list.contains(&(at, job)), "job {job} would never expire");
                    assert!(!self.dependants.contains_key(&job), "job {job} is waited for in vain");
                }
                Status::Reviving(_) => {}
            }
        }
        assert_eq!(ended, self.ended.len() + self.unclaimed.len());
        assert_eq!(reserved, self.reservations.values().sum::<usize>());

        for job in self.storing.values().flat_map(|storing| &storing.jobs) {
            blob_uses += job.record.blobs().count();
        }
        if let Expiry::DeletingTasks { blobs, .. } = &self.expiry {
            blob_uses += blobs.len();
        }
        assert_eq!(blob_uses, self.blobs.total_uses());
    }
}

impl Registry {
    /// Enters a job that is stored, and starts its session unless it has ended.
    pub(super) fn enter(&mut self, mut job: Job, mut backlog: Backlog, effects: &mut Vec<Effect>) {
        let id = job.id;
        let key = job.record.key;
        let is_awaited = job.record.spec.is_part;
        // One that is retried keeps what it holds, which may include a list that came too late.
        let earlier = self.jobs.remove(&id);
        let blobs = earlier.map_or_else(|| job.record.blobs().collect(), |entry| entry.blobs);
        if job.has_ended() {
            let at = job.progress.finished_at.unwrap_or_default();
            let status = Status::Ended { state: job.progress.state, at };
            self.jobs.insert(id, Entry { status, key, blobs, is_awaited });
            self.ends_of(id).insert((at, id));
            return effects.push(Effect::ListEnded(Box::new(job)));
        }

        let own_reservation = job.record.own_reservation();
        if let Some(reservation) = own_reservation {
            *self.reservations.entry(reservation).or_default() += 1;
        }
        self.jobs
            .insert(id, Entry { status: Status::Live { own_reservation }, key, blobs, is_awaited });
        let Links { parents, to_follow } = self.link_to_parents(&mut job, &mut backlog);
        effects.push(Effect::StartSession(Box::new(LiveJob { job, backlog, parents })));
        effects.extend(to_follow.into_iter().map(|parent| Effect::FollowParent(id, parent)));
    }

    /// Counts a blob that the job's session is about to store, so that it expires with the job.
    fn hold_blob(&mut self, job: JobId, blob: BlobId) {
        if let Some(entry) = self.jobs.get_mut(&job) {
            self.blobs.acquire(blob);
            entry.blobs = entry.blobs.iter().copied().chain([blob]).collect();
        }
    }

    pub(super) fn deliver(&mut self, job: JobId, message: Message, effects: &mut Vec<Effect>) {
        let status = self.jobs.get_mut(&job).map(|entry| &mut entry.status);
        match (status, message) {
            (Some(Status::Live { .. }), message) => effects.push(Effect::Deliver(job, message)),
            (Some(Status::Reviving(reviving)), Message::Request(request)) => {
                reviving.requests.push(request);
            }
            (_, Message::Request(request)) => {
                effects.push(Effect::Answer(request.answer_ended(job)))
            }
            // It is news for a session that no longer exists.
            (
                _,
                Message::ParentEnded(..)
                | Message::ParentNews(_)
                | Message::Listed(_)
                | Message::Exited(..)
                | Message::Waiting(..)
                | Message::Recovered(_),
            ) => {}
        }
    }

    fn session_ended(
        &mut self,
        job: JobId,
        state: State,
        at: Timestamp,
        effects: &mut Vec<Effect>,
    ) {
        let Some(&Status::Live { own_reservation }) = self.status(job) else {
            unreachable!("job {job} has ended twice")
        };
        effects.push(Effect::CloseSession(job));
        if let Some(reservation) = own_reservation {
            let users = self.reservations.get_mut(&reservation).expect("its jobs are counted");
            *users -= 1;
            if *users == 0 {
                self.reservations.remove(&reservation);
                effects.push(Effect::EndReservation(reservation));
            }
        }
        self.mark_ended(job, state, at, effects);
    }

    pub(super) fn mark_ended(
        &mut self,
        job: JobId,
        state: State,
        at: Timestamp,
        effects: &mut Vec<Effect>,
    ) {
        self.jobs.get_mut(&job).expect("the job is stored").status = Status::Ended { state, at };
        self.ends_of(job).insert((at, job));
        for dependant in self.dependants.remove(&job).unwrap_or_default() {
            self.deliver(dependant, Message::ParentEnded(job, state), effects);
        }
    }
}
