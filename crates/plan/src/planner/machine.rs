//! The order of things: what is surveyed, stored, told and answered, and what waits for what.

use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use rota_model::config::Config;
use rota_model::reservation::{ReservationRequest, ReservationState, ReservationView};
use rota_model::{Amount, ReservationId, Timestamp};
use rota_scheduler::calendar::{Held, SurveyRequest};

use super::admission::{Change, Decision};
use super::books::Books;
use super::messages::{Application, Denial, Effect, Input, Proposal, Survey};
use super::repair::Changed;
use crate::booking::{Booking, Notice, Requester};

/// How often an application is decided afresh because work started in its way meanwhile.
const MOST_ATTEMPTS: u32 = 8;
/// How often nodes are sought again for what is unplaced, though no node has changed. Room may have
/// been given back, or a booking's time have drawn near enough for it to move.
const RETRY_PERIOD: Duration = Duration::from_secs(10);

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
    /// When nodes are next sought for the bookings that have none.
    next_retry: Timestamp,
}

/// What the planner waits for.
enum State {
    Idle,
    /// A survey, to decide on this application.
    Admitting(Attempt),
    /// The scheduler's word that the room for this change is still there.
    Proposing(Attempt, Change),
    /// A survey, to fit the plans to the nodes.
    Following,
    /// The commit of a change that was asked for. It takes effect only if that succeeds.
    Committing(Change),
    /// The storing of changes that nobody asked for, after which their owners are told.
    Persisting(Vec<Notice>),
}

