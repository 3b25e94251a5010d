//! Repairing a plan whose capacity has fallen.

use std::ops::Range;

use rota_model::config::Replanner;
use rota_model::reservation::{Purpose, ReservationRequest, Stage, StageOrder};
use rota_model::{ReservationId, Run, Timeline, Timestamp};

use crate::plan::Plan;
use crate::reservation::{Allocation, Piece, Reservation, window_start};
use crate::time::{duration, millis, round_up};

/// What [`Plan::replan`] changed. Both lists are oldest first.
#[derive(Debug, Default)]
pub struct Replanned {
    pub moved: Vec<ReservationId>,
    pub dropped: Vec<Dropped>,
}

/// A reservation that the plan no longer holds.
#[derive(Debug)]
pub struct Dropped {
    pub id: ReservationId,
    /// Why it could not be moved.
    pub obstacle: String,
}

impl Plan {
    /// Moves or drops reservations until the enforcement window is not overbooked. Anything later
    /// stays, since lost nodes may return before then.
    pub fn replan(&mut self, now: Timestamp) -> Replanned {
        let window = self.enforcement_window(now);
        let mut outcome = Replanned::default();
        for (id, reservation) in self.lift_until_it_fits(&window) {
            if self.config.replanner == Replanner::Drop {
                let obstacle = "the replanner does not move reservations".to_owned();
                outcome.dropped.push(Dropped { id, obstacle });
                continue;
            }
            self.insert(id, reservation.clone());
            if self.first_overbooked(&window).is_none() {
                continue;
            }
            self.remove(id);
            match self.place_again(now, &reservation) {
                Ok(moved) => {
                    self.insert(id, moved);
                    outcome.moved.push(id);
                }
                Err(obstacle) => outcome.dropped.push(Dropped { id, obstacle }),
            }
        }
        outcome
    }

    pub(crate) fn enforcement_window(&self, now: Timestamp) -> Range<i64> {
        now.0..now.0 + millis(self.config.enforcement_window.0)
    }

    /// Removes the newest reservation at the first overbooked instant, until there is no such
    /// instant. Returns those that it removed, oldest first.
    fn lift_until_it_fits(&mut self, window: &Range<i64>) -> Vec<(ReservationId, Reservation)> {
        let mut lifted = Vec::new();
        if self.first_overbooked(window).is_none() {
            return lifted;
        }
        let mut by_age = Vec::new();
        for (&id, reservation) in &self.reservations {
            if reservation.runs_in(window.clone()).next().is_some() {
                by_age.push(id);
            }
        }
        by_age.sort_by_cached_key(|id| self.reservations[id].accepted_at);

        while let Some(instant) = self.first_overbooked(window) {
            let newest = by_age.iter().rposition(|id| self.reservations[id].holds_any_at(instant));
            let id = by_age.remove(newest.expect("some reservation holds what is booked"));
            lifted.push((id, self.remove(id).expect("it was listed from the plan")));
        }
        lifted.sort_by_key(|(id, reservation)| (reservation.accepted_at, *id));
        lifted
    }

    /// The reservations that hold anything at an instant of `span` at which too much is booked.
    pub(crate) fn overbooked(&self, span: Range<i64>) -> Vec<ReservationId> {
        let Some(start) = self.first_overbooked(&span) else { return Vec::new() };
        let load = self.load_in(start..span.end);
        let is_overbooked = |run: Run| !load.peak(run.span()).fits_in(self.capacity);
        let mut overbooked = Vec::new();
        for (&id, reservation) in &self.reservations {
            if reservation.runs_in(start..span.end).any(is_overbooked) {
                overbooked.push(id);
            }
        }
        overbooked
    }

    fn first_overbooked(&self, window: &Range<i64>) -> Option<i64> {
        if !self.has_periodic() && self.load.peak(window.clone()).fits_in(self.capacity) {
            return None;
        }
        let load = self.load_in(window.clone());
        load.runs().find(|run| !run.amount.fits_in(self.capacity)).map(|run| run.start)
    }

    /// Finds new times for what remains of a reservation that is not in the plan.
    fn place_again(&self, now: Timestamp, old: &Reservation) -> Result<Reservation, String> {
        let request = old.what_remains(now.0, &[]).ok_or("it has no request to plan again")?;
        let placed = self.place(now, &old.user, &request, &Timeline::new());
        let allocation = placed.map_err(|invalid| invalid.0)?.map_err(|refusal| refusal.message)?;
        Ok(old.moved(now.0, request, allocation))
    }
}

impl Reservation {
    /// The reservation with new times for what remained of it.
    pub(crate) fn moved(
        &self,
        now: i64,
        request: ReservationRequest,
        mut allocation: Allocation,
    ) -> Self {
        if request.period.is_none() && !self.allocation.pieces.is_empty() {
            // What it has had still counts against its user's average.
            let past = self.allocation.amounts.cover(i64::MIN..now);
            allocation.amounts = allocation.amounts.runs().chain(past).collect();
        }
        Self { request: Some(request), allocation, ..self.clone() }
    }

    /// The request less the gangs that have had their time; with a period, its next whole window.
    ///
    /// `lost` adds a deadline's containers that must run again, and have no time booked from `now`
    /// on. Each entry is one container's group.
    pub(crate) fn what_remains(&self, now: i64, lost: &[u32]) -> Option<ReservationRequest> {
        let whole = self.request.as_ref()?;
        let mut request = whole.clone();
        let pieces = &self.allocation.pieces;
        if let Some(period) = self.period() {
            // One that an earlier release stored has its arrival as it was given.
            request.arrival = window_start(whole, self.accepted_at);
            let shift = round_up(now - request.arrival.0, period).max(0);
            request.arrival.0 += shift;
            request.deadline.0 += shift;
            return Some(request);
        }
        if pieces.iter().all(|piece| piece.start >= now) {
            return Some(request);
        }
        request.stages.clear();
        request.constraints.clear();
        for (index, stage) in whole.stages.iter().enumerate() {
            let constraints = whole.constraints.get(index).cloned().unwrap_or_default();
            let is_left = |piece: &&Piece| piece.stage == index && piece.end > now;
            let left = pieces.iter().filter(is_left);
            let lost = lost.iter().filter(|&&group| group == constraints.group).count() as u64;
            let gangs =
                left.clone().map(|piece| piece.gangs).sum::<u64>() + lost.div_ceil(stage.gang);
            let mut rest = Stage { count: (gangs * stage.gang).min(stage.count), ..*stage };
            // A deadline's task that is moved starts again from the beginning.
            if whole.purpose == Purpose::Room {
                rest.duration =
                    duration(left.map(|piece| piece.end - piece.start.max(now)).max().unwrap_or(0));
            }
            if rest.count > 0 {
                request.stages.push(rest);
                request.constraints.push(constraints);
            }
        }
        if request.order == StageOrder::Any {
            request.order = StageOrder::All;
        }
        Some(request)
    }
}
