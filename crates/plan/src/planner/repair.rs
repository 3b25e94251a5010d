//! What becomes of bookings when the cluster shrinks.

use rota_model::reservation::{ChangeKind, ReservationState};
use rota_model::{ReservationId, Timestamp};

use super::books::{Books, LOOKAHEAD};
use crate::booking::Booking;
use crate::replan::Dropped;
use crate::time::{DAY, FURTHEST};

impl Books {
    /// Repairs each plan's enforcement window. Returns the bookings that were moved or dropped.
    pub(super) fn replan(&mut self, now: Timestamp) -> Vec<ReservationId> {
        let mut changed: Vec<(ReservationId, Booking)> = Vec::new();
        for plan in self.plans.values_mut() {
            let outcome = plan.replan(now);
            let cause = format!("the plan shrank to {}", plan.capacity);
            for id in outcome.moved {
                let reservation = plan.reservations[&id].clone();
                let next_run = reservation.runs_in(now.0..now.0 + FURTHEST + DAY).next();
                let start = next_run.map_or(now, |run| Timestamp(run.start));
                let message = format!("moved to {start}, since {cause}");
                let moved = self.bookings[&id].changed(now, ChangeKind::Moved, message);
                changed.push((id, Booking { reservation, ..moved }));
            }
            for Dropped { id, obstacle } in outcome.dropped {
                let message = format!("dropped, since {cause}, and {obstacle}");
                changed
                    .push((id, self.bookings[&id].closed(now, ReservationState::Dropped, message)));
            }
        }
        self.enter_all(changed)
    }

    /// Marks the bookings that are overbooked beyond the enforcement window, and returns them. They
    /// stay in place, but their owners should know now.
    pub(super) fn mark_at_risk(&mut self, now: Timestamp) -> Vec<ReservationId> {
        let mut changed = Vec::new();
        for plan in self.plans.values() {
            let message = format!(
                "at risk, since the plan shrank to {}, below what is booked for its time",
                plan.capacity
            );
            for id in plan.overbooked(now.0..now.0 + LOOKAHEAD) {
                let booking = &self.bookings[&id];
                if booking.last_change() != Some(ChangeKind::AtRisk) {
                    changed.push((id, booking.changed(now, ChangeKind::AtRisk, message.clone())));
                }
            }
        }
        self.enter_all(changed)
    }

    fn enter_all(&mut self, bookings: Vec<(ReservationId, Booking)>) -> Vec<ReservationId> {
        let ids = bookings.iter().map(|&(id, _)| id).collect();
        for (id, booking) in bookings {
            self.enter(id, booking);
        }
        ids
    }
}