/// One try at deciding on an application.
struct Attempt {
    application: Box<Application>,
    /// It counts from 1.
    number: u32,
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
        Self { books, state: State::Idle, checked_capacity: Amount::ZERO, next_retry: Timestamp(0) }
    }

    /// Tells the scheduler what is stored, and ticks. It also reports recent changes again, since a
    /// crash may have come between storing one and reporting it.
    pub fn start(&mut self, now: Timestamp) -> Vec<Effect> {
        let since = now.before(self.books.config.keep_jobs.0);
        let mut effects = self.update(now);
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
                self.admit(Attempt { application, number: 1 })
            }
            (State::Idle, Input::Cancel(requester, id)) => self.cancel(now, &requester, id),
            (State::Idle, Input::GiveBack(id)) => self.give_back(now, id),
            (State::Idle, Input::Tick) => self.tick(now),
            (State::Idle, Input::Reconfigured(config)) => {
                self.books.reconfigure(config);
                self.tick(now)
            }
            (State::Admitting(attempt), Input::Surveyed(Ok(survey))) => {
                self.decide(now, attempt, survey)
            }
            (State::Admitting(_), Input::Surveyed(Err(denial))) => {
                vec![Effect::Answer(Err(denial))]
            }
            (State::Proposing(_, change), Input::Proposed(Ok(true))) => self.commit(change),
            (State::Proposing(attempt, _), Input::Proposed(Ok(false))) => {
                self.admit(Attempt { number: attempt.number + 1, ..attempt })
            }
            (State::Committing(change), Input::Committed(Ok(()))) => self.book(now, change),
            (State::Proposing(_, change), Input::Proposed(Err(denial)))
            | (State::Committing(change), Input::Committed(Err(denial))) => {
                self.abandon(now, &change, denial)
            }
            (State::Following, Input::Surveyed(survey)) => self.follow(now, survey.ok()),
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

    fn survey(&mut self, next: State, wants_held: bool) -> Vec<Effect> {
        self.state = next;
        vec![Effect::Survey(SurveyRequest {
            known_revision: self.books.cluster.revision,
            wants_held,
        })]
    }

    /// Tells the scheduler of the layouts and guarantees that have changed, if any have.
    fn update(&mut self, now: Timestamp) -> Vec<Effect> {
        self.books.take_update(now, false).map(Effect::Update).into_iter().collect()
    }

    fn admit(&mut self, attempt: Attempt) -> Vec<Effect> {
        if attempt.number > MOST_ATTEMPTS {
            let message =
                "tasks kept starting in the room that it was about to be given; try again";
            return vec![Effect::Answer(Err(Denial::Unavailable(message.to_owned())))];
        }
        self.survey(State::Admitting(attempt), true)
    }

    fn decide(&mut self, now: Timestamp, attempt: Attempt, survey: Survey) -> Vec<Effect> {
        let grants_made = survey.cluster.grants_made;
        let held = self.books.absorb(survey.cluster).expect("the survey has what was asked for");
        let change = match self.books.decide(now, &attempt.application, &held) {
            Ok(Decision::Book(change)) => change,
            Ok(Decision::Answer(view)) => return vec![Effect::Answer(Ok(view))],
            Err(denial) => return vec![Effect::Answer(Err(denial))],
        };
        if !change.needs_free_room {
            return self.commit(change);
        }
        let layouts =
            change.bookings.iter().filter_map(|(id, booking)| Some((*id, booking.layout.clone()?)));
        let proposal = Proposal { grants_made, layouts: layouts.collect() };
        self.state = State::Proposing(attempt, change);
        vec![Effect::Propose(proposal)]
    }

    fn cancel(&mut self, now: Timestamp, requester: &Requester, id: ReservationId) -> Vec<Effect> {
        match self.books.find_own(requester, id) {
            Ok(booking) if booking.is_live(now) => {
                let message = format!("cancelled by {}", requester.user);
                let cancelled = booking.closed(now, ReservationState::Cancelled, message);
                self.commit(Change { bookings: vec![(id, cancelled)], needs_free_room: false })
            }
            Ok(over) => vec![Effect::Answer(Ok(Box::new(over.view(Some(id), now))))],
            Err(denial) => vec![Effect::Answer(Err(denial))],
        }
    }

    fn commit(&mut self, change: Change) -> Vec<Effect> {
        // A commit that reports failure may still have happened, so its id is never used again.
        self.books.last_id = self.books.last_id.max(change.bookings[0].0);
        let bookings = change.bookings.clone();
        self.state = State::Committing(change);
        vec![Effect::Commit { last_id: self.books.last_id, bookings }]
    }

    /// Puts a stored change into effect. The scheduler hears of it before the caller does.
    fn book(&mut self, now: Timestamp, change: Change) -> Vec<Effect> {
        let (id, booking) = &change.bookings[0];
        let view = Box::new(booking.view(Some(*id), now));
        let mut notices = Vec::new();
        for (id, booking) in change.bookings {
            let known = self.books.bookings.get(&id).map_or(0, |old| old.history.len());
            notices.extend(
                (known..booking.history.len()).filter_map(|index| booking.notice(id, index, now)),
            );
            self.books.enter(id, booking);
        }
        let mut effects = self.update(now);
        effects.extend(notices.into_iter().map(notify));
        effects.push(Effect::Answer(Ok(view)));
        effects
    }

    /// Takes back from the scheduler the layouts of a change that was not stored.
    fn abandon(&mut self, now: Timestamp, change: &Change, denial: Denial) -> Vec<Effect> {
        self.books.changed.extend(change.bookings.iter().map(|&(id, _)| id));
        let mut effects = self.update(now);
        effects.push(Effect::Answer(Err(denial)));
        effects
    }

    fn give_back(&mut self, now: Timestamp, id: ReservationId) -> Vec<Effect> {
        let Some(booking) = self.books.bookings.get(&id).filter(|booking| booking.is_live(now))
        else {
            return Vec::new();
        };
        let ended = booking.closed(now, ReservationState::Ended, "its job has ended".to_owned());
        self.books.enter(id, ended.clone());
        let mut effects = self.update(now);
        self.state = State::Persisting(Vec::new());
        effects.push(Effect::Persist(vec![(id, ended)]));
        effects
    }

    fn tick(&mut self, now: Timestamp) -> Vec<Effect> {
        let damage = &self.books.damage;
        let has_damage = damage.nodes_lost || !damage.lost_grants.is_empty();
        let wants_held = has_damage || self.is_time_to_place(now);
        self.survey(State::Following, wants_held)
    }

    fn is_time_to_place(&self, now: Timestamp) -> bool {
        !self.books.unplaced.is_empty()
            && (self.books.damage.may_have_room || now >= self.next_retry)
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
        let mut changed = Changed::new();
        if let Some(survey) = survey {
            let held = self.books.absorb(survey.cluster);
            if !survey.is_partial {
                self.repair(now, held.as_deref(), &mut changed);
            }
        }
        effects.extend(self.books.take_update(now, true).map(Effect::Update));
        if !changed.is_empty() {
            self.persist(now, changed, &mut effects);
        }
        effects
    }

    /// Fits the bookings to the nodes as they are now. The steps that need `held`, the running
    /// work, are left for a later tick if this survey lacks it.
    fn repair(&mut self, now: Timestamp, held: Option<&[Held]>, changed: &mut Changed) {
        let may_have_room = self.books.damage.may_have_room;
        if let Some(held) = held {
            self.books.assess_damage(now, held, changed);
        }
        self.books.damage.may_have_room = may_have_room || !changed.is_empty();
        self.books.replan(now, changed);
        if self.checked_capacity != self.books.cluster.capacity() {
            self.checked_capacity = self.books.cluster.capacity();
            self.books.mark_overbooked(now, changed);
        }
        // The tasks of a reservation that was just dropped still run, and only the next survey has them.
        let has_dropped = changed.iter().any(|id| self.books.bookings[id].closed.is_some());
        if let Some(held) = held.filter(|_| self.is_time_to_place(now) && !has_dropped) {
            self.books.place_unplaced(now, held, changed);
            self.next_retry = now + RETRY_PERIOD;
        }
    }

    /// Stores bookings that have changed just now, unasked, and then tells their owners.
    fn persist(&mut self, now: Timestamp, changed: Changed, effects: &mut Vec<Effect>) {
        let mut bookings = Vec::new();
        let mut notices = Vec::new();
        for id in changed {
            let booking = &self.books.bookings[&id];
            for (index, change) in
                booking.history.iter().enumerate().filter(|(_, change)| change.at == now)
            {
                effects.push(Effect::Warn(id, change.message.clone()));
                notices.extend(booking.notice(id, index, now));
            }
            bookings.push((id, booking.clone()));
        }
        self.state = State::Persisting(notices);
        effects.push(Effect::Persist(bookings));
    }
}

fn notify(notice: Notice) -> Effect {
    Effect::Notify(Box::new(notice))
}
