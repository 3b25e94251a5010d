//! Repairing a plan whose capacity has fallen.

use std::ops::Range;
use std::time::Duration;

use rota_model::config::Replanner;
use rota_model::reservation::{ReservationRequest, Stage, StageOrder};
use rota_model::{ReservationId, Timeline, Timestamp};

use crate::{Allocation, Plan, Reservation, millis};

#[derive(Debug, Default)]
pub struct Replanned {
    pub moved: Vec<ReservationId>,
    /// Oldest first, each with why it could not be moved.
    pub dropped: Vec<(ReservationId, Reservation, String)>,
}

impl Plan {
    /// Repairs the enforcement window alone, since lost nodes may return before anything later.
    pub fn replan(&mut self, now: Timestamp) -> Replanned {
        let window = now.0..now.0 + millis(self.config.enforcement_window.0);
        let mut outcome = Replanned::default();
        if self.first_overbooked(&window).is_none() {
            return outcome;
        }
        let near =
            self.reservations.iter().filter(|(_, it)| it.runs_in(window.clone()).next().is_some());
        let mut by_age: Vec<_> = near.map(|(&id, it)| (it.accepted_at, id)).collect();
        by_age.sort_unstable();

        let mut lifted = Vec::new();
        while let Some(instant) = self.first_overbooked(&window) {
            let uses_it =
                |(_, id): &(_, _)| !self.reservations[id].peak(instant..instant + 1).is_zero();
            let Some(newest) = by_age.iter().rposition(uses_it) else { break };
            let (accepted_at, id) = by_age.remove(newest);
            lifted.extend(self.remove(id).map(|reservation| (accepted_at, id, reservation)));
        }
        lifted.sort_by_key(|&(accepted_at, id, _)| (accepted_at, id));

        for (_, id, reservation) in lifted {
            if self.config.replanner == Replanner::Drop {
                outcome.dropped.push((
                    id,
                    reservation,
                    "the replanner does not move reservations".to_owned(),
                ));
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
                Err(cause) => outcome.dropped.push((id, reservation, cause)),
            }
        }
        outcome
    }

    /// The reservations that hold anything at an instant of `span` at which too much is booked.
    pub fn overbooked(&self, span: Range<i64>) -> Vec<ReservationId> {
        let Some(start) = self.first_overbooked(&span) else { return Vec::new() };
        let load = self.load_in(start..span.end);
        let is_hit = |run: rota_model::Run| {
            load.cover(run.span()).any(|it| !it.amount.fits_in(self.capacity))
        };
        let hit =
            self.reservations.iter().filter(|(_, it)| it.runs_in(start..span.end).any(is_hit));
        hit.map(|(&id, _)| id).collect()
    }

    fn first_overbooked(&self, window: &Range<i64>) -> Option<i64> {
        if self.periodic.is_empty() && self.load.peak(window.clone()).fits_in(self.capacity) {
            return None;
        }
        self.load_in(window.clone())
            .runs()
            .find(|run| !run.amount.fits_in(self.capacity))
            .map(|run| run.start)
    }

    fn place_again(&self, now: Timestamp, old: &Reservation) -> Result<Reservation, String> {
        let request = what_remains(now.0, old).ok_or("it has no request to plan again")?;
        let placed =
            self.place(now, &old.user, &request, &Timeline::new()).map_err(|invalid| invalid.0)?;
        let mut allocation: Allocation = placed.map_err(|refusal| refusal.message)?;
        if request.period.is_none() && !old.allocation.pieces.is_empty() {
            // What it has had still counts against its user's average.
            let past = old.allocation.amounts.cover(i64::MIN..now.0);
            allocation.amounts = allocation.amounts.runs().chain(past).collect();
        }
        Ok(Reservation { request: Some(request), allocation, ..old.clone() })
    }
}

/// The request less the gangs that have had their time; with a period, its next whole window.
fn what_remains(now: i64, reservation: &Reservation) -> Option<ReservationRequest> {
    let (mut request, pieces) = (reservation.request.clone()?, &reservation.allocation.pieces);
    if let Some(period) = reservation.period() {
        let shift = (now - request.arrival.0 + period - 1).div_euclid(period).max(0) * period;
        (request.arrival.0, request.deadline.0) =
            (request.arrival.0 + shift, request.deadline.0 + shift);
        return Some(request);
    }
    if pieces.iter().all(|piece| piece.start >= now) {
        return Some(request);
    }
    let rest = |(stage, at): (&Stage, usize)| {
        let left = pieces.iter().filter(|piece| piece.stage == at && piece.end > now);
        let longest = left.clone().map(|piece| piece.end - piece.start.max(now)).max()?;
        let count = left.map(|piece| piece.gangs * stage.gang).sum();
        Some(Stage { count, duration: Duration::from_millis(longest as u64), ..*stage })
    };
    request.stages = request.stages.iter().zip(0..).filter_map(rest).collect();
    if request.order == StageOrder::Any {
        request.order = StageOrder::All;
    }
    Some(request)
}
