//! The order of things: what is surveyed, stored, told and answered, and what waits for what.

use std::ops::Bound;
use std::sync::Arc;

use rota_model::config::Config;
use rota_model::reservation::{ReservationRequest, ReservationState, ReservationView};
use rota_model::{Amount, ReservationId, Timestamp};

use super::admission::Decision;
use super::books::Books;
use super::messages::{Application, Denial, Effect, Input, Survey};
use crate::booking::{Booking, Notice, Requester};

/// Every reservation of one cluster, and every decision about them.
///
/// It reads no clock and does no I/O. Its driver calls [`Planner::start`] once, and then
/// [`Planner::handle`] for each input, and carries out the effects that they return, in order.
///
/// It does one thing at a time. When the last effect asks for an answer, that answer must be the
/// next input, so each decision sees the one before. While [`Planner::needs_ticks`], the driver sends
/// [`Input::Tick`] often enough to notice a lost node, and at [`Planner::next_wakeup`] at the latest.
pub struct Planner {
    books: Books,
    state: State,
    /// The cluster's size when the plans were last searched for overbooking.
    checked_capacity: Amount,
}

/// What the planner waits for.
enum State {
    Idle,
    /// A survey, to decide on this application.
    Admitting(Box<Application>),
    /// A survey, to fit the plans to the nodes.
    Following,
    /// The commit of a change that was asked for. It takes effect only if that succeeds.
    Committing(ReservationId, Box<Booking>),
    /// The storing of changes that nobody asked for, after which their owners are told.
    Persisting(Vec<Notice>),
}

impl Planner {
    pub fn new(
        config: Arc<Config>,
        last_id: ReservationId,
        stored: impl IntoIterator<Item = (ReservationId, Booking)>,
    ) -> Self {
        let mut books = Books::new(config, last_id);
        for (id, booking) in stored {
            books.enter(id, booking);
        }
        Self { books, state: State::Idle, checked_capacity: Amount::ZERO }
    }

    /// Reports recent changes again, since a crash may have come between storing one and reporting
    /// it, and then ticks.
    pub fn start(&mut self, now: Timestamp) -> Vec<Effect> {
        let since = now.before(self.books.config.keep_jobs.0);
        let mut effects = Vec::new();
        for (&id, booking) in &self.books.bookings {
            let recent =
                (0..booking.history.len()).filter(|&index| booking.history[index].at >= since);
            effects.extend(recent.filter_map(|index| booking.notice(id, index, now)).map(notify));
        }
        effects.extend(self.handle(now, Input::Tick));
        effects
    }

    pub fn handle(&mut self, now: Timestamp, input: Input) -> Vec<Effect> {
        let state = std::mem::replace(&mut self.state, State::Idle);
        match (state, input) {
            (State::Idle, Input::Reserve(application)) => {
                self.survey(State::Admitting(application))
            }
            (State::Idle, Input::Cancel(requester, id)) => self.cancel(now, &requester, id),
            (State::Idle, Input::GiveBack(id)) => self.give_back(now, id),
            (State::Idle, Input::Tick) => self.survey(State::Following),
            (State::Idle, Input::Reconfigured(config)) => {
                self.books.reconfigure(config);
                self.survey(State::Following)
            }
            (State::Admitting(application), Input::Surveyed(survey)) => {
                match survey.and_then(|survey| self.books.decide(now, &application, &survey)) {
                    Ok(Decision::Book(id, booking)) => self.commit(id, booking),
                    Ok(Decision::Answer(view)) => vec![Effect::Answer(Ok(view))],
                    Err(denial) => vec![Effect::Answer(Err(denial))],
                }
            }
            (State::Following, Input::Surveyed(survey)) => self.follow(now, survey.ok()),
            (State::Committing(id, booking), Input::Committed(Ok(()))) => {
                self.book(now, id, *booking)
            }
            (State::Committing(..), Input::Committed(Err(denial))) => {
                vec![Effect::Answer(Err(denial))]
            }
            (State::Persisting(notices), Input::Persisted) => {
                notices.into_iter().map(notify).collect()
            }
            _ => panic!("the planner was given an input that it was not waiting for"),
        }
    }

    /// Whether there is anything to keep the scheduler in step with.
    pub fn needs_ticks(&self) -> bool {
        self.books.promises_changed || !self.books.bookings.is_empty()
    }

    /// When a guarantee next changes.
    pub fn next_wakeup(&self) -> Option<Timestamp> {
        self.books.next_guarantee_change()
    }

    /// A reservation, and the request that it was made with.
    pub fn get(
        &self,
        now: Timestamp,
        id: ReservationId,
    ) -> Result<(ReservationView, ReservationRequest), Denial> {
        let booking = self.books.find(id)?;
        Ok((booking.view(Some(id), now), booking.request.clone()))
    }

