//! A framework's connection.

use std::sync::Arc;
use std::time::Duration;

use actix::Recipient;
use rota_lifecycle::framework::Framework;
use rota_lifecycle::job::Input;
use rota_lifecycle::registry::{self, NewJob, key_digest};
use rota_model::ask::Shape;
use rota_model::job::JobSpec;
use rota_model::view::JobKind;
use rota_model::{JobId, limits};
use rota_protocol::handshake::Caller;
use rota_protocol::session::{Attach, FromFramework, Start, ToFramework};
use rota_protocol::{Failure, failure};
use tokio::sync::Semaphore;
use tokio::sync::mpsc::UnboundedReceiver;

use super::outbox;
use crate::messages::{ToJobs, ToScheduler, ToSession};
use crate::pacing::{self, Pacing, work};
use crate::queue_limit::QueueLimit;
use crate::request::request;
use crate::settings::Settings;

/// Sessions that may be starting at once. They share a commit, so one at a time would be slow,
/// but a heartbeat must not queue behind thousands.
const STARTING_AT_ONCE: usize = 512;
/// So many of the places that asks name, or of the bytes of their shapes, are as much work as an ask.
const PARTS_PER_ASK: usize = 8;

/// Starts frameworks' sessions, and attaches connections to them.
#[derive(Clone)]
pub struct Frameworks {
    settings: Settings,
    scheduler: Recipient<ToScheduler>,
    jobs: Recipient<ToJobs>,
    queue_limit: QueueLimit,
    pacing: Pacing,
    starting: Arc<Semaphore>,
}

impl Frameworks {
    pub(crate) fn new(
        settings: Settings,
        scheduler: Recipient<ToScheduler>,
        jobs: Recipient<ToJobs>,
        queue_limit: QueueLimit,
        pacing: Pacing,
    ) -> Self {
        let starting = Arc::new(Semaphore::new(STARTING_AT_ONCE));
        Self { settings, scheduler, jobs, queue_limit, pacing, starting }
    }

    /// Starts a session, or comes back to one. `Attached` is the first message to be received.
    pub async fn attach(
        &self,
        caller: &Caller,
        attach: Attach,
    ) -> Result<(FrameworkLink, UnboundedReceiver<ToFramework>), Failure> {
        let Attach { handle, start, holding } = attach;
        let mode = self.settings.mode();
        // Until every node has reported, nobody knows which of a session's grants are in use.
        if mode.safe || (mode.recovering && start.is_none()) {
            return Err(failure!(SafeMode, "the manager is in safe mode; try again later"));
        }
        let work = || work::CHANGE + work::ASK * holding.len() as u32;
        pacing::wait(self.pacing.charge(caller, work)).await;
        let key = key_digest(&caller.user, "session", handle.as_bytes());
        let job = match start {
            Some(start) => self.begin(caller, start, key).await?,
            None => {
                let find = |reply| ToJobs::Registry(registry::Input::FindKey(key, reply));
                request(&self.jobs, find).await?.ok_or_else(Framework::no_such_session)?
            }
        };
        let session = request(&self.jobs, |reply| ToJobs::FindFramework(job, reply)).await?;
        let session = session.ok_or_else(Framework::no_such_session)?;

        let (link, pushes) = outbox::open();
        let id = link.id();
        request(&session, |reply| ToSession(Input::Attach { link, holding, reply })).await??;
        Ok((
            FrameworkLink { session, id, caller: caller.clone(), pacing: self.pacing.clone() },
            pushes,
        ))
    }

    async fn begin(
        &self,
        caller: &Caller,
        start: Start,
        key: blake3::Hash,
    ) -> Result<JobId, Failure> {
        let Start { name, pool, priority, deadline } = start;
        if name.len() > limits::NAME_BYTES {
            return Err(failure!(Invalid, "the session's name is too long; shorten it"));
        }
        let _permit = self.starting.acquire().await;
        let shape = Shape::default();
        let spec =
            Box::new(JobSpec { name, pool, priority, deadline, shape, ..JobSpec::default() });
        let admit = |reply| ToScheduler::Admit(caller.clone(), JobKind::Session, spec, reply);
        let spec = request(&self.scheduler, admit).await??;

        let _place = self.queue_limit.take_places(caller, &spec.pool).await?;
        let job = NewJob::framework(caller, self.settings.clock.wall(), spec, key);
        let submit = |reply| ToJobs::Registry(registry::Input::Submit(vec![job], reply));
        request(&self.jobs, submit).await?
    }
}

/// Carries what a framework says to its SessionActor.
pub struct FrameworkLink {
    session: Recipient<ToSession>,
    id: u64,
    caller: Caller,
    pacing: Pacing,
}

impl FrameworkLink {
    /// Charges the framework's user for a message, and says how long it must wait.
    pub(crate) fn charge_for(&self, message: &FromFramework) -> Duration {
        let work = || match message {
            FromFramework::Ask { shapes, places, asks } => {
                let named: usize = asks.iter().map(|ask| ask.places.len()).sum();
                let parts = asks.len() + places.len() + (named + shapes.0.len()) / PARTS_PER_ASK;
                work::ASK * parts as u32
            }
            FromFramework::Release(asks) => work::ASK * asks.len() as u32,
            FromFramework::Launch { command, .. } => work::CALL + work::of_bytes(command.0.len()),
            _ => Duration::ZERO,
        };
        self.pacing.charge(&self.caller, || work::MESSAGE + work())
    }

    pub fn deliver(&self, message: FromFramework) {
        self.session.do_send(ToSession(Input::Client(self.id, message)));
    }

    /// The same, but waits until the session has taken it, so that a fast peer fills no mailbox.
    pub(crate) async fn deliver_and_wait(&self, message: FromFramework) {
        // It fails only if the actor is gone, and then the link closes too.
        _ = self.session.send(ToSession(Input::Client(self.id, message))).await;
    }
}
