//! For the actors that plan ahead.

use rota_model::reservation::{ReservationRequest, ReservationView};
use rota_model::schedule::{ScheduleView, ScheduledRun};
use rota_model::{ReservationId, ScheduleId};
use rota_protocol::calls::{AddSchedule, ChangeSchedule, ListReservations, Reserve, RunSchedule};
use rota_protocol::handshake::Caller;

use crate::actor_messages;
use crate::request::{Outcome, Reply};

/// What the ReservationPlanActor can be told or asked.
pub(crate) enum ToPlanner {
    Reserve(Caller, Box<Reserve>, Outcome<ReservationView>),
    Get(ReservationId, Outcome<(ReservationView, ReservationRequest)>),
    List(ListReservations, Reply<Vec<ReservationView>>),
    Cancel(Caller, ReservationId, Outcome<()>),
    /// The job that it was made for no longer needs it.
    GiveBack(ReservationId),
    Reconfigured,
}

/// What the ScheduleActor can be asked.
pub(crate) enum ToSchedules {
    Add(Caller, Box<AddSchedule>, Outcome<ScheduleView>),
    List(Reply<Vec<ScheduleView>>),
    Get(ScheduleId, Outcome<ScheduleView>),
    Run(Caller, RunSchedule, Outcome<ScheduledRun>),
    Change(Caller, ChangeSchedule, Outcome<()>),
}

actor_messages!(ToPlanner, ToSchedules);
