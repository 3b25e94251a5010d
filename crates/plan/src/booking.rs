//! A reservation as it is stored and shown.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use rota_model::job::Command;
use rota_model::layout::Layout;
use rota_model::reservation::{
    ChangeKind, Purpose, ReservationChange, ReservationRequest, ReservationState, ReservationView,
    Stretch,
};
use rota_model::{Name, ReservationId, Timeline, Timestamp};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::refusal::Refusal;
use crate::reservation::Reservation;
use crate::time::DAY;

/// The stored record of a reservation: what was asked for, what it holds, and what has become of it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Booking {
    /// What the plan holds. After a move, the request in here is only what remained.
    pub(crate) reservation: Reservation,
    /// The request as its owner made it.
    pub(crate) request: ReservationRequest,
    /// Where it lies on the nodes. One that is closed, or that an earlier release stored, has none.
    pub(crate) layout: Option<Arc<Layout>>,
    /// How and when it was cut short.
    pub(crate) closed: Option<(ReservationState, Timestamp)>,
    pub(crate) history: Vec<ReservationChange>,
    /// Identifies the call that made it, so that a repeat of that call books nothing more.
    pub(crate) nonce: Option<Uuid>,
    /// What to run when it changes unasked, and as whom.
    pub(crate) notify: Option<(Command, Requester)>,
}

/// Who asks for a change.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Requester {
    pub user: Name,
    pub role: Role,
}

/// What a [`Requester`] may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    /// May reserve in any plan, and change anyone's reservation.
    Admin,
    /// May reserve where the configuration allows, and change their own reservations.
    #[serde(other)]
    User,
}

/// The report of a change that a reservation's owner did not ask for.
#[derive(Clone, Debug)]
pub struct Notice {
    pub event: &'static str,
    pub message: String,
    /// The reservation, with its history up to the change.
    pub view: ReservationView,
    /// The command that reports it.
    pub hook: Command,
    /// Whom the command runs as.
    pub owner: Requester,
}

impl Booking {
    /// When it ends or ended. One that repeats has no end until it is closed.
    pub(crate) fn end(&self) -> Option<i64> {
        if let Some((_, closed_at)) = self.closed {
            return Some(closed_at.0);
        }
        if self.reservation.period().is_some() {
            return None;
        }
        self.span().map(|span| span.end)
    }

    /// From its start to its end; with a period, in its first repeat.
    pub(crate) fn span(&self) -> Option<Range<i64>> {
        match &self.layout {
            Some(layout) if self.is_maintenance() => Some(layout.allotments.first()?.span()),
            _ => self.reservation.allocation.amounts.span(),
        }
    }

    /// Whether it is not closed, and lacks nodes for some or all of its time.
    pub(crate) fn is_unplaced(&self) -> bool {
        self.closed.is_none() && self.layout.as_ref().is_none_or(|layout| layout.is_partial)
    }

    pub(crate) fn is_maintenance(&self) -> bool {
        matches!(self.request.purpose, Purpose::Maintenance { .. })
    }

    /// Whether it is planned or active.
    pub(crate) fn is_live(&self, now: Timestamp) -> bool {
        self.closed.is_none() && self.end().is_none_or(|end| now.0 < end)
    }

    pub(crate) fn is_active(&self, now: Timestamp) -> bool {
        if self.is_maintenance() {
            return self.span().is_some_and(|span| span.contains(&now.0));
        }
        self.reservation.holds_any_at(now.0)
    }

    pub(crate) fn last_change(&self) -> Option<ChangeKind> {
        self.history.last().map(|change| change.kind)
    }

    /// The booking cut short. It keeps what it has had in the last day, which still counts against
    /// its user's average.
    pub(crate) fn closed(&self, now: Timestamp, state: ReservationState, message: String) -> Self {
        let kind = match state {
            ReservationState::Dropped => ChangeKind::Dropped,
            _ => ChangeKind::Closed,
        };
        let past: Timeline = self.reservation.runs_in(now.0 - DAY..now.0).collect();
        let mut closed = self.changed(now, kind, message);
        closed.reservation.request = None;
        closed.reservation.allocation = past.into();
        closed.layout = None;
        closed.closed = Some((state, now));
        closed
    }

