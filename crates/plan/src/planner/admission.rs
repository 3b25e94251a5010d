//! Deciding on an application: who may book, in which plan, and around what.

use rota_model::config::DEFAULT_POOL;
use rota_model::reservation::{ChangeKind, ReservationRequest, ReservationView};
use rota_model::units::Span;
use rota_model::{Name, ReservationId, Run, Timeline, Timestamp, limits};

use super::books::{Books, PlanKey};
use super::messages::{Application, Denial, Survey};
use crate::booking::{Booking, Requester, Role, view_of_refusal};
use crate::refusal::Refusal;
use crate::reservation::{Allocation, Reservation};

/// What has been decided about an application.
pub(super) enum Decision {
    /// Nothing changes: it is a refusal, a dry run, or the repeat of an earlier application.
    Answer(Box<ReservationView>),
    /// It is accepted, once this has been stored.
    Book(ReservationId, Box<Booking>),
}

impl Books {
    pub(super) fn decide(
        &mut self,
        now: Timestamp,
        application: &Application,
        survey: &Survey,
    ) -> Result<Decision, Denial> {
        let Application { requester, request, replaces, .. } = application;
        if let Some(&id) = application.nonce.and_then(|nonce| self.by_nonce.get(&nonce)) {
            let first = self.find_own(requester, id)?;
            return Ok(Decision::Answer(Box::new(first.view(Some(id), now))));
        }
        let old = match *replaces {
            Some(id) => Some((id, self.find_replaceable(now, requester, id)?.clone())),
            None => None,
        };
        self.check_request(requester, request)?;
        self.resize_plans(survey);

        let old_booking = old.as_ref().map(|(_, booking)| booking);
        let user = old_booking.map_or(&requester.user, |old| &old.reservation.user).clone();
        let allocation = match self.place(now, &user, request, old.as_ref(), survey)? {
            Ok(allocation) => allocation,
            Err(refusal) => {
                return Ok(Decision::Answer(Box::new(view_of_refusal(user, request, refusal))));
            }
        };
        let booking = new_booking(now, application, old_booking, user, allocation);
        if application.dry_run {
            return Ok(Decision::Answer(Box::new(booking.view(None, now))));
        }
        let id = replaces.unwrap_or(ReservationId(self.last_id.0 + 1));
        self.last_id = self.last_id.max(id);
        Ok(Decision::Book(id, Box::new(booking)))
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
        Ok(())
    }

    /// Finds times for a request as if `old` were absent, and leaves the plans as they were.
    fn place(
        &mut self,
        now: Timestamp,
        user: &Name,
        request: &ReservationRequest,
        old: Option<&(ReservationId, Booking)>,
        survey: &Survey,
    ) -> Result<Result<Allocation, Refusal>, Denial> {
        let key = self.plan_key(request.pool.as_deref());
        let mut unavailable = self.unavailable(now, &key, survey);
        if let Some((id, old)) = old {
            self.plan_of(old).remove(*id);
            if old.is_active(now) {
                // It has its room already.
                unavailable = Timeline::new();
            }
        }
        let placed = self.plans[&key].place(now, user, request, &unavailable);
        if let Some((id, old)) = old {
            self.plan_of(old).insert(*id, old.reservation.clone());
        }
        Ok(placed?)
    }

    /// What cannot be preempted, and until its grace period has run out, what can. A pool's plan
    /// counts only as much of that as the rest of the cluster could not hold.
    fn unavailable(&self, now: Timestamp, key: &PlanKey, survey: &Survey) -> Timeline {
        let mut held = survey.pinned.clone();
        held.update(now.0..now.0 + self.lead(), |pinned| pinned.zip(survey.borrowed, u64::max));
        let outside_plan = survey.capacity() - self.plans[key].capacity;
        held.runs().map(|run| Run::new(run.span(), run.amount - outside_plan)).collect()
    }
}

/// A new version of a booking keeps the old one's age, its history and its hook.
fn new_booking(
    now: Timestamp,
    application: &Application,
    old: Option<&Booking>,
    user: Name,
    allocation: Allocation,
) -> Booking {
    let Application { requester, request, .. } = application;
    let mut booking = match old {
        Some(old) => {
            old.changed(now, ChangeKind::Updated, format!("updated by {}", requester.user))
        }
        None => Booking::default(),
    };
    let accepted_at = old.map_or(now, |old| old.reservation.accepted_at);
    booking.reservation =
        Reservation { user, accepted_at, request: Some(request.clone()), allocation };
    booking.request = request.clone();
    booking.nonce = application.nonce;
    if let Some(hook) = &application.notify {
        booking.notify = Some((hook.clone(), requester.clone()));
    }
    booking
}
