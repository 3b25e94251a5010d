use rota_model::job::JobSpec;
use rota_model::reservation::{ReservationRequest, ReservationView, Stage};
use rota_model::{ReservationId, Timestamp};
use rota_protocol::calls::{CancelReservation, GetReservation, ListReservations, Reserve};
use rota_protocol::handshake::Caller;
use rota_protocol::{Failure, failure};

use super::{PAGE_ROWS, Serve};
use crate::Cluster;
use crate::cluster::ask;
use crate::planner::ToPlanner;

impl Serve for Reserve {
    async fn serve(self, cluster: &Cluster, caller: &Caller) -> Result<ReservationView, Failure> {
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

/// Checks the reservation that the job names, or makes one for its deadline.
pub(super) async fn reserve_for(
    cluster: &Cluster,
    caller: &Caller,
    job: &mut JobSpec,
    tasks: u32,
) -> Result<(), Failure> {
    match (job.reservation, job.deadline) {
        (Some(_), Some(_)) => {
            return Err(failure!(
                Invalid,
                "--deadline makes its own reservation; leave out --reservation"
            ));
        }
        (Some(id), None) => check_usable(cluster, caller, id).await?,
        (None, Some(deadline)) => {
            job.reservation = book(cluster, caller, job, tasks, deadline).await?
        }
        (None, None) => {}
    }
    Ok(())
}

async fn check_usable(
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

async fn book(
    cluster: &Cluster,
    caller: &Caller,
    job: &JobSpec,
    tasks: u32,
    deadline: Timestamp,
) -> Result<Option<ReservationId>, Failure> {
    let limit = job
        .shape
        .time_limit
        .ok_or_else(|| failure!(Invalid, "--deadline needs --time, to know how much to reserve"))?;
    if job.max_running.is_some_and(|most| most < tasks)
        || job.hold
        || !job.after.is_empty()
        || !job.after_any.is_empty()
    {
        return Err(failure!(
            Invalid,
            "a deadline cannot be promised with --max-running, --hold or --after; use `rota reserve`"
        ));
    }
    let gang = job.gang.map_or(1, |gang| gang.size.into());
    let count = if job.leader_only { gang * u64::from(tasks) } else { tasks.into() };
    let stage = Stage {
        container: job.shape.resources.amount,
        count,
        gang,
        duration: limit.saturating_mul(job.retries.saturating_add(1)),
    };
    let request = ReservationRequest {
        deadline,
        stages: vec![stage],
        pool: job.pool.clone(),
        ..ReservationRequest::default()
    };
    let view = Reserve { request, ..Reserve::default() }.serve(cluster, caller).await?;
    match view.reason {
        None => Ok(view.id),
        Some(reason) => {
            let advice = view.earliest_deadline.map_or("no deadline would do".to_owned(), |it| {
                format!("the earliest deadline is {it}")
            });
            Err(failure!(
                Refused,
                "the deadline cannot be promised ({reason}): {}; {advice}",
                view.message.unwrap_or_default()
            ))
        }
    }
}
