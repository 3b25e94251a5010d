//! What every actor is given: the other actors' addresses, the clock, and the settings in force.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use actix::{Actor, Addr, Context, Handler, Message};
use rota_model::config::Config;
use rota_model::{Epoch, Moment, Name, Timestamp};
use rota_protocol::handshake::{Caller, Role};
use rota_protocol::tls::Identity;
use rota_protocol::{Failure, failure};
use tokio::sync::{oneshot, watch};
use tokio::time::Instant;
use uuid::Uuid;

use crate::access::AccessActor;
use crate::directory::DirectoryActor;
use crate::federation::Federation;
use crate::fleet::FleetActor;
use crate::jobs::JobsActor;
use crate::planner::ReservationPlanActor;
use crate::scheduler::SchedulerActor;
use crate::storage::Storage;

pub struct Cluster {
    pub id: Uuid,
    pub(crate) epoch: Epoch,
    pub identity: Identity,
    /// The account that the manager runs as.
    pub(crate) owner: Name,
    /// Where tickets say that the manager is.
    pub(crate) addresses: watch::Sender<Vec<String>>,
    pub(crate) has_standbys: bool,
    pub(crate) web_url: Option<String>,
    pub clock: Clock,
    pub started_at: Timestamp,
    pub metrics: crate::metrics::Metrics,
    pub(crate) config_file: Option<PathBuf>,
    pub(crate) config: watch::Sender<Arc<Config>>,
    pub(crate) mode: watch::Sender<Mode>,
    pub(crate) seats: crate::seats::Seats,
    pub(crate) turns: crate::turns::Turns,
    pub(crate) storage: Storage,
    pub(crate) scheduler: Addr<SchedulerActor>,
    pub(crate) fleet: Addr<FleetActor>,
    pub(crate) jobs: Addr<JobsActor>,
    pub(crate) directory: Addr<DirectoryActor>,
    pub(crate) access: Addr<AccessActor>,
    pub(crate) notifier: Addr<crate::notifier::NotifierActor>,
    pub(crate) schedules: Addr<crate::schedules::ScheduleActor>,
    /// It may run on another thread, so it is started once the cluster exists.
    pub(crate) planner: OnceLock<Addr<ReservationPlanActor>>,
    pub(crate) federation: OnceLock<Option<Federation>>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Mode {
    /// Set by hand: nothing is granted, and nothing expires.
    pub(crate) safe: bool,
    /// Some of the nodes from before the restart have neither reported nor been lost.
    pub(crate) recovering: bool,
    pub(crate) stopping: bool,
}

impl Cluster {
    pub fn config(&self) -> Arc<Config> {
        self.config.borrow().clone()
    }

    pub(crate) fn addresses(&self) -> Vec<String> {
        self.addresses.borrow().clone()
    }

    /// Where this manager and its standbys are.
    pub fn set_addresses(&self, addresses: Vec<String>) {
        if self.addresses.send_replace(addresses.clone()) != addresses {
            self.fleet.do_send(crate::fleet::ToFleet::Reconfigured);
        }
    }

    pub(crate) fn planner(&self) -> &Addr<ReservationPlanActor> {
        self.planner.wait()
    }

    /// Set at a router.
    pub(crate) fn federation(&self) -> Option<&Federation> {
        self.federation.get()?.as_ref()
    }

    /// Ends a reservation that was made for jobs that no longer need it.
    pub(crate) fn give_back(self: &Arc<Self>, id: rota_model::ReservationId) {
        if self.federation().is_none() {
            return self.planner().do_send(crate::planner::ToPlanner::GiveBack(id));
        }
        let (cluster, owner) = (self.clone(), self.caller(self.owner.clone()));
        actix_rt::spawn(
            async move { Some(cluster.federation()?.cancel_reservation(&owner, id).await) },
        );
    }

    pub(crate) fn mode(&self) -> Mode {
        *self.mode.borrow()
    }

    /// Returns once an admin has asked the manager to stop.
    pub async fn stopped(&self) {
        _ = self.mode.subscribe().wait_for(|mode| mode.stopping).await;
    }

    /// An account of this machine, or a user's name with no role of its own.
    pub fn caller(&self, user: Name) -> Caller {
        let is_admin = user == self.owner || self.config.borrow().admins.contains(&user);
        Caller { user, role: if is_admin { Role::Admin } else { Role::User } }
    }
}

#[derive(Clone)]
pub struct Clock {
    origin: Instant,
    wall: Arc<dyn Fn() -> Timestamp + Send + Sync>,
}

impl Clock {
    pub fn system() -> Self {
        Self::with_wall(|| jiff::Timestamp::now().into())
    }

    /// The monotonic clock is always tokio's, which a test can pause.
    pub(crate) fn with_wall(wall: impl Fn() -> Timestamp + Send + Sync + 'static) -> Self {
        Self { origin: Instant::now(), wall: Arc::new(wall) }
    }

    pub(crate) fn now(&self) -> Moment {
        Moment(0) + self.origin.elapsed()
    }

    pub fn wall(&self) -> Timestamp {
        (self.wall)()
    }

    pub(crate) fn to_moment(&self, time: Timestamp) -> Moment {
        Moment(time.0.saturating_sub(self.wall().0).saturating_add(self.now().0))
    }

    pub(crate) fn to_wall(&self, moment: Moment) -> Timestamp {
        Timestamp(moment.0.saturating_sub(self.now().0).saturating_add(self.wall().0))
    }
}

/// Where a message's answer goes. It may be kept, passed on, and used later.
pub(crate) struct Reply<T>(oneshot::Sender<T>);

impl<T> Reply<T> {
    /// Whoever asked may have stopped waiting, which is no error.
    pub(crate) fn send(self, answer: T) {
        _ = self.0.send(answer);
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.0.is_closed()
    }
}

pub(crate) type Outcome<T> = Reply<Result<T, Failure>>;

/// Sends a message now, in order with the sender's others, and waits for its [`Reply`].
pub(crate) fn ask<A, M, T>(actor: &Addr<A>, message: impl FnOnce(Reply<T>) -> M) -> Asked<T>
where
    A: Actor<Context = Context<A>> + Handler<M>,
    M: Message<Result = ()> + Send + 'static,
{
    let (reply, answer) = oneshot::channel();
    actor.do_send(message(Reply(reply)));
    Asked(answer)
}

pub(crate) struct Asked<T>(oneshot::Receiver<T>);

impl<T> Future for Asked<T> {
    type Output = Result<T, Failure>;

    fn poll(
        mut self: std::pin::Pin<&mut Self>,
        context: &mut std::task::Context<'_>,
    ) -> std::task::Poll<Self::Output> {
        let answer = std::pin::Pin::new(&mut self.0).poll(context);
        answer
            .map_err(|_| failure!(Unavailable, "that changed while it was being asked; try again"))
    }
}

/// Makes actix messages of types that carry their own [`Reply`], if they have one.
macro_rules! messages {
    ($($name:ty),*) => {$( impl actix::Message for $name { type Result = (); } )*};
}
pub(crate) use messages;
