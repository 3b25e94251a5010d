//! The handle by which the rest of the process uses a running manager.

use std::sync::Arc;
use std::time::Duration;

use actix::{ArbiterHandle, Recipient};
use rota_model::config::Config;
use rota_model::view::JobView;
use rota_model::{JobId, Name, Timestamp};
use rota_protocol::agent::{Report, ToAgent};
use rota_protocol::calls::{Call, Ping, Status};
use rota_protocol::handshake::{Basis, Caller, Hello};
use rota_protocol::tls::Identity;
use rota_protocol::{Document, Failure, Login, Ticket, failure};
use tokio::sync::OwnedSemaphorePermit;
use tokio::sync::mpsc::UnboundedReceiver;
use uuid::Uuid;

use crate::actors::OWNER_SECRET;
use crate::backend::{Backend, RunningTasks};
use crate::clock::Clock;
use crate::links::{AgentLink, Frameworks};
use crate::messages::{
    Admission, ToAccess, ToControl, ToDirectory, ToFleet, ToForecast, ToJobs, ToSchedules, ToUsage,
};
use crate::metrics::Metrics;
use crate::pacing::{self, Pacing, work};
use crate::request::{reply_channel, request};
use crate::server::ConnectionCounts;
use crate::settings::Settings;
use crate::store::Storage;
use crate::submission::Submitter;

/// A client whose call waits for its turn must still learn from a ping that the manager is there.
const LONGEST_PING: Duration = Duration::from_millis(500);

/// A running manager, as its sockets, its web server and its tests see it.
///
/// [`start`](crate::start) returns one, and its clones share that manager. A connection from the
/// network first learns who it is from [`Self::admit`], and a local one from [`Self::caller`]. A
/// client then uses [`Self::call`], an agent [`Self::join_agent`], and a framework
/// [`Self::frameworks`].
#[derive(Clone)]
pub struct Manager(pub(crate) Arc<Services>);

/// What calls are answered with. Only [`Manager::call`] can hand one to [`Serve::serve`].
pub struct Services {
    pub(crate) settings: Settings,
    pub(crate) identity: Identity,
    pub(crate) started_at: Timestamp,
    /// From when the archive of usage is whole, if not from the start.
    pub(crate) usage_since: Option<Timestamp>,
    pub(crate) web_url: Option<String>,
    pub(crate) metrics: Metrics,
    pub(crate) connections: ConnectionCounts,
    pub(crate) pacing: Pacing,
    pub(crate) reading_thread: Option<ArbiterHandle>,
    pub(crate) storage: Storage,
    pub(crate) backend: Arc<dyn Backend>,
    pub(crate) submitter: Submitter,
    pub(crate) frameworks: Frameworks,
    pub(crate) jobs: Recipient<ToJobs>,
    pub(crate) fleet: Recipient<ToFleet>,
    pub(crate) control: Recipient<ToControl>,
    pub(crate) access: Recipient<ToAccess>,
    pub(crate) schedules: Recipient<ToSchedules>,
    pub(crate) usage: Recipient<ToUsage>,
    pub(crate) directory: Recipient<ToDirectory>,
    pub(crate) forecast: Recipient<ToForecast>,
}

/// A call that a manager answers, from a socket or over HTTP. It checks the caller's rights itself.
pub trait Serve: Call {
    #[doc(hidden)]
    const KIND: CallKind;

    /// How many jobs or other records it stores, if it is a change.
    #[doc(hidden)]
    fn changes(&self) -> usize {
        1
    }

    #[doc(hidden)]
    fn serve(
        self,
        services: &Services,
        caller: &Caller,
    ) -> impl Future<Output = Result<Self::Reply, Failure>>;
}

/// Where a call runs, and what becomes of it if its caller goes away.
pub enum CallKind {
    /// It runs where it was made, and stops with its caller.
    Question,
    /// A question whose answer may be large. It runs on the read model's thread.
    Listing,
    /// It runs to its end, whatever becomes of its caller.
    Change,
}

impl Manager {
    /// Makes a call. It must be awaited within a `LocalSet`, on any thread.
    pub async fn call<C: Serve>(&self, caller: &Caller, call: C) -> Result<C::Reply, Failure> {
        self.call_and_then(caller, call, |reply| reply).await
    }

