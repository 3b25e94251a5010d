//! Calls about reservations and schedules.

use rota_model::reservation::{ReservationRequest, ReservationView};
use rota_model::schedule::ScheduleView;
use rota_model::view::State;
use rota_protocol::calls::{
    AddSchedule, CancelReservation, ChangeSchedule, GetReservation, ListReservations,
    ListSchedules, Reserve,
};
use rota_protocol::handshake::Caller;
use rota_protocol::{Failure, PAGE_ROWS, Pages};

use crate::manager::{CallKind, Serve, Services};
use crate::messages::ToSchedules;
use crate::request::request;

/// A run is shown in the first of these states that any of its jobs is in.
const WORST_FIRST: [State; 5] =
    [State::Failed, State::Running, State::Pending, State::Cancelled, State::Succeeded];

impl Serve for Reserve {
    const KIND: CallKind = CallKind::Change;

    async fn serve(self, services: &Services, caller: &Caller) -> Result<ReservationView, Failure> {
        if let Some(hook) = &self.notify {
            hook.validate()?;
        }
        services.backend.reserve(caller, self).await
    }
}

impl Serve for GetReservation {
    const KIND: CallKind = CallKind::Question;

    async fn serve(
        self,
        services: &Services,
        _: &Caller,
    ) -> Result<(ReservationView, ReservationRequest), Failure> {
        services.backend.reservation(self.id).await
    }
}

impl Serve for ListReservations {
    const KIND: CallKind = CallKind::Listing;

    async fn serve(
        mut self,
        services: &Services,
        _: &Caller,
    ) -> Result<Vec<ReservationView>, Failure> {
        self.limit = self.limit.min(PAGE_ROWS);
        let mut reservations = services.backend.list_reservations(self).await?;
        Pages::cut(&mut reservations);
        Ok(reservations)
    }
}

impl Serve for CancelReservation {
    const KIND: CallKind = CallKind::Change;

    async fn serve(self, services: &Services, caller: &Caller) -> Result<(), Failure> {
        services.backend.cancel_reservation(caller, self.id).await
    }
}

impl Serve for AddSchedule {
    const KIND: CallKind = CallKind::Change;

    async fn serve(self, services: &Services, caller: &Caller) -> Result<ScheduleView, Failure> {
        let add = |reply| ToSchedules::Add(caller.clone(), Box::new(self), reply);
        request(&services.schedules, add).await?
    }
}

impl Serve for ListSchedules {
    const KIND: CallKind = CallKind::Listing;

    async fn serve(self, services: &Services, _: &Caller) -> Result<Vec<ScheduleView>, Failure> {
        let mut schedules = request(&services.schedules, ToSchedules::List).await?;
        for schedule in &mut schedules {
            let Some(last_run) = schedule.runs.last() else { continue };
            let mut states = Vec::new();
            for &job in &last_run.jobs {
                // It may have expired.
                if let Ok(job) = services.job(job).await {
                    states.push(job.state);
                }
            }
            schedule.last_run_state = WORST_FIRST.into_iter().find(|state| states.contains(state));
        }
        Ok(schedules)
    }
}

impl Serve for ChangeSchedule {
    const KIND: CallKind = CallKind::Change;

    async fn serve(self, services: &Services, caller: &Caller) -> Result<(), Failure> {
        request(&services.schedules, |reply| ToSchedules::Change(caller.clone(), self, reply))
            .await?
    }
}
