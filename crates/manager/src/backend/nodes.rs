//! The back end of a manager: its own nodes, and its own plan of reservations.

use std::io;
use std::sync::Arc;

use actix::{Actor, Recipient};
use async_trait::async_trait;
use bytes::Bytes;
use rota_lifecycle::job::{LiveJob, StepRequest};
use rota_lifecycle::node::{self, Reporter};
use rota_model::config::Config;
use rota_model::live::NodeUse;
use rota_model::provider::ProviderView;
use rota_model::reservation::{ReservationRequest, ReservationView};
use rota_model::view::{Explanation, JobView, NodeView, PoolView};
use rota_model::{Amount, Invalid, Name, ReservationId, invalid};
use rota_plan::Booking;
use rota_protocol::agent::{Answer, Exit, Query};
use rota_protocol::calls::{
    ChangeNode, GetAllocation, ListNodes, ListReservations, MemberView, ReadLog, ReportFault,
    Reserve, SendInput, StartStep, Tunnel, WaitForStep,
};
use rota_protocol::handshake::Caller;
use rota_protocol::session::{Attach, ToFramework};
use rota_protocol::{Code, Document, Failure, Wire, failure};

use super::interface::{Backend, Runner};
use super::own_steps::RunningTasks;
use super::parts::{Parts, StoredBackend};
use super::relay::Relays;
use super::steps::StepBackend;
use crate::actors::{PlannerPeers, ReservationPlanActor, SessionPeers};
use crate::links::Frameworks;
use crate::messages::{ToDirectory, ToFleet, ToForecast, ToPlanner, ToProviders};
use crate::request::request;
use crate::store::{Storage, StoredOutput, keys};

/// The most input that one call passes on. The caller is told how much was taken.
const INPUT_BYTES: usize = 1 << 20;

/// The reservations of a manager that is about to start.
pub(crate) struct StoredNodesBackend {
    last_reservation: ReservationId,
    bookings: Vec<(ReservationId, Booking)>,
}

impl StoredBackend for StoredNodesBackend {
    const IS_ROUTER: bool = false;

    async fn read(storage: &Storage, _: &Config) -> Result<Self, Failure> {
        let last_reservation = storage.get(keys::LAST_RESERVATION.to_vec()).await?;
        let mut bookings = Vec::new();
        let keep = |key: &[u8], booking| bookings.push((ReservationId(keys::id_in(key)), booking));
        storage.each(keys::RESERVATIONS, &[], keep).await?;
        Ok(Self { last_reservation: last_reservation.unwrap_or_default(), bookings })
    }

    fn start(self, parts: Parts) -> Arc<dyn Backend> {
        let tasks = RunningTasks {
            settings: parts.settings.clone(),
            storage: parts.storage.clone(),
            jobs: parts.publisher.jobs,
        };
        let peers = PlannerPeers {
            settings: parts.settings,
            storage: parts.storage,
            scheduler: parts.sessions.scheduler.clone(),
            notifier: parts.publisher.notifier,
        };
        let planner = ReservationPlanActor::new(peers, self.last_reservation, self.bookings);
        let planner = match &parts.planning_thread {
            Some(thread) => ReservationPlanActor::start_in_arbiter(thread, |_| planner),
            None => planner.start(),
        };
        Arc::new(NodesBackend {
            sessions: parts.sessions,
            frameworks: parts.frameworks,
            relays: Relays::default(),
            tasks,
            directory: parts.publisher.directory,
            forecast: parts.forecast,
            planner: planner.recipient(),
            providers: parts.providers,
            output: parts.output,
        })
    }
}

struct NodesBackend {
    sessions: Arc<SessionPeers>,
    frameworks: Frameworks,
    relays: Relays,
    tasks: RunningTasks,
    directory: Recipient<ToDirectory>,
    forecast: Recipient<ToForecast>,
    planner: Recipient<ToPlanner>,
    providers: Recipient<ToProviders>,
    output: StoredOutput,
}

#[async_trait(?Send)]
impl Backend for NodesBackend {
    fn start_job(&self, job: LiveJob) -> Runner {
        Runner::Session(Box::new(job))
    }

    async fn serve_framework(
        &self,
        mut wire: Wire,
        caller: Caller,
        attach: Attach,
    ) -> io::Result<()> {
        match self.frameworks.attach(&caller, attach).await {
            Ok((link, pushes)) => self.relays.relay(wire, link, pushes).await,
            Err(refusal) => wire.writer.send(&ToFramework::Closed(Some(refusal))).await,
        }
    }

    fn check_config(&self, config: &Config) -> Result<(), Invalid> {
        if !config.members.is_empty() {
            return Err(invalid!("[members] is for `rota router`; run that, or remove it"));
        }
        Ok(())
    }

    fn reconfigured(&self) {
        self.planner.do_send(ToPlanner::Reconfigured);
    }

    fn has_own_nodes(&self) -> bool {
        true
    }

    fn members(&self) -> Option<Vec<MemberView>> {
        None
    }

    fn least_amount(&self) -> Amount {
        Amount::ZERO
    }

    async fn list_nodes(&self, query: ListNodes) -> Result<Vec<NodeView>, Failure> {
        let nodes = request(&self.directory, |reply| ToDirectory::Nodes(query, reply)).await?;
        request(&self.forecast, |reply| ToForecast::Nodes(nodes, reply)).await?
    }

    async fn change_node(&self, _: &Caller, call: ChangeNode) -> Result<(), Failure> {
        let change = |reply| ToFleet::Forward(call.node, node::Input::Change(call.change, reply));
        request(&self.sessions.fleet, change).await?
    }

