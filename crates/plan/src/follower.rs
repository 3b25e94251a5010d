//! What each reservation is guaranteed now, and when that next changes.

use std::collections::{BTreeSet, HashMap};

use rota_model::{Amount, ReservationId};

use crate::reservation::Reservation;

/// What the scheduler owes one reservation's jobs now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Guarantee {
    pub(crate) id: ReservationId,
    pub(crate) amount: Amount,
    /// It has nothing now, and will have later.
    pub(crate) ahead: bool,
}

/// An agenda of the times at which guarantees change.
#[derive(Default)]
pub(crate) struct Follower {
    agenda: BTreeSet<(i64, ReservationId)>,
    /// Each reservation's time in the agenda.
    due: HashMap<ReservationId, i64>,
}

impl Follower {
    /// Makes a reservation that is new, changed or gone due at once.
    pub(crate) fn note_change(&mut self, id: ReservationId) {
        self.set_due(id, Some(i64::MIN));
    }

    pub(crate) fn next_due(&self) -> Option<i64> {
        self.agenda.first().map(|&(due, _)| due)
    }

    /// The guarantees that have changed by `now`. Each rises `lead` before its allocation does, so
    /// that there is time to preempt.
    pub(crate) fn poll<'a>(
        &mut self,
        now: i64,
        lead: i64,
        find: impl Fn(ReservationId) -> Option<&'a Reservation>,
    ) -> Vec<Guarantee> {
        let mut guarantees = Vec::new();
        while let Some(&(due, id)) = self.agenda.first()
            && due <= now
        {
            let reservation = find(id);
            let amount = reservation.map_or(Amount::ZERO, |found| found.peak(now..now + lead + 1));
            let next = reservation.and_then(|found| next_change(found, now, lead));
            self.set_due(id, next);
            guarantees.push(Guarantee { id, amount, ahead: amount.is_zero() && next.is_some() });
        }
        guarantees
    }

    fn set_due(&mut self, id: ReservationId, due: Option<i64>) {
        if let Some(old) = self.due.remove(&id) {
            self.agenda.remove(&(old, id));
        }
        if let Some(due) = due {
            self.due.insert(id, due);
            self.agenda.insert((due, id));
        }
    }

    /// Panics unless the agenda and its index agree.
    pub(crate) fn check_invariants(&self) {
        assert_eq!(self.agenda.len(), self.due.len(), "the agenda and its index differ in length");
        for (due, id) in &self.agenda {
            assert_eq!(self.due.get(id), Some(due), "reservation {id} is due at two times");
        }
    }
}

/// The first time after `now` at which the reservation's guarantee may change.
fn next_change(reservation: &Reservation, now: i64, lead: i64) -> Option<i64> {
    let first_start = reservation.allocation.amounts.span()?.start;
    let horizon = match reservation.period() {
        Some(period) => first_start.max(now) + lead + 2 * period,
        None => i64::MAX,
    };
    let changes = reservation.runs_in(now..horizon).flat_map(|run| [run.start - lead, run.end]);
    changes.filter(|&time| time > now).min()
}
