use rota_model::config::PlanningAgent;
use rota_model::job::{Command, JobSpec};
use rota_model::reservation::{ReservationRequest, ReservationView, Stage};
use rota_model::{Name, ReservationId, Timestamp};
use rota_protocol::calls::{CancelReservation, GetReservation, ListReservations, Reserve};
use rota_protocol::handshake::Caller;
use rota_protocol::{Failure, failure};

use super::{PAGE_ROWS, Serve};
use crate::Cluster;
use crate::cluster::ask;
use crate::planner::ToPlanner;

impl Serve for Reserve {
    async fn serve(self, cluster: &Cluster, caller: &Caller) -> Result<ReservationView, Failure> {
        self.notify.as_ref().map(Command::validate).transpose()?;
        if let Some(federation) = cluster.federation() {
            return federation.reserve(cluster, caller, self).await;
        }
        ask(cluster.planner(), |reply| ToPlanner::Reserve(caller.clone(), Box::new(self), reply))
            .await?
    }
}

impl Serve for GetReservation {
    async fn serve(
        self,
        cluster: &Cluster,
        _: &Caller,
    ) -> Result<(ReservationView, ReservationRequest), Failure> {
        if let Some(federation) = cluster.federation() {
            return federation.reservation(self.id).await;
        }
        ask(cluster.planner(), |reply| ToPlanner::Get(self.id, reply)).await?
    }
}

impl Serve for ListReservations {
    async fn serve(
        mut self,
        cluster: &Cluster,
        _: &Caller,
    ) -> Result<Vec<ReservationView>, Failure> {
        self.limit = self.limit.min(PAGE_ROWS);
        if let Some(federation) = cluster.federation() {
            return federation.reservations(self).await;
        }
        ask(cluster.planner(), |reply| ToPlanner::List(self, reply)).await
    }
}

impl Serve for CancelReservation {
    async fn serve(self, cluster: &Cluster, caller: &Caller) -> Result<(), Failure> {
        if let Some(federation) = cluster.federation() {
            return federation.cancel_reservation(caller, self.id).await;
        }
        ask(cluster.planner(), |reply| ToPlanner::Cancel(caller.clone(), self.id, reply)).await?
    }
}

pub(super) async fn check_usable(
    cluster: &Cluster,
    caller: &Caller,
    id: ReservationId,
) -> Result<(), Failure> {
    let (view, _) = GetReservation { id }.serve(cluster, caller).await?;
    caller.may_act_on(format_args!("reservation {id}"), &view.user)?;
    match view.is_live() {
        true => Ok(()),
        false => Err(failure!(Refused, "reservation {id} is over; make a new one")),
    }
}

/// Room for each of the job's tasks, and for their retries.
pub(super) fn stage_for(job: &JobSpec, tasks: u32) -> Result<Stage, Failure> {
    let limit = job
        .shape
        .time_limit
        .ok_or_else(|| failure!(Invalid, "--deadline needs --time, to know how much to reserve"))?;
    let waits =
        job.hold || !job.after.is_empty() || !job.after_any.is_empty() || job.reservation.is_some();
    if job.max_running.is_some_and(|most| most < tasks) || waits {
        return Err(failure!(
            Invalid,
            "a deadline cannot be promised with --max-running, --hold, --after or --reservation; use `rota reserve`"
        ));
    }
    let gang = job.gang.map_or(1, |gang| gang.size.into());
    let count = if job.leader_only { gang * u64::from(tasks) } else { tasks.into() };
    let duration = limit.saturating_mul(job.retries.saturating_add(1));
    Ok(Stage { container: job.shape.resources.amount, count, gang, duration })
}

/// The reservation that a deadline calls for.
#[derive(Default)]
pub(crate) struct Promise {
    pub(super) name: String,
    pub(super) stages: Vec<Stage>,
    pub(crate) arrival: Timestamp,
    pub(super) deadline: Timestamp,
    pub(super) pool: Option<Name>,
    pub(super) agent: Option<PlanningAgent>,
    /// The submission's, so that a repeat of it finds the same reservation.
    pub(super) key: Option<blake3::Hash>,
    pub(super) hook: Option<Command>,
}

impl Promise {
    pub(crate) async fn book(
        self,
        cluster: &Cluster,
        caller: &Caller,
    ) -> Result<ReservationId, Failure> {
        let Self { name, stages, arrival, deadline, pool, agent, key, hook } = self;
        let request = ReservationRequest {
            name,
            arrival,
            deadline,
            stages,
            pool,
            agent,
            ..Default::default()
        };
        let nonce = key.map(|key| super::nonce(&caller.user, &key.to_hex()));
        let call = Reserve { request, nonce, notify: hook, ..Reserve::default() };
        let mut view = call.clone().serve(cluster, caller).await?;
        if view.accepted && !view.is_live() {
            view = Reserve { nonce: None, ..call }.serve(cluster, caller).await?;
        }
        view.id.ok_or_else(|| {
            let advice = view.earliest_deadline.map_or("no deadline would do".to_owned(), |it| {
                format!("the earliest deadline is {it} as of now, so add a margin")
            });
            let reason = view.reason.map(|it| it.to_string()).unwrap_or_default();
            failure!(
                Refused,
                "the deadline cannot be promised ({reason}): {}; {advice}",
                view.message.unwrap_or_default()
            )
        })
    }
}
