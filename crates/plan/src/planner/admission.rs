//! Deciding on an application: who may book, in which plan, and around what.

use std::sync::Arc;

use rota_model::config::DEFAULT_POOL;
use rota_model::layout::Layout;
use rota_model::reservation::{ChangeKind, Purpose, ReservationRequest, ReservationView};
use rota_model::units::Span;
use rota_model::{Name, ReservationId, Timestamp, limits};
use rota_scheduler::calendar::Held;

use super::books::Books;
use super::messages::{Application, Denial};
use super::placing::{Accepted, Placing};
use crate::booking::{Booking, Requester, Role, view_of_refusal};
use crate::nodes::wants::check_constraints;
use crate::reservation::{Allocation, Reservation, window_start};

/// What has been decided about an application.
pub(super) enum Decision {
    /// Nothing changes: it is a refusal, a dry run, or the repeat of an earlier application.
    Answer(Box<ReservationView>),
    /// It is accepted, once this has been stored.
    Book(Change),
}

/// Bookings that change together, on request.
pub(super) struct Change {
    /// First the one that was asked about, and then any that make way for it.
    pub(super) bookings: Vec<(ReservationId, Booking)>,
    /// It counts on room that the scheduler may have granted since the survey.
    pub(super) needs_free_room: bool,
}

impl Books {
    /// Decides on an application, and leaves the books as they were. The caller stores the change
    /// and then enters it.
    pub(super) fn decide(
        &mut self,
        now: Timestamp,
        application: &Application,
        held: &[Held],
    ) -> Result<Decision, Denial> {
        let Application { requester, request, replaces, .. } = application;
        if let Some(&id) = application.nonce.and_then(|nonce| self.by_nonce.get(&nonce)) {
            let first = self.find_own(requester, id)?;
            return Ok(Decision::Answer(Box::new(first.view(Some(id), now))));
        }
        let old = match *replaces {
            Some(id) => Some(self.find_replaceable(now, requester, id)?.clone()),
            None => None,
        };
        self.check_request(requester, request)?;
        let id = replaces.unwrap_or(ReservationId(self.last_id.0 + 1));
        let user = old.as_ref().map_or(&requester.user, |old| &old.reservation.user).clone();

        // A reservation that is active has its room already, and its own jobs are not in its way.
        let is_active = old.as_ref().is_some_and(|old| old.is_active(now));
        let pins: Vec<Held>;
        let mut held = held;
        if is_active {
            pins = held.iter().filter(|held| held.is_pinned).cloned().collect();
            held = &pins;
        }
        let like = old.as_ref().and_then(|old| old.layout.as_deref());
        let placing = Placing { now, user: &user, request, held, like };
        if old.is_some() {
            self.forget(id);
        }
        let placed = match request.purpose {
            Purpose::Maintenance { .. } => self.place_maintenance(id, placing),
            _ => self.place(placing),
        };
        if let Some(old) = &old {
            self.enter(id, old.clone());
        }
        let Accepted { allocation, layout, others } = match placed? {
            Ok(accepted) => accepted,
            Err(refusal) => {
                return Ok(Decision::Answer(Box::new(view_of_refusal(user, request, refusal))));
            }
        };
        let booking = new_booking(now, application, old.as_ref(), user, allocation, layout);
        if application.dry_run {
            return Ok(Decision::Answer(Box::new(booking.view(None, now))));
        }
        let bookings = [(id, booking)].into_iter().chain(others).collect();
        Ok(Decision::Book(Change { bookings, needs_free_room: !is_active }))
    }

    fn find_replaceable(
        &self,
        now: Timestamp,
        requester: &Requester,
        id: ReservationId,
    ) -> Result<&Booking, Denial> {
        let booking = self.find_own(requester, id)?;
        if !booking.is_live(now) {
            return Err(Denial::Refused(format!("reservation {id} is over; make a new one")));
        }
        Ok(booking)
    }

    fn check_request(
        &self,
        requester: &Requester,
        request: &ReservationRequest,
    ) -> Result<(), Denial> {
        if let Some(pool) = &request.pool
            && pool != DEFAULT_POOL
            && !self.config.pools.contains_key(pool)
        {
            return Err(Denial::Refused(format!("there is no pool {pool:?}; see `rota pools`")));
        }
        if matches!(request.purpose, Purpose::Maintenance { .. }) && requester.role != Role::Admin {
            return Err(Denial::Forbidden("only an admin may plan maintenance".to_owned()));
        }
        let allowed = &self.plans[&self.plan_key(request.pool.as_deref())].config.users;
        let is_allowed = allowed.iter().any(|user| *user == requester.user || user == "*");
        if requester.role != Role::Admin && !is_allowed {
            return Err(Denial::Forbidden(format!(
                "{} may not reserve; an admin can add them to `users` in [reservations]",
                requester.user
            )));
        }
        let shortest = Span::secs(limits::SHORTEST_PERIOD_S);
        if request.period.is_some_and(|period| period < shortest.0) {
            return Err(Denial::Invalid(format!(
                "a period must be at least {shortest}; lengthen it"
            )));
        }
        Ok(check_constraints(request)?)
    }
}

/// The booking for an accepted application. A new version of an `old` one keeps its age, its
/// history and its hook.
fn new_booking(
    now: Timestamp,
    application: &Application,
    old: Option<&Booking>,
    user: Name,
    allocation: Allocation,
    layout: Layout,
) -> Booking {
    let Application { requester, request, .. } = application;
    let mut booking = match old {
        Some(old) => {
            old.changed(now, ChangeKind::Updated, format!("updated by {}", requester.user))
        }
        None => Booking::default(),
    };
    let accepted_at = old.map_or(now, |old| old.reservation.accepted_at);
    // An update keeps the old `accepted_at`, so only the request can say when its window began.
    let planned = ReservationRequest { arrival: window_start(request, now), ..request.clone() };
    booking.reservation = Reservation { user, accepted_at, request: Some(planned), allocation };
    booking.request = request.clone();
    booking.layout = Some(Arc::new(layout));
    booking.nonce = application.nonce;
    if let Some(hook) = &application.notify {
        booking.notify = Some((hook.clone(), requester.clone()));
    }
    booking
}
