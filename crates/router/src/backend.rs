//! The router as the manager sees it.

use std::io;
use std::sync::Arc;

use actix::{Actor, AsyncContext, Context};
use async_trait::async_trait;
use bytes::Bytes;
use rota_federation::names::member_of;
use rota_lifecycle::job::LiveJob;
use rota_manager::backend::{Backend, Parts, Runner, StepBackend, StoredBackend};
use rota_manager::request::request;
use rota_manager::store::Storage;
use rota_manager::{Manager, Setup};
use rota_model::config::Config;
use rota_model::live::NodeUse;
use rota_model::provider::ProviderView;
use rota_model::reservation::{Purpose, ReservationRequest, ReservationView};
use rota_model::view::{Explanation, JobView, NodeView, PoolView, Reason, State};
use rota_model::{Amount, Invalid, Name, ReservationId, TaskIndex};
use rota_protocol::agent::Exit;
use rota_protocol::calls::{
    ChangeNode, GetAllocation, ListNodes, ListReservations, MeasureNode, MemberState, MemberView,
    ReadLog, ReportFault, Reserve, SendInput, StartStep, Tunnel, WaitForStep, Why,
};
use rota_protocol::handshake::Caller;
use rota_protocol::session::Attach;
use rota_protocol::{Failure, Ticket, Wire, failure};

use crate::config::{check_config, member_tickets};
use crate::dispatcher_actor::DispatcherActor;
use crate::framework::{self, FrameworkPeers};
use crate::job::{JobPeers, RoutedJobActor};
use crate::members::Members;
use crate::messages::ToDispatcher;
use crate::pools;
use crate::records::read_spread;
use crate::remote_task::RemoteTask;
use crate::reservation_table::ReservationTableActor;
use crate::reservations::Reservations;
use crate::steps::RoutedSteps;

/// Starts a manager whose back end is a router. See [`rota_manager::start`].
pub async fn start(setup: Setup) -> Result<Manager, Failure> {
    rota_manager::start_with::<StoredRouter>(setup).await
}

/// What a router reads before it starts.
struct StoredRouter {
    tickets: Vec<(Name, Ticket)>,
    reservation_table: ReservationTableActor,
}

impl StoredBackend for StoredRouter {
    const IS_ROUTER: bool = true;

    async fn read(storage: &Storage, config: &Config) -> Result<Self, Failure> {
        let reservation_table = ReservationTableActor::read(storage).await?;
        Ok(Self { tickets: member_tickets(config)?, reservation_table })
    }

    fn start(self, parts: Parts) -> Arc<dyn Backend> {
        let mailbox = Context::<DispatcherActor>::new();
        let dispatcher = mailbox.address().recipient();
        let Parts { settings, storage, identity, .. } = &parts;
        let members = Arc::new(Members::new(
            settings.clone(),
            storage.clone(),
            identity.clone(),
            dispatcher.clone(),
        ));
        members.take_up(self.tickets);
        mailbox.run(DispatcherActor::new(settings.clone(), members.clone()));
        let reservations = Reservations {
            settings: parts.settings.clone(),
            members: members.clone(),
            table: self.reservation_table.start().recipient(),
        };
        actix_rt::spawn(reservations.clone().keep_sweeping());
        let job_peers = Arc::new(JobPeers {
            settings: parts.settings.clone(),
            storage: parts.storage.clone(),
            publisher: parts.publisher.clone(),
            members: members.clone(),
            dispatcher,
            reservations: reservations.clone(),
        });
        let framework_peers = FrameworkPeers {
            settings: parts.settings,
            storage: parts.storage.clone(),
            publisher: parts.publisher,
            frameworks: parts.frameworks,
            members: members.clone(),
        };
        Arc::new(Router {
            steps: RoutedSteps { storage: parts.storage.clone(), members: members.clone() },
            storage: parts.storage,
            members,
            reservations,
            job_peers,
            framework_peers,
        })
    }
}