    /// The reservations with ids above `after`, in order: the live ones, or with `all` every one.
    pub fn list(
        &self,
        now: Timestamp,
        after: Option<ReservationId>,
        all: bool,
    ) -> impl Iterator<Item = ReservationView> {
        let from = after.map_or(Bound::Unbounded, Bound::Excluded);
        let later = self.books.bookings.range((from, Bound::Unbounded));
        let chosen = later.filter(move |(_, booking)| all || booking.is_live(now));
        chosen.map(move |(&id, booking)| booking.view(Some(id), now))
    }

    /// Panics unless every plan and index agrees with the bookings. It reads all of them.
    pub fn check_invariants(&self) {
        self.books.check_invariants();
    }

    fn survey(&mut self, next: State) -> Vec<Effect> {
        self.state = next;
        vec![Effect::Survey]
    }

    fn cancel(&mut self, now: Timestamp, requester: &Requester, id: ReservationId) -> Vec<Effect> {
        match self.books.find_own(requester, id) {
            Ok(booking) if booking.is_live(now) => {
                let message = format!("cancelled by {}", requester.user);
                let cancelled = booking.closed(now, ReservationState::Cancelled, message);
                self.commit(id, Box::new(cancelled))
            }
            Ok(over) => vec![Effect::Answer(Ok(Box::new(over.view(Some(id), now))))],
            Err(denial) => vec![Effect::Answer(Err(denial))],
        }
    }

    fn commit(&mut self, id: ReservationId, booking: Box<Booking>) -> Vec<Effect> {
        let bookings = vec![(id, (*booking).clone())];
        self.state = State::Committing(id, booking);
        vec![Effect::Commit { last_id: self.books.last_id, bookings }]
    }

    /// Puts a stored booking into effect. The scheduler hears of it before the caller does.
    fn book(&mut self, now: Timestamp, id: ReservationId, booking: Booking) -> Vec<Effect> {
        let view = Box::new(booking.view(Some(id), now));
        self.books.enter(id, booking);
        let mut effects = Vec::new();
        effects.extend(self.books.take_update(now, false).map(Effect::Update));
        effects.push(Effect::Answer(Ok(view)));
        effects
    }

    fn give_back(&mut self, now: Timestamp, id: ReservationId) -> Vec<Effect> {
        let Some(booking) = self.books.bookings.get(&id).filter(|booking| booking.is_live(now))
        else {
            return Vec::new();
        };
        let ended = booking.closed(now, ReservationState::Ended, "its job has ended".to_owned());
        self.books.enter(id, ended);
        let mut effects = Vec::new();
        effects.extend(self.books.take_update(now, false).map(Effect::Update));
        effects.push(self.persist(now, &[id]));
        effects
    }

    /// One tick: forgets what is long over, fits the plans to the nodes, and tells the scheduler.
    fn follow(&mut self, now: Timestamp, survey: Option<Survey>) -> Vec<Effect> {
        let mut effects = Vec::new();
        let expired = self.books.expired(now);
        for &id in &expired {
            self.books.forget(id);
        }
        if !expired.is_empty() {
            effects.push(Effect::Delete(expired));
        }
        let changed = match survey {
            Some(survey) if !survey.is_partial => self.repair(now, &survey),
            _ => Vec::new(),
        };
        for &id in &changed {
            let change = self.books.bookings[&id].history.last().expect("it has just changed");
            effects.push(Effect::Warn(id, change.message.clone()));
        }
        effects.extend(self.books.take_update(now, true).map(Effect::Update));
        if !changed.is_empty() {
            effects.push(self.persist(now, &changed));
        }
        effects
    }

    /// Returns the bookings that it changed.
    fn repair(&mut self, now: Timestamp, survey: &Survey) -> Vec<ReservationId> {
        self.books.resize_plans(survey);
        let mut changed = self.books.replan(now);
        if self.checked_capacity != survey.capacity() {
            self.checked_capacity = survey.capacity();
            changed.extend(self.books.mark_at_risk(now));
        }
        changed.sort_unstable();
        changed.dedup();
        changed
    }

    /// Stores bookings that have changed just now, unasked.
    fn persist(&mut self, now: Timestamp, changed: &[ReservationId]) -> Effect {
        let mut bookings = Vec::new();
        let mut notices = Vec::new();
        for &id in changed {
            let booking = &self.books.bookings[&id];
            let fresh =
                (0..booking.history.len()).filter(|&index| booking.history[index].at == now);
            notices.extend(fresh.filter_map(|index| booking.notice(id, index, now)));
            bookings.push((id, booking.clone()));
        }
        self.state = State::Persisting(notices);
        Effect::Persist(bookings)
    }
}

fn notify(notice: Notice) -> Effect {
    Effect::Notify(Box::new(notice))
}
