//! What each reservation is guaranteed now, and when that next changes.

use std::collections::{BTreeSet, HashMap};

use rota_model::{Amount, ReservationId};

use crate::Reservation;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Guarantee {
    pub id: ReservationId,
    pub amount: Amount,
    /// It has nothing now, and will have later.
    pub ahead: bool,
}

#[derive(Default)]
pub struct Follower {
    agenda: BTreeSet<(i64, ReservationId)>,
    due: HashMap<ReservationId, i64>,
}

impl Follower {
    /// For a reservation that is new, changed or gone.
    pub fn look_at(&mut self, id: ReservationId) {
        self.set_due(id, Some(i64::MIN));
    }

    pub fn next_due(&self) -> Option<i64> {
        self.agenda.first().map(|&(due, _)| due)
    }

    /// A guarantee rises `lead` before its allocation does, so that borrowers get their notice.
    pub fn poll<'a>(
        &mut self,
        now: i64,
        lead: i64,
        find: impl Fn(ReservationId) -> Option<&'a Reservation>,
    ) -> Vec<Guarantee> {
        let mut guarantees = Vec::new();
        while let Some(&(_, id)) = self.agenda.first().filter(|&&(due, _)| due <= now) {
            let reservation = find(id);
            let amount = reservation.map_or(Amount::ZERO, |it| it.peak(now..now + lead + 1));
            let horizon = reservation.and_then(Reservation::period).map_or(i64::MAX, |period| {
                let first = reservation
                    .and_then(|it| it.allocation.amounts.span())
                    .map_or(now, |span| span.start);
                first.max(now) + lead + 2 * period
            });
            let runs = reservation.into_iter().flat_map(|it| it.runs_in(now..horizon));
            let next =
                runs.flat_map(|run| [run.start - lead, run.end]).filter(|&time| time > now).min();
            self.set_due(id, next);
            guarantees.push(Guarantee { id, amount, ahead: amount.is_zero() && next.is_some() });
        }
        guarantees
    }

    fn set_due(&mut self, id: ReservationId, due: Option<i64>) {
        if let Some(old) = self.due.remove(&id) {
            self.agenda.remove(&(old, id));
        }
        self.due.extend(due.map(|due| (id, due)));
        self.agenda.extend(due.map(|due| (due, id)));
    }
}