/// The back end. It starts an actor for each batch job, and passes other calls on to members.
struct Router {
    steps: RoutedSteps,
    storage: Storage,
    members: Arc<Members>,
    reservations: Reservations,
    job_peers: Arc<JobPeers>,
    framework_peers: FrameworkPeers,
}

impl Router {
    async fn task(&self, job: &JobView, task: TaskIndex) -> Result<RemoteTask, Failure> {
        RemoteTask::locate(&self.members, &self.storage, job, task.into(), "").await
    }
}

#[async_trait(?Send)]
impl Backend for Router {
    fn start_job(&self, job: LiveJob) -> Runner {
        Runner::Actor(RoutedJobActor::start(job, self.job_peers.clone()).recipient())
    }

    async fn serve_framework(&self, wire: Wire, caller: Caller, attach: Attach) -> io::Result<()> {
        framework::serve(&self.framework_peers, wire, caller, attach).await
    }

    fn check_config(&self, config: &Config) -> Result<(), Invalid> {
        check_config(config, true)
    }

    fn reconfigured(&self) {
        let config = self.job_peers.settings.config();
        self.members.take_up(member_tickets(&config).expect("the tickets have been checked"));
    }

    fn has_own_nodes(&self) -> bool {
        false
    }

    fn members(&self) -> Option<Vec<MemberView>> {
        Some(self.members.views())
    }

    /// A thousandth of a CPU, since a member would refuse a job that asks for nothing.
    fn least_amount(&self) -> Amount {
        Amount { cpu_milli: 1, ..Amount::ZERO }
    }

    async fn list_nodes(&self, query: ListNodes) -> Result<Vec<NodeView>, Failure> {
        self.members.list_nodes(query).await
    }

    /// The member decides whether the caller is one of its own admins.
    async fn change_node(&self, admin: &Caller, call: ChangeNode) -> Result<(), Failure> {
        let client = &self.members.get(member_of(&call.node))?.client;
        client
            .call(Some(&admin.user), ChangeNode { node: client.localise(&call.node), ..call })
            .await
    }

    async fn report_fault(&self, caller: &Caller, call: ReportFault) -> Result<(), Failure> {
        let client = &self.members.get(member_of(&call.node))?.client;
        let sessions = read_spread(&self.storage, call.session).await?.sessions;
        let Some(&(_, session)) = sessions.get(&client.name) else {
            return Err(failure!(
                Refused,
                "the framework has no session at member {}",
                client.name
            ));
        };
        let call = ReportFault { session, node: client.localise(&call.node), ..call };
        client.call(Some(&caller.user), call).await
    }

    async fn complete_pools(&self, own: Vec<PoolView>) -> Vec<PoolView> {
        pools::sum(own, self.members.list_pools().await)
    }

    /// What the router's tasks use on a node. The member's own jobs are left out, since their ids
    /// mean nothing here.
    async fn measure(&self, node: Name) -> Result<NodeUse, Failure> {
        let client = &self.members.get(member_of(&node))?.client;
        let mut measured = client.call(None, MeasureNode { node: client.localise(&node) }).await?;
        measured.tasks.retain_mut(|task| {
            let Some(job) = task.router_job.take() else { return false };
            task.job = job;
            task.node.clone_from(&node);
            true
        });
        Ok(measured)
    }

    async fn list_providers(&self) -> Result<Vec<ProviderView>, Failure> {
        self.members.list_providers().await
    }

