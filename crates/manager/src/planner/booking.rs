//! A reservation as it is stored and shown.

use rota_model::job::Command;
use rota_model::reservation::{
    ChangeKind, ReservationChange, ReservationRequest, ReservationState, ReservationView,
};
use rota_model::{Name, ReservationId, Timeline, Timestamp};
use rota_plan::{Refusal, Reservation};
use rota_protocol::handshake::Caller;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::notifier::{Notification, Subject};

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Booking {
    /// Its own request is what is left of `request`, after any move.
    pub(super) reservation: Reservation,
    pub(super) request: ReservationRequest,
    /// How and when it was cut short.
    pub(super) closed: Option<(ReservationState, Timestamp)>,
    pub(super) history: Vec<ReservationChange>,
    pub(super) nonce: Option<Uuid>,
    /// What to run when it changes unasked, and as whom.
    pub(super) notify: Option<(Command, Caller)>,
}

impl Booking {
    /// `None` while it repeats.
    pub(super) fn end(&self) -> Option<i64> {
        let planned = self
            .reservation
            .allocation
            .amounts
            .span()
            .filter(|_| self.reservation.period().is_none());
        self.closed.map(|(_, at)| at.0).or(planned.map(|span| span.end))
    }

    pub(super) fn is_live(&self, now: Timestamp) -> bool {
        self.closed.is_none() && self.end().is_none_or(|end| now.0 < end)
    }

    pub(super) fn is_active(&self, now: Timestamp) -> bool {
        !self.reservation.peak(now.0..now.0 + 1).is_zero()
    }

    /// It keeps what it has had in the last day, which still counts against its user's average.
    pub(super) fn closed(&self, now: Timestamp, state: ReservationState, message: String) -> Self {
        let past: Timeline = self.reservation.runs_in(now.0 - 24 * 60 * 60 * 1000..now.0).collect();
        let reservation =
            Reservation { request: None, allocation: past.into(), ..self.reservation.clone() };
        let kind = if state == ReservationState::Dropped {
            ChangeKind::Dropped
        } else {
            ChangeKind::Closed
        };
        Self { closed: Some((state, now)), ..self.changed(now, reservation, kind, message) }
    }

    pub(super) fn changed(
        &self,
        now: Timestamp,
        reservation: Reservation,
        kind: ChangeKind,
        message: String,
    ) -> Self {
        let mut changed = Self { reservation, ..self.clone() };
        changed.history.push(ReservationChange { at: now, kind, message });
        changed
    }

    /// For each change since `since` that its owner did not ask for.
    pub(super) fn notifications(
        &self,
        id: ReservationId,
        since: Timestamp,
        now: Timestamp,
    ) -> Vec<Notification> {
        let Some((hook, owner)) = &self.notify else { return Vec::new() };
        let report = |(at, change): (usize, &ReservationChange)| {
            let event = match change.kind {
                ChangeKind::Moved => "reservation-moved",
                ChangeKind::Dropped => "reservation-dropped",
                ChangeKind::AtRisk => "deadline-at-risk",
                _ => return None,
            };
            let view = ReservationView {
                history: self.history[..=at].to_vec(),
                ..self.view(Some(id), now)
            };
            let (subject, message) =
                (Subject::Reservation(Box::new(view)), Some(change.message.clone()));
            Some(Notification {
                event,
                message,
                subject,
                owner: owner.clone(),
                hook: Some(hook.clone()),
            })
        };
        self.history
            .iter()
            .enumerate()
            .filter(|(_, change)| change.at >= since)
            .filter_map(report)
            .collect()
    }

    pub(super) fn view(&self, id: Option<ReservationId>, now: Timestamp) -> ReservationView {
        let amounts = &self.reservation.allocation.amounts;
        let state = match self.closed {
            Some((state, _)) => state,
            None if self.is_active(now) => ReservationState::Active,
            None if self.is_live(now) => ReservationState::Planned,
            None => ReservationState::Ended,
        };
        ReservationView {
            id,
            accepted: true,
            accepted_at: id.map(|_| self.reservation.accepted_at),
            state: Some(state),
            start: amounts.span().map(|span| Timestamp(span.start)),
            end: amounts.span().map(|span| Timestamp(span.end)),
            allocation: amounts.runs().map(Into::into).collect(),
            message: self.history.last().map(|change| change.message.clone()),
            history: self.history.clone(),
            ..asked(self.reservation.user.clone(), &self.request)
        }
    }
}

pub(super) fn refused(
    user: Name,
    request: &ReservationRequest,
    refusal: Refusal,
) -> ReservationView {
    let Refusal { reason, message, earliest_deadline } = refusal;
    ReservationView {
        reason: Some(reason),
        message: Some(message),
        earliest_deadline,
        ..asked(user, request)
    }
}

fn asked(user: Name, request: &ReservationRequest) -> ReservationView {
    let period_s = request.period.map(|period| period.as_secs_f64());
    ReservationView {
        user,
        name: request.name.clone(),
        pool: request.pool.clone(),
        deadline: request.deadline,
        period_s,
        ..ReservationView::default()
    }
}
