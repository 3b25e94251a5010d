//! The JobsActor's hold on one live job.
//!
//! A batch job gets its SessionActor only once it has more to do than wait, since an actor takes
//! several times the memory of a job, and a queue may have a million jobs.

use std::sync::Arc;

use actix::prelude::*;
use rota_lifecycle::batch::{BatchJob, DormantJob};
use rota_lifecycle::framework::Framework;
use rota_lifecycle::job::{Effect, Input, Job, JobMachine, LiveJob};
use rota_lifecycle::{Machine, World};

use super::session::{SessionActor, SessionPeers};
use crate::messages::{ToJob, ToScheduler, ToSession};

/// Where a live job's messages go.
pub(super) struct JobSession(Form);

enum Form {
    Dormant(Box<DormantJob>),
    Batch(Addr<SessionActor<BatchJob>>),
    Framework(Addr<SessionActor<Framework>>),
    /// The actor of a back end that has no nodes of its own.
    Other(Box<Recipient<ToJob>>),
}

impl JobSession {
    /// The job is published, and known to the scheduler, before this returns.
    pub(super) fn of_batch_job(job: LiveJob, peers: &Arc<SessionPeers>) -> Self {
        step_without_actor(BatchJob::new(job), peers, Machine::start)
    }

    pub(super) fn of_framework(job: Job, peers: &Arc<SessionPeers>) -> Self {
        Self(Form::Framework(SessionActor::start(Framework::new(job), peers, Machine::start)))
    }

    pub(super) fn of_actor(actor: Recipient<ToJob>) -> Self {
        Self(Form::Other(Box::new(actor)))
    }

    #[must_use]
    pub(super) fn tell(self, input: Input, peers: &Arc<SessionPeers>) -> Self {
        match self.0 {
            Form::Dormant(job) => {
                return step_without_actor(job.wake(), peers, |machine, world, effects| {
                    machine.handle(world, input, effects);
                });
            }
            Form::Batch(ref actor) => actor.do_send(ToSession(input)),
            Form::Framework(ref actor) => actor.do_send(ToSession(input)),
            Form::Other(ref actor) => {
                let Input::Message(message) = input else {
                    unreachable!("the scheduler does not know such a job")
                };
                actor.do_send(ToJob::Message(message));
            }
        }
        self
    }

    /// Gives the job an actor if it has none, and that actor's address.
    pub(super) fn with_actor(self, peers: &Arc<SessionPeers>) -> (Self, Recipient<ToJob>) {
        let address = match self.0 {
            Form::Dormant(job) => {
                let actor = SessionActor::start(job.wake(), peers, |_, _, _| {});
                return (Self(Form::Batch(actor.clone())), actor.recipient());
            }
            Form::Batch(ref actor) => actor.clone().recipient(),
            Form::Framework(ref actor) => actor.clone().recipient(),
            Form::Other(ref actor) => Recipient::clone(actor),
        };
        (self, address)
    }

    /// The address to which a connection attaches, if the job is a framework's.
    pub(super) fn framework(&self) -> Option<Recipient<ToSession>> {
        let Form::Framework(actor) = &self.0 else { return None };
        Some(actor.clone().recipient())
    }
}

/// Makes one step of a job that has no actor. It gets one if the step leaves it more to do than wait.
fn step_without_actor(
    mut machine: BatchJob,
    peers: &Arc<SessionPeers>,
    step: impl FnOnce(&mut BatchJob, &World, &mut Vec<Effect>),
) -> JobSession {
    let mut effects = Vec::new();
    peers.settings.with_world(|world| step(&mut machine, world, &mut effects));
    let needs_no_actor =
        |effect: &Effect| matches!(effect, Effect::Scheduler(_) | Effect::Publish(..));
    if !machine.can_be_dormant() || !effects.iter().all(needs_no_actor) {
        let actor = SessionActor::start(machine, peers, |_, _, due| *due = effects);
        return JobSession(Form::Batch(actor));
    }
    let job = machine.job();
    for effect in effects {
        match effect {
            Effect::Scheduler(update) => {
                peers.scheduler.do_send(ToScheduler::Session(job.id, update))
            }
            Effect::Publish(view, tasks) => peers.publisher.publish(&job.record, view, tasks),
            _ => unreachable!("that effect needs an actor"),
        }
    }
    JobSession(Form::Dormant(Box::new(machine.into_dormant())))
}
