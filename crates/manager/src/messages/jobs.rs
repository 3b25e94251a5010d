//! For the JobsActor, and for the actor of each job.

use actix::Recipient;
use rota_lifecycle::broker::Notice;
use rota_lifecycle::{job, registry};
use rota_model::JobId;
use rota_protocol::calls::Action;

use crate::actor_messages;
use crate::request::{Outcome, Reply};

/// What the JobsActor can be told or asked.
pub(crate) enum ToJobs {
    Registry(registry::Input),
    /// From the scheduler, each for one job.
    Notices(Vec<(JobId, Notice)>),
    /// From a job's actor, which is then given [`job::Message::Listed`].
    ReadList(JobId),
    /// For the actor of a framework's session, unless that has ended.
    FindFramework(JobId, Reply<Option<Recipient<ToSession>>>),
}

impl ToJobs {
    /// A message for one job's session.
    pub(crate) fn deliver(job: JobId, message: job::Message) -> Self {
        Self::Registry(registry::Input::Deliver(job, message))
    }

    /// A request to cancel, hold or release a whole job.
    pub(crate) fn control(job: JobId, action: Action, reply: Outcome<()>) -> Self {
        let control = job::Request::Control { task: None, action, reply };
        Self::deliver(job, job::Message::Request(control))
    }
}

/// From the JobsActor to a job's actor, whichever back end runs that.
pub enum ToJob {
    Message(job::Message),
    /// Nothing follows this, so the actor may stop. Until then it must answer every request.
    Close,
}

/// An input for a SessionActor's machine.
pub(crate) struct ToSession(pub(crate) job::Input);

actor_messages!(ToJobs, ToJob, ToSession);
