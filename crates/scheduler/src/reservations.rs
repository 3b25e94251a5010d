//! Guarantees. A reservation's tasks that fit in none of its allotments still go ahead of every
//! share, up to its total.

use rota_model::{Amount, Moment, ReservationId, Timeline};

use crate::decisions::Decisions;
use crate::keys::{DemandKey, SessionKey};
use crate::load::Load;
use crate::preemption::triggers::Shortfall;
use crate::scheduler::Scheduler;
use crate::state::holds::Holds;

impl Scheduler {
    /// Sets what a reservation is guaranteed from now on.
    ///
    /// `ahead` makes its jobs wait for it. With neither that nor an amount, they are ordinary jobs.
    pub fn set_guarantee(&mut self, id: ReservationId, amount: Amount, ahead: bool) {
        if amount.is_zero() {
            self.guarantees.current.remove(&id);
        } else {
            self.guarantees.current.insert(id);
        }
        let guarantee = self.guarantees.entry(id);
        guarantee.amount = amount;
        guarantee.is_ahead = ahead;
        for key in guarantee.sessions.clone() {
            let session = &mut self.sessions[key];
            session.is_early = ahead && session.spec.deadline.is_none();
            self.mark_session_stale(key);
        }
        self.guarantees.forget_if_idle(id);
        self.claims.look_again();
    }

    /// Sets the sum of the plan, on the scheduler's clock, for estimates to allow for.
    pub fn set_promised(&mut self, promised: Timeline) {
        self.guarantees.promised = promised;
    }

    pub(crate) fn join_reservation(&mut self, key: SessionKey) {
        let session = &mut self.sessions[key];
        let Some(id) = session.spec.reservation else { return };
        let guarantee = self.guarantees.entry(id);
        guarantee.sessions.push(key);
        session.is_early = guarantee.is_ahead && session.spec.deadline.is_none();
        self.claims.look_again();
    }

    pub(crate) fn leave_reservation(&mut self, key: SessionKey) {
        let Some(id) = self.sessions[key].spec.reservation else { return };
        self.guarantees.entry(id).sessions.retain(|&other| other != key);
        self.guarantees.forget_if_idle(id);
    }

    /// Grants what the current guarantees cover, and preempts for what has no room. It stops once
    /// the pass has `stop_at` grants.
    pub(crate) fn serve_reservations(
        &mut self,
        now: Moment,
        stop_at: usize,
        holds: &mut Holds,
        decisions: &mut Decisions,
    ) {
        let mut shortfalls = Vec::new();
        for id in self.guarantees.current.clone() {
            let sessions = self.guarantees.all[&id].sessions.iter();
            let demands: Vec<_> =
                sessions.flat_map(|&session| self.sessions[session].demands.clone()).collect();
            // The part of the guarantee that earlier demands are waiting for.
            let mut awaited = Load::ZERO;
            for key in demands {
                if self.is_served_by_allotments(id, &self.demands[key]) {
                    continue;
                }
                while let units @ 1.. = self.guaranteed_units(id, key, awaited) {
                    if decisions.grants.len() >= stop_at {
                        return;
                    }
                    if !self.may_use_guarantee(now, &self.demands[key]) {
                        break;
                    }
                    let Ok(placements) = self.take_room(now, key, holds) else {
                        awaited += self.unit_load(&self.demands[key]).times(units);
                        shortfalls.push(Shortfall { demand: key, units });
                        holds.request(key);
                        break;
                    };
                    self.grant_unit(now, key, &placements, decisions);
                }
            }
        }
        if !shortfalls.is_empty() {
            self.preempt_for_reservations(now, &shortfalls, decisions);
        }
    }

    /// How many more of the demand's units the guarantee covers, once it has covered `awaited`.
    fn guaranteed_units(&self, id: ReservationId, key: DemandKey, awaited: Load) -> u64 {
        let demand = &self.demands[key];
        let unit = self.unit_load(demand).amount();
        if unit.is_zero() {
            return 0;
        }
        let guarantee = &self.guarantees.all[&id];
        let left = Load::new(guarantee.amount, 0).excess_over(guarantee.used + awaited);
        unit.copies_in(left.amount()).min(self.usable(demand))
    }
}
