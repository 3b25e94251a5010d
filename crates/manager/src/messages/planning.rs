//! For the actors that plan ahead, and the one that reports what came of it.

use rota_model::ReservationId;
use rota_model::job::Command;
use rota_model::reservation::{ReservationRequest, ReservationView};
use rota_model::schedule::ScheduleView;
use rota_model::view::JobView;
use rota_protocol::calls::{AddSchedule, ChangeSchedule, ListReservations, Reserve};
use rota_protocol::handshake::Caller;
use serde::Serialize;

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
    Change(Caller, ChangeSchedule, Outcome<()>),
}

/// An event for a user's `--notify` command. As JSON, this is what the command reads.
#[derive(Serialize)]
pub(crate) struct Notification {
    pub(crate) event: &'static str,
    pub(crate) message: Option<String>,
    #[serde(flatten)]
    pub(crate) subject: Subject,
    #[serde(skip)]
    pub(crate) owner: Caller,
    /// The command to run. It is unset for a job, whose command is read from its records.
    #[serde(skip)]
    pub(crate) hook: Option<Command>,
}

/// What an event is about.
#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Subject {
    Job(Box<JobView>),
    /// With its history up to the change that is reported.
    Reservation(Box<ReservationView>),
    Schedule(Box<ScheduleView>),
}

actor_messages!(ToPlanner, ToSchedules, Notification);