    /// The booking with one more change in its history.
    pub(crate) fn changed(&self, now: Timestamp, kind: ChangeKind, message: String) -> Self {
        let mut changed = self.clone();
        // Two moves in one tick are one move.
        changed
            .history
            .pop_if(|last| last.at == now && last.kind == kind && kind == ChangeKind::Moved);
        changed.history.push(ReservationChange { at: now, kind, message });
        changed
    }

    /// The report of one change in its history, if the owner wants one and did not ask for the change.
    pub(crate) fn notice(&self, id: ReservationId, index: usize, now: Timestamp) -> Option<Notice> {
        let (hook, owner) = self.notify.clone()?;
        let change = &self.history[index];
        let event = match change.kind {
            ChangeKind::Moved => "reservation-moved",
            ChangeKind::Dropped => "reservation-dropped",
            ChangeKind::AtRisk => "deadline-at-risk",
            _ => return None,
        };
        let mut view = self.view(Some(id), now);
        view.history.truncate(index + 1);
        Some(Notice { event, message: change.message.clone(), view, hook, owner })
    }

    /// The nodes that it lies on, in order of name, and when it is on each.
    fn nodes_and_times(&self) -> (Vec<Name>, Vec<Stretch>) {
        if let Purpose::Maintenance { nodes } = &self.request.purpose {
            return (nodes.clone(), Vec::new());
        }
        let mut times = BTreeMap::new();
        for allotment in self.layout.iter().flat_map(|layout| &layout.allotments) {
            let own = Stretch { start: Timestamp(allotment.start), end: Timestamp(allotment.end) };
            for part in &allotment.parts {
                let whole = times.entry(part.node.clone()).or_insert(own);
                whole.start = whole.start.min(own.start);
                whole.end = whole.end.max(own.end);
            }
        }
        times.into_iter().unzip()
    }

    /// The booking as users see it. `id` is `None` for a dry run.
    pub(crate) fn view(&self, id: Option<ReservationId>, now: Timestamp) -> ReservationView {
        let amounts = &self.reservation.allocation.amounts;
        let state = match self.closed {
            Some((state, _)) => state,
            None if self.is_active(now) => ReservationState::Active,
            None if self.is_live(now) => ReservationState::Planned,
            None => ReservationState::Ended,
        };
        let (nodes, node_times) = self.nodes_and_times();
        ReservationView {
            id,
            accepted: true,
            accepted_at: id.map(|_| self.reservation.accepted_at),
            state: Some(state),
            start: self.span().map(|span| Timestamp(span.start)),
            end: self.span().map(|span| Timestamp(span.end)),
            allocation: amounts.runs().map(Into::into).collect(),
            message: self.history.last().map(|change| change.message.clone()),
            history: self.history.clone(),
            nodes,
            node_times,
            at_risk: self.is_live(now) && self.last_change() == Some(ChangeKind::AtRisk),
            ..view_of_request(self.reservation.user.clone(), &self.request)
        }
    }
}

pub(crate) fn view_of_refusal(
    user: Name,
    request: &ReservationRequest,
    refusal: Refusal,
) -> ReservationView {
    ReservationView {
        reason: Some(refusal.reason),
        message: Some(refusal.message),
        earliest_deadline: refusal.earliest_deadline,
        ..view_of_request(user, request)
    }
}

fn view_of_request(user: Name, request: &ReservationRequest) -> ReservationView {
    ReservationView {
        user,
        name: request.name.clone(),
        pool: request.pool.clone(),
        deadline: request.deadline,
        maintenance: matches!(request.purpose, Purpose::Maintenance { .. }),
        period_s: request.period.map(|period| period.as_secs_f64()),
        ..ReservationView::default()
    }
}