    /// The same, but `finish` is applied to the reply on the thread where the call runs.
    pub(crate) async fn call_and_then<C: Serve, T: Send + 'static>(
        &self,
        caller: &Caller,
        call: C,
        finish: fn(C::Reply) -> T,
    ) -> Result<T, Failure> {
        let caller = self.with_present_rights(caller).await?;
        let listing_permit = self.wait_for_turn(&caller, &call).await;
        let thread = match (C::KIND, &self.0.reading_thread) {
            (CallKind::Question, _) | (CallKind::Listing, None) => {
                return self.0.serve(&caller, call).await.map(finish);
            }
            (CallKind::Listing, Some(thread)) => Some(thread),
            (CallKind::Change, _) => None,
        };
        let services = self.0.clone();
        let (reply, answer) = reply_channel();
        let detach = move || {
            // Boxed, since tokio aligns its tasks, and glibc seldom uses an aligned block again. A
            // large one for each submission would leave a hole beside each waiting job.
            actix_rt::spawn(Box::pin(async move {
                reply.send(services.serve(&caller, call).await.map(finish));
                drop(listing_permit);
            }));
        };
        match thread {
            Some(thread) => {
                thread.spawn_fn(detach);
            }
            None => detach(),
        }
        answer.await?
    }

    /// Holds back a user who has had more than their share of the manager's time.
    async fn wait_for_turn<C: Serve>(
        &self,
        caller: &Caller,
        call: &C,
    ) -> Option<OwnedSemaphorePermit> {
        let mut listing_permit = None;
        if let (CallKind::Listing, Some(allowance)) = (C::KIND, self.0.pacing.allowance(caller)) {
            listing_permit = allowance.listings.acquire_owned().await.ok();
        }
        let changes = if matches!(C::KIND, CallKind::Change) { call.changes() as u32 } else { 0 };
        let work = || work::CALL + work::CHANGE * changes + work::of_bytes(Document::size_of(call));
        let mut wait = self.0.pacing.charge(caller, work);
        if C::NAME == Ping::NAME {
            wait = wait.min(LONGEST_PING);
        }
        pacing::wait(wait).await;
        listing_permit
    }

    /// The caller with the role that they have now, which may have changed since they connected.
    async fn with_present_rights(&self, caller: &Caller) -> Result<Caller, Failure> {
        match caller.basis {
            // A task's connection ends with its attempt.
            Basis::Vouched | Basis::Task { .. } => Ok(caller.clone()),
            Basis::Account => Ok(self.caller(caller.user.clone())),
            Basis::Credential(_) => {
                request(&self.0.access, |reply| ToAccess::Check(caller.into(), reply)).await?
            }
        }
    }

    /// An account of this machine, or a user who has no role from a credential.
    pub fn caller(&self, user: Name) -> Caller {
        self.0.settings.caller(user)
    }

    /// Finds out who a connection from the network is.
    pub async fn admit(&self, hello: &Hello) -> Result<Admission, Failure> {
        let Some(proof) = hello.proof else {
            return Err(failure!(Unauthenticated, "there is no credential; run `rota login`"));
        };
        let purpose = hello.purpose.of_peer();
        let acting_for = hello.acting_for.clone();
        request(&self.0.access, |reply| ToAccess::Admit { proof, purpose, acting_for, reply })
            .await?
    }

    /// Joins an agent as the node `name`, and gives the receiver of all that it must be sent.
    pub async fn join_agent(
        &self,
        name: Name,
        report: Report,
    ) -> Result<(AgentLink, UnboundedReceiver<ToAgent>), Failure> {
        if !self.0.backend.has_own_nodes() {
            return Err(failure!(Refused, "this is a router; join one of its members"));
        }
        AgentLink::join(&self.0.fleet, name, report).await
    }

    /// For a framework within this process.
    pub fn frameworks(&self) -> &Frameworks {
        &self.0.frameworks
    }

    pub fn config(&self) -> Arc<Config> {
        self.0.settings.config()
    }

    pub fn clock(&self) -> &Clock {
        &self.0.settings.clock
    }

    pub fn cluster_id(&self) -> Uuid {
        self.0.settings.cluster_id
    }

    pub fn started_at(&self) -> Timestamp {
        self.0.started_at
    }

    /// The cluster's certificate and key.
    pub fn identity(&self) -> &Identity {
        &self.0.identity
    }

    /// The login with which the manager's owner calls it from other machines, if it listens. It is
    /// kept beside the store, since whoever may read that could work it out.
    pub fn owner_login(&self) -> Option<Login> {
        let addresses = self.0.settings.addresses();
        let secret = self.0.identity.secret_for(OWNER_SECRET);
        let ticket = Ticket { addresses, fingerprint: self.0.identity.fingerprint(), secret };
        (!ticket.addresses.is_empty()).then_some(Login { ticket, credential: secret })
    }

    /// The manager's counters and this status, in Prometheus's text format.
    pub fn render_metrics(&self, status: &Status) -> String {
        self.0.metrics.render(status)
    }

    /// Says where this manager and its standbys are.
    pub fn set_addresses(&self, addresses: Vec<String>) {
        self.0.control.do_send(ToControl::SetAddresses(addresses));
    }

    /// Returns once an admin has shut the manager down, or its actors are gone.
    pub async fn stopped(&self) {
        let mut in_force = self.0.settings.in_force.clone();
        drop(in_force.wait_for(|in_force| in_force.is_stopped).await);
    }
}

impl Services {
    /// The tasks that run on this manager's own nodes. A router has none, and refuses.
    pub(crate) fn running_tasks(&self) -> Result<RunningTasks, Failure> {
        if !self.backend.has_own_nodes() {
            return Err(failure!(Refused, "this is a router, which runs no tasks itself"));
        }
        let Self { settings, storage, jobs, .. } = self;
        Ok(RunningTasks {
            settings: settings.clone(),
            storage: storage.clone(),
            jobs: jobs.clone(),
        })
    }

    /// Answers a call, and charges the caller for the size of the answer.
    async fn serve<C: Serve>(&self, caller: &Caller, call: C) -> Result<C::Reply, Failure> {
        let reply = call.serve(self, caller).await?;
        self.pacing.charge(caller, || match C::KIND {
            CallKind::Listing => work::of_bytes(Document::size_of(&reply)),
            CallKind::Question | CallKind::Change => {
                work::of_relayed_bytes(Document::size_of(&reply))
            }
        });
        Ok(reply)
    }

    pub(crate) async fn job(&self, id: JobId) -> Result<Arc<JobView>, Failure> {
        request(&self.directory, |reply| ToDirectory::Job(id, reply)).await?
    }

    /// The same, for what only the job's owner or an admin may do.
    pub(crate) async fn own_job(
        &self,
        caller: &Caller,
        id: JobId,
    ) -> Result<Arc<JobView>, Failure> {
        let job = self.job(id).await?;
        caller.may_act_on(format_args!("job {id}"), &job.user)?;
        Ok(job)
    }
}
