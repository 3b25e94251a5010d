//! What goes into the planner, and what comes out.

use std::sync::Arc;

use rota_model::config::Config;
use rota_model::job::Command;
use rota_model::layout::Layout;
use rota_model::reservation::{ReservationRequest, ReservationView};
use rota_model::{Invalid, Moment, ReservationId, Timeline, Timestamp};
use rota_scheduler::Scheduler;
use rota_scheduler::calendar::{self, SurveyRequest};
use uuid::Uuid;

use crate::booking::{Booking, Notice, Requester};
use crate::follower::Guarantee;

/// Something that the planner is told.
pub enum Input {
    /// Asks for a reservation. [`Effect::Answer`] follows.
    Reserve(Box<Application>),
    /// Asks to end a reservation. [`Effect::Answer`] follows.
    Cancel(Requester, ReservationId),
    /// The jobs that a reservation was made for no longer need it.
    GiveBack(ReservationId),
    Reconfigured(Arc<Config>),
    /// Time has passed, and nodes may have come or gone.
    Tick,
    /// The answer to [`Effect::Survey`].
    Surveyed(Result<Survey, Denial>),
    /// The answer to [`Effect::Propose`].
    Proposed(Result<bool, Denial>),
    /// The answer to [`Effect::Commit`].
    Committed(Result<(), Denial>),
    /// The answer to [`Effect::Persist`].
    Persisted,
}

/// Something that the planner's driver must do. Effects are carried out in order.
pub enum Effect {
    /// Ask the scheduler for a survey, and answer with [`Input::Surveyed`].
    Survey(SurveyRequest),
    /// Put this to the scheduler, and answer with [`Input::Proposed`].
    Propose(Proposal),
    /// Store all of this or none, and answer with [`Input::Committed`].
    Commit { last_id: ReservationId, bookings: Vec<(ReservationId, Booking)> },
    /// Store these however long it takes, and answer with [`Input::Persisted`].
    Persist(Vec<(ReservationId, Booking)>),
    /// Delete these from the store. Nothing waits for it.
    Delete(Vec<ReservationId>),
    /// Pass this on to the scheduler.
    Update(Update),
    /// Run an owner's hook.
    Notify(Box<Notice>),
    /// Log that a reservation was moved, dropped or put at risk.
    Warn(ReservationId, String),
    /// Answer the request in progress. A refusal is a view, like an acceptance.
    Answer(Result<Box<ReservationView>, Denial>),
}

/// A request for a new reservation, or for a new version of one.
#[derive(Clone, Debug)]
pub struct Application {
    pub requester: Requester,
    pub request: ReservationRequest,
    /// It is planned as if this reservation were absent. If it is refused, that one stays.
    pub replaces: Option<ReservationId>,
    pub dry_run: bool,
    /// A second application with the same nonce gets the first one's reservation.
    pub nonce: Option<Uuid>,
    /// Is run if the reservation is moved, dropped or at risk.
    pub notify: Option<Command>,
}

impl Application {
    /// For a new reservation, with no nonce and no hook.
    pub fn new(requester: Requester, request: ReservationRequest) -> Self {
        Self { requester, request, replaces: None, dry_run: false, nonce: None, notify: None }
    }
}

/// Why a request was not even planned. Each kind has a message that names the cause and the fix.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Denial {
    /// The request is malformed.
    Invalid(String),
    /// The request names a pool that does not exist, or a reservation that is over.
    Refused(String),
    NotFound(String),
    Forbidden(String),
    /// The driver could not carry out an effect.
    Unavailable(String),
}

impl From<Invalid> for Denial {
    fn from(invalid: Invalid) -> Self {
        Self::Invalid(invalid.0)
    }
}

/// The cluster as it is now.
#[derive(Clone, Debug, Default)]
pub struct Survey {
    pub cluster: calendar::Survey,
    /// Nodes may be missing without being lost, as after a restart, so nothing is replanned.
    pub is_partial: bool,
}

/// Layouts that hold only if nothing has been granted in their way since the survey.
#[derive(Clone, Debug)]
pub struct Proposal {
    pub(super) grants_made: u64,
    pub(super) layouts: Vec<(ReservationId, Arc<Layout>)>,
}

impl Proposal {
    /// Returns whether the scheduler took the layouts. `wall` is the wall clock at `now`.
    pub fn apply(&self, scheduler: &mut Scheduler, now: Moment, wall: Timestamp) -> bool {
        scheduler.set_wall_clock(now, wall);
        scheduler.propose_layouts(now, self.grants_made, &self.layouts)
    }
}

/// What the scheduler has yet to hear of the plans.
#[derive(Clone, Debug, Default)]
pub struct Update {
    pub(super) layouts: Vec<(ReservationId, Option<Arc<Layout>>)>,
    pub(super) guarantees: Vec<Guarantee>,
    /// The sum of the plans, if that has changed.
    pub(super) promised: Option<Timeline>,
}

impl Update {
    /// `wall` is the wall clock at `now`.
    pub fn apply(self, scheduler: &mut Scheduler, now: Moment, wall: Timestamp) {
        scheduler.set_wall_clock(now, wall);
        for (id, layout) in self.layouts {
            scheduler.set_layout(now, id, layout);
        }
        if let Some(promised) = self.promised {
            scheduler
                .set_promised(promised.runs().map(|run| run.shifted(now.0 - wall.0)).collect());
        }
        for guarantee in self.guarantees {
            scheduler.set_guarantee(guarantee.id, guarantee.amount, guarantee.ahead);
        }
    }
}
