//! A preview that can be booked: what is shown is what is booked, or else nothing is.
//!
//! The planner holds no room for a preview. So an offer fixes the times that were typed, such as
//! `+2h`, and remembers the answer. It is booked only if the planner still gives that answer.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use rota_model::reservation::{ReservationRequest, ReservationView};
use rota_model::{ReservationId, Timestamp};
use rota_protocol::Failure;
use rota_protocol::calls::{CancelReservation, Reserve};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::pages::kit::Viewer;

/// An offer begins at least this far ahead where it can, so that there is time to read it.
const TIME_TO_READ: Duration = Duration::from_secs(5 * 60);
const MINUTE_MS: i64 = 60_000;
/// A reservation that begins within this time of now begins at once.
const AT_ONCE: Duration = Duration::from_secs(1);

/// What the button that books a preview sends.
#[derive(Serialize, Deserialize)]
pub(super) struct Terms {
    pub(super) arrival: Timestamp,
    pub(super) deadline: Timestamp,
    /// A digest of the times and amounts that were shown.
    shown: u64,
}

/// A place that the planner has for a request.
pub(super) struct Offer {
    pub(super) view: ReservationView,
    pub(super) terms: Terms,
    pub(super) begins_at_once: bool,
}

/// The planner's answer to a request that has not been booked.
pub(super) struct Preview {
    /// Why there is no place for it as it is.
    pub(super) refusal: Option<String>,
    /// After a refusal, this is for the first deadline that can be met.
    pub(super) offer: Option<Offer>,
}

/// A request, and the reservation that it would replace.
pub(super) struct Application<'a> {
    pub(super) viewer: &'a Viewer,
    pub(super) request: ReservationRequest,
    pub(super) replaces: Option<ReservationId>,
}

impl Application<'_> {
    /// With `may_begin_later`, nobody asked for it to begin as soon as it can.
    pub(super) async fn preview(&self, may_begin_later: bool) -> Result<Preview, Failure> {
        let ReservationRequest { arrival, deadline, .. } = self.request;
        let soon = (self.viewer.now() + TIME_TO_READ).0 / MINUTE_MS * MINUTE_MS + MINUTE_MS;
        let later = arrival.max(Timestamp(soon));
        // A window that is over by then is an error, and no refusal.
        if may_begin_later
            && later < deadline
            && let Ok(offer) = self.try_window(later, deadline).await?
        {
            return Ok(Preview { refusal: None, offer: Some(offer) });
        }
        let refusal = match self.try_window(arrival, deadline).await? {
            Ok(offer) => return Ok(Preview { refusal: None, offer: Some(offer) }),
            Err(refusal) => refusal,
        };
        let offer = match refusal.earliest_deadline {
            Some(_) => self.earliest_from(later).await?,
            None => None,
        };
        Ok(Preview { refusal: Some(refusal.message.unwrap_or_default()), offer })
    }

    /// Gives the new reservation's id, or `None` if its place would not be the one that was shown.
    pub(super) async fn book(
        &self,
        terms: &Terms,
        nonce: Option<Uuid>,
    ) -> Result<Option<ReservationId>, Failure> {
        if terms.deadline <= self.viewer.now() {
            return Ok(None);
        }
        let call = Reserve { nonce, ..self.call(terms.arrival, terms.deadline) };
        let is_as_shown = |view: &ReservationView| {
            view.accepted && digest(view, self.viewer.now()) == terms.shown
        };
        let trial = self.viewer.call(Reserve { dry_run: true, ..call.clone() }).await?;
        // A form that is sent a second time gets the reservation that it made the first time.
        if trial.id.is_some() || !is_as_shown(&trial) {
            return Ok(trial.id);
        }
        let booked = self.viewer.call(call).await?;
        // Another booking may have come between the two calls.
        if let Some(id) = booked.id.filter(|_| self.replaces.is_none() && !is_as_shown(&booked)) {
            self.viewer.call(CancelReservation { id }).await?;
            return Ok(None);
        }
        Ok(booked.id)
    }

    /// The offer with the first deadline that can be met from `arrival` on.
    async fn earliest_from(&self, arrival: Timestamp) -> Result<Option<Offer>, Failure> {
        let too_soon = self.request.deadline.max(Timestamp(arrival.0 + MINUTE_MS));
        let deadline = match self.try_window(arrival, too_soon).await? {
            Ok(offer) => return Ok(Some(offer)),
            Err(refusal) => refusal.earliest_deadline,
        };
        let Some(deadline) = deadline else { return Ok(None) };
        Ok(self.try_window(arrival, deadline).await?.ok())
    }

    /// The inner error is a refusal.
    async fn try_window(
        &self,
        arrival: Timestamp,
        deadline: Timestamp,
    ) -> Result<Result<Offer, Box<ReservationView>>, Failure> {
        let view =
            self.viewer.call(Reserve { dry_run: true, ..self.call(arrival, deadline) }).await?;
        if !view.accepted {
            return Ok(Err(Box::new(view)));
        }
        let now = self.viewer.now();
        let terms = Terms { arrival, deadline, shown: digest(&view, now) };
        Ok(Ok(Offer { begins_at_once: begins_at_once(&view, now), view, terms }))
    }

    fn call(&self, arrival: Timestamp, deadline: Timestamp) -> Reserve {
        let request = ReservationRequest { arrival, deadline, ..self.request.clone() };
        Reserve { request, replaces: self.replaces, ..Reserve::default() }
    }
}

fn begins_at_once(view: &ReservationView, now: Timestamp) -> bool {
    view.start.is_some_and(|start| start <= now + AT_ONCE)
}

/// One that begins at once is the same whenever that is. Nodes do not count, since the planner may
/// change those until it begins.
fn digest(view: &ReservationView, now: Timestamp) -> u64 {
    let origin = view.start.filter(|_| begins_at_once(view, now)).unwrap_or_default();
    let mut hasher = DefaultHasher::new();
    for run in &view.allocation {
        (run.start.since(origin), run.end.since(origin)).hash(&mut hasher);
        (run.cpus.0, run.memory_mib, run.gpus.0).hash(&mut hasher);
    }
    hasher.finish()
}