    async fn explain(&self, job: &JobView) -> Result<Option<Explanation>, Failure> {
        if job.tasks.pending == 0 {
            return Ok(None);
        }
        for part in read_spread(&self.storage, job.id).await?.parts.values() {
            let member = self.members.get(&part.member)?;
            let Some(remote) = part.job.filter(|_| member.state() == MemberState::Up) else {
                continue;
            };
            let why = member.client.call(Some(&job.user), Why { job: remote }).await?;
            if why.reason.is_some() {
                let message = format!("at member {}, {}", part.member, why.message);
                return Ok(Some(Explanation { message, ..why }));
            }
        }
        let own = request(&self.job_peers.dispatcher, |reply| ToDispatcher::Explain(job.id, reply))
            .await?;
        if own.is_some() {
            return Ok(own);
        }
        Ok((job.state == State::Pending).then(|| Explanation {
            reason: Some(Reason::Resources),
            message: "no member has taken it yet".to_owned(),
            advice: Some("see `rota members`".to_owned()),
            estimated_start: None,
        }))
    }

    async fn read_log(&self, job: &JobView, call: ReadLog) -> Result<Bytes, Failure> {
        let remote =
            RemoteTask::locate(&self.members, &self.storage, job, call.log.task, &call.node)
                .await?;
        let node = remote.client.localise(&call.node);
        remote.call(ReadLog { log: remote.log(call.log), node, ..call }).await
    }

    async fn send_input(&self, job: &JobView, call: SendInput) -> Result<Option<usize>, Failure> {
        let remote =
            RemoteTask::locate(&self.members, &self.storage, job, call.log.task, &call.node)
                .await?;
        let node = remote.client.localise(&call.node);
        remote.call(SendInput { log: remote.log(call.log), node, ..call }).await
    }

    async fn allocation(
        &self,
        job: &JobView,
        call: GetAllocation,
    ) -> Result<(u32, Vec<Name>), Failure> {
        let remote = self.task(job, call.task).await?;
        let (attempt, nodes) =
            remote.call(GetAllocation { job: remote.origin.job, ..call }).await?;
        let nodes = nodes.iter().map(|node| remote.client.qualify(node)).collect();
        Ok((remote.origin.earlier_attempts + attempt, nodes))
    }

    async fn start_step(&self, job: &JobView, call: StartStep) -> Result<(), Failure> {
        let remote = self.task(job, call.task).await?;
        remote.call(StartStep { job: remote.origin.job, ..call }).await
    }

    async fn wait_for_step(
        &self,
        job: &JobView,
        call: WaitForStep,
    ) -> Result<Option<Exit>, Failure> {
        let remote = self.task(job, call.task).await?;
        remote.call(WaitForStep { job: remote.origin.job, ..call }).await
    }

    fn steps(&self) -> &dyn StepBackend {
        &self.steps
    }

    async fn tunnel(&self, job: &JobView, call: Tunnel) -> Result<Option<Bytes>, Failure> {
        let remote = self.task(job, call.task).await?;
        remote.call(Tunnel { job: remote.origin.job, ..call }).await
    }

    async fn reserve(&self, caller: &Caller, call: Reserve) -> Result<ReservationView, Failure> {
        if matches!(call.request.purpose, Purpose::Maintenance { .. }) {
            return Err(failure!(
                Refused,
                "a router has no nodes of its own; plan the maintenance at the member"
            ));
        }
        self.reservations.reserve(caller, call).await
    }

    async fn reservation(
        &self,
        id: ReservationId,
    ) -> Result<(ReservationView, ReservationRequest), Failure> {
        self.reservations.get(id).await
    }

    async fn list_reservations(
        &self,
        query: ListReservations,
    ) -> Result<Vec<ReservationView>, Failure> {
        self.reservations.list(query).await
    }

    async fn cancel_reservation(&self, caller: &Caller, id: ReservationId) -> Result<(), Failure> {
        self.reservations.cancel(caller, id).await
    }

    fn end_reservation(&self, id: ReservationId) {
        let reservations = self.reservations.clone();
        actix_rt::spawn(async move {
            if let Err(failure) = reservations.cancel(&reservations.settings.owner(), id).await {
                tracing::warn!(reservation = %id, %failure, "it stands until its deadline");
            }
        });
    }
}
