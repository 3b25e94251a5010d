//! All that differs between a manager and a router.

use std::io;

use actix::Recipient;
use async_trait::async_trait;
use bytes::Bytes;
use rota_lifecycle::job::LiveJob;
use rota_model::config::Config;
use rota_model::live::NodeUse;
use rota_model::provider::ProviderView;
use rota_model::reservation::{ReservationRequest, ReservationView};
use rota_model::view::{Explanation, JobView, NodeView, PoolView};
use rota_model::{Amount, Invalid, Name, ReservationId};
use rota_protocol::agent::Exit;
use rota_protocol::calls::{
    ChangeNode, GetAllocation, ListNodes, ListReservations, MemberView, ReadLog, ReportFault,
    Reserve, SendInput, StartStep, Tunnel, WaitForStep,
};
use rota_protocol::handshake::Caller;
use rota_protocol::session::Attach;
use rota_protocol::{Failure, Wire};

use super::steps::StepBackend;
use crate::messages::ToJob;

/// What runs a batch job.
pub enum Runner {
    /// A session of this manager's own scheduler.
    Session(Box<LiveJob>),
    /// An actor that the back end has started for it.
    Actor(Recipient<ToJob>),
}

/// Runs jobs and holds reservations. Job records, listings, dependencies, schedules and
/// credentials are the manager's own, whatever its back end.
///
/// Each method that is given a `job` is called only for that job's owner, or for an admin.
#[async_trait(?Send)]
pub trait Backend: Send + Sync {
    /// Starts the actor of a batch job. It must publish the job before it returns.
    fn start_job(&self, job: LiveJob) -> Runner;

    /// Serves a framework's connection until it ends.
    async fn serve_framework(&self, wire: Wire, caller: Caller, attach: Attach) -> io::Result<()>;

    /// Refuses a configuration that it could not take up.
    fn check_config(&self, config: &Config) -> Result<(), Invalid>;

    /// The configuration has changed.
    fn reconfigured(&self);

    /// Whether agents may join here.
    fn has_own_nodes(&self) -> bool;

    /// The clusters behind a router.
    fn members(&self) -> Option<Vec<MemberView>>;

    /// The least that a job can ask for, and still be run.
    fn least_amount(&self) -> Amount;

    async fn list_nodes(&self, query: ListNodes) -> Result<Vec<NodeView>, Failure>;

    async fn change_node(&self, admin: &Caller, call: ChangeNode) -> Result<(), Failure>;

    /// The session is a live one of the caller's.
    async fn report_fault(&self, caller: &Caller, call: ReportFault) -> Result<(), Failure>;

    /// Adds to the pools, as this manager's own scheduler has them, what they use elsewhere.
    async fn complete_pools(&self, own: Vec<PoolView>) -> Vec<PoolView>;

    /// What a node enforces, and what its tasks use now.
    async fn measure(&self, node: Name) -> Result<NodeUse, Failure>;

    async fn list_providers(&self) -> Result<Vec<ProviderView>, Failure>;

    /// Why a job that is free to start waits. `None` if it waits for nothing.
    async fn explain(&self, job: &JobView) -> Result<Option<Explanation>, Failure>;

    async fn read_log(&self, job: &JobView, call: ReadLog) -> Result<Bytes, Failure>;

    async fn send_input(&self, job: &JobView, call: SendInput) -> Result<Option<usize>, Failure>;

    async fn allocation(
        &self,
        job: &JobView,
        call: GetAllocation,
    ) -> Result<(u32, Vec<Name>), Failure>;

    async fn start_step(&self, job: &JobView, call: StartStep) -> Result<(), Failure>;

    async fn wait_for_step(
        &self,
        job: &JobView,
        call: WaitForStep,
    ) -> Result<Option<Exit>, Failure>;

    fn steps(&self) -> &dyn StepBackend;

    async fn tunnel(&self, job: &JobView, call: Tunnel) -> Result<Option<Bytes>, Failure>;

    async fn reserve(&self, caller: &Caller, call: Reserve) -> Result<ReservationView, Failure>;

    async fn reservation(
        &self,
        id: ReservationId,
    ) -> Result<(ReservationView, ReservationRequest), Failure>;

    async fn list_reservations(
        &self,
        query: ListReservations,
    ) -> Result<Vec<ReservationView>, Failure>;

    async fn cancel_reservation(&self, caller: &Caller, id: ReservationId) -> Result<(), Failure>;

    /// Ends a reservation that was made for jobs which no longer need it.
    fn end_reservation(&self, id: ReservationId);
}
