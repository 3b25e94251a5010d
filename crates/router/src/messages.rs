//! What the router's actors can be told.

use actix::Recipient;
use rota_federation::dispatch::Standing;
use rota_federation::job::Input;
use rota_manager::actor_messages;
use rota_manager::request::Reply;
use rota_model::JobId;
use rota_model::view::Explanation;

/// An input for a RoutedJobActor's machine.
pub(crate) struct ToRoutedJob(pub(crate) Input);

/// What the DispatcherActor can be told or asked.
pub(crate) enum ToDispatcher {
    /// Where a job's orders go. One that `has_begun` may have tasks at members already.
    Enrol {
        job: JobId,
        actor: Recipient<ToRoutedJob>,
        has_begun: bool,
    },
    /// With `None`, the job has ended.
    Standing(JobId, Option<Box<Standing>>),
    /// A member's state, or the configuration, has changed.
    Reconsider,
    Explain(JobId, Reply<Option<Explanation>>),
}

/// News for a MemberActor, and the job that it comes from.
pub(crate) struct ToMemberActor(
    pub(crate) rota_federation::job::ToMember,
    pub(crate) Recipient<ToRoutedJob>,
);

actor_messages!(ToRoutedJob, ToDispatcher, ToMemberActor);