    async fn report_fault(&self, caller: &Caller, call: ReportFault) -> Result<(), Failure> {
        let ReportFault { session, node, cause } = call;
        let reporter = match caller.is_admin() {
            true => Reporter::AdminSession(session),
            false => Reporter::User(caller.user.clone()),
        };
        let report =
            |reply| ToFleet::Forward(node, node::Input::ReportFault(reporter, cause, reply));
        request(&self.sessions.fleet, report).await?
    }

    async fn complete_pools(&self, own: Vec<PoolView>) -> Vec<PoolView> {
        own
    }

    async fn measure(&self, node: Name) -> Result<NodeUse, Failure> {
        match self.query_agent(node, Query::Measure).await {
            Ok(Answer::Measured(measured)) => Ok(*measured),
            Ok(_) => Err(wrong_answer()),
            Err(failure) if failure.code == Code::Invalid => {
                Err(failure!(Refused, "its agent is of an earlier release; upgrade it"))
            }
            Err(failure) => Err(failure),
        }
    }

    async fn explain(&self, job: &JobView) -> Result<Option<Explanation>, Failure> {
        match request(&self.forecast, |reply| ToForecast::Explain(job.id, reply)).await?? {
            Some(why) if !self.sessions.settings.config().providers.is_empty() => {
                request(&self.providers, |reply| ToProviders::Explain(job.id, why, reply))
                    .await
                    .map(Some)
            }
            why => Ok(why),
        }
    }

    async fn list_providers(&self) -> Result<Vec<ProviderView>, Failure> {
        request(&self.providers, ToProviders::List).await
    }

    async fn read_log(&self, _: &JobView, call: ReadLog) -> Result<Bytes, Failure> {
        let ReadLog { log, node, offset } = call;
        let on_node = match self.query_agent(node, Query::ReadLog { log, offset }).await {
            Ok(Answer::Log(bytes)) if !bytes.is_empty() => return Ok(bytes),
            Ok(Answer::Log(nothing)) => Ok(nothing),
            Ok(_) => Err(wrong_answer()),
            // The node has left, and what it did not hand over is gone.
            Err(failure) if failure.code == Code::NotFound => Ok(Bytes::new()),
            Err(failure) => Err(failure),
        };
        self.output.read(log, offset).await?.map_or(on_node, Ok)
    }

    async fn send_input(&self, _: &JobView, call: SendInput) -> Result<Option<usize>, Failure> {
        let SendInput { log, node, mut data, change } = call;
        data.truncate(INPUT_BYTES);
        match self.query_agent(node, Query::Input { log, data, change }).await? {
            Answer::Taken(count) => Ok(count),
            _ => Err(wrong_answer()),
        }
    }

    async fn allocation(
        &self,
        _: &JobView,
        call: GetAllocation,
    ) -> Result<(u32, Vec<Name>), Failure> {
        self.tasks.ask(call.job, call.task, StepRequest::Describe).await
    }

    async fn start_step(&self, _: &JobView, call: StartStep) -> Result<(), Failure> {
        let StartStep { job, task, member: rank, step, command } = call;
        let command = Document::new(&command);
        self.tasks.ask(job, task, |reply| StepRequest::Start { rank, step, command, reply }).await
    }

    async fn wait_for_step(&self, _: &JobView, call: WaitForStep) -> Result<Option<Exit>, Failure> {
        let WaitForStep { job, task, step, timeout } = call;
        let exit = self.tasks.ask(job, task, |reply| StepRequest::Wait { step, reply });
        tokio::time::timeout(timeout, exit).await.ok().transpose()
    }

    fn steps(&self) -> &dyn StepBackend {
        &self.tasks
    }

    async fn tunnel(&self, view: &JobView, call: Tunnel) -> Result<Option<Bytes>, Failure> {
        let Tunnel { job, task, id, step } = call;
        let (_, nodes) = self.tasks.ask(job, task, StepRequest::Describe).await?;
        // A gang's tasks are its ranks, in order. Any other task is on its first node.
        let is_gang = view.tasks.total() == nodes.len() as u64;
        let own_node = if is_gang { nodes.get(task as usize) } else { None };
        let node = own_node.or(nodes.first()).cloned().unwrap_or_default();
        match self.query_agent(node, Query::Tunnel { job, id, step }).await? {
            Answer::Tunnel(data) => Ok(data),
            _ => Err(wrong_answer()),
        }
    }

    async fn reserve(&self, caller: &Caller, call: Reserve) -> Result<ReservationView, Failure> {
        let call = Box::new(call);
        request(&self.planner, |reply| ToPlanner::Reserve(caller.clone(), call, reply)).await?
    }

    async fn reservation(
        &self,
        id: ReservationId,
    ) -> Result<(ReservationView, ReservationRequest), Failure> {
        request(&self.planner, |reply| ToPlanner::Get(id, reply)).await?
    }

    async fn list_reservations(
        &self,
        query: ListReservations,
    ) -> Result<Vec<ReservationView>, Failure> {
        request(&self.planner, |reply| ToPlanner::List(query, reply)).await
    }

    async fn cancel_reservation(&self, caller: &Caller, id: ReservationId) -> Result<(), Failure> {
        request(&self.planner, |reply| ToPlanner::Cancel(caller.clone(), id, reply)).await?
    }

    fn end_reservation(&self, id: ReservationId) {
        self.planner.do_send(ToPlanner::GiveBack(id));
    }
}

impl NodesBackend {
    async fn query_agent(&self, node: Name, query: Query) -> Result<Answer, Failure> {
        let forward = |reply| ToFleet::Forward(node, node::Input::Query(query, reply));
        request(&self.sessions.fleet, forward).await?
    }
}

fn wrong_answer() -> Failure {
    failure!(Unavailable, "the agent answered another question; restart it")
}
