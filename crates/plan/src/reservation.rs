//! A reservation as a plan holds it.

use std::ops::Range;

use rota_model::reservation::ReservationRequest;
use rota_model::{Amount, Name, Run, Timeline, Timestamp};
use serde::{Deserialize, Serialize};

use crate::time::millis;

/// An accepted request, and the times that it was given.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reservation {
    pub user: Name,
    pub accepted_at: Timestamp,
    /// What to plan again if it must move. Without a request it can only be kept or dropped.
    pub request: Option<ReservationRequest>,
    pub allocation: Allocation,
}

/// The times that a request is given. With a period, those of the first repeat.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Allocation {
    /// The sum of the pieces over time.
    pub amounts: Timeline,
    pub(crate) pieces: Vec<Piece>,
}

/// Those of one stage's gangs that start at the same time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Piece {
    /// The stage's index in the request.
    pub(crate) stage: usize,
    pub(crate) start: i64,
    pub(crate) end: i64,
    pub(crate) gangs: u64,
}

impl Reservation {
    pub(crate) fn period(&self) -> Option<i64> {
        self.request.as_ref()?.period.map(millis)
    }

    /// Its runs that overlap `span`, with every repeat.
    pub(crate) fn runs_in(&self, span: Range<i64>) -> impl Iterator<Item = Run> {
        repeats(&self.allocation.amounts, self.period(), span)
    }

    /// The most that it holds at any instant of `span`.
    pub(crate) fn peak(&self, span: Range<i64>) -> Amount {
        self.runs_in(span).fold(Amount::ZERO, |most, run| most.zip(run.amount, u64::max))
    }

    pub(crate) fn holds_any_at(&self, time: i64) -> bool {
        !self.peak(time..time + 1).is_zero()
    }
}

impl Allocation {
    /// Whether there is an instant between its start and its end at which it holds nothing.
    pub(crate) fn has_gap(&self) -> bool {
        let mut neighbours = self.amounts.runs().zip(self.amounts.runs().skip(1));
        neighbours.any(|(run, next)| run.end < next.start)
    }

    /// The same allocation with time running backwards.
    pub(crate) fn mirrored(&self) -> Self {
        let mirror = |piece: &Piece| Piece { start: -piece.end, end: -piece.start, ..*piece };
        Self { amounts: mirrored(&self.amounts), pieces: self.pieces.iter().map(mirror).collect() }
    }
}

impl From<Timeline> for Allocation {
    fn from(amounts: Timeline) -> Self {
        Self { amounts, ..Self::default() }
    }
}

/// The arrival from which a request is planned again. If it repeats, an arrival more than a period
/// before its deadline, such as the default in 1970, means the time at which it was booked.
pub(crate) fn window_start(request: &ReservationRequest, booked_at: Timestamp) -> Timestamp {
    match request.period.map(millis) {
        Some(period) if request.arrival.0 < request.deadline.0 - period => {
            request.arrival.max(booked_at)
        }
        _ => request.arrival,
    }
}

/// The same amounts with time running backwards.
pub(crate) fn mirrored(amounts: &Timeline) -> Timeline {
    let runs = amounts.cover(amounts.span().unwrap_or_default()).rev();
    Timeline::from_cover(runs.map(|run| Run::new(-run.end..-run.start, run.amount)))
}

/// The runs of `amounts`, repeated at `period` if there is one, and cut to `span`.
pub(crate) fn repeats(
    amounts: &Timeline,
    period: Option<i64>,
    span: Range<i64>,
) -> impl Iterator<Item = Run> {
    let first = amounts.span().unwrap_or_default();
    let numbers = match period {
        Some(period) => repeats_overlapping(&first, period, &span),
        None => 0..1,
    };
    let shifts = numbers.map(move |number| number * period.unwrap_or(0));
    let runs = shifts.flat_map(move |shift| amounts.runs().map(move |run| run.shifted(shift)));
    runs.map(move |run| Run::new(run.start.max(span.start)..run.end.min(span.end), run.amount))
        .filter(|run| run.start < run.end)
}

/// The numbers of the repeats that overlap `span`. The repeat at `first` is number 0.
fn repeats_overlapping(first: &Range<i64>, period: i64, span: &Range<i64>) -> Range<i64> {
    let last_before = span.start.saturating_sub(first.end).div_euclid(period);
    let last_within = span.end.saturating_sub(first.start).saturating_sub(1).div_euclid(period);
    (last_before + 1).max(0)..last_within + 1
}
