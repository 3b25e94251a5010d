//! What the plan has promised. A reservation's jobs go ahead of every share, up to its guarantee.

use std::collections::{BTreeMap, BTreeSet};

use rota_model::{Amount, Moment, ReservationId, Timeline};

use crate::demand::Demand;
use crate::holds::Holds;
use crate::{Decisions, DemandKey, Scheduler, SessionKey};

#[derive(Default)]
pub(crate) struct Reservations {
    all: BTreeMap<ReservationId, Reservation>,
    /// Those whose guarantee is above zero now.
    current: BTreeSet<ReservationId>,
    /// The sum of the plan, on the scheduler's clock.
    promised: Timeline,
    /// Grants outside any reservation that cannot be preempted.
    pub(crate) pinned: Timeline,
}

#[derive(Default)]
struct Reservation {
    guarantee: Amount,
    used: Amount,
    /// It is in the plan, and has not begun.
    ahead: bool,
    sessions: Vec<SessionKey>,
}

impl Reservations {
    pub(crate) fn change_use(&mut self, id: ReservationId, change: impl FnOnce(&mut Amount)) {
        change(&mut self.all.entry(id).or_default().used);
    }

    /// What the reservation uses, and what it is guaranteed now.
    pub(crate) fn standing(&self, id: ReservationId) -> (Amount, Amount) {
        self.all.get(&id).map(|it| (it.used, it.guarantee)).unwrap_or_default()
    }
}

impl Scheduler {
    /// `ahead` makes the reservation's jobs wait for it. With neither, they are ordinary jobs.
    pub fn set_guarantee(&mut self, id: ReservationId, guarantee: Amount, ahead: bool) {
        let reservation = self.reservations.all.entry(id).or_default();
        (reservation.guarantee, reservation.ahead) = (guarantee, ahead);
        match guarantee.is_zero() {
            true => self.reservations.current.remove(&id),
            false => self.reservations.current.insert(id),
        };
        for key in reservation.sessions.clone() {
            let session = &mut self.sessions[key];
            session.early = ahead && session.spec.deadline.is_none();
            session.demands.clone().into_iter().for_each(|demand| self.mark_stale(demand));
        }
        self.forget_if_idle(id);
        self.preemption.look_again();
    }

    pub fn set_promised(&mut self, promised: Timeline) {
        self.reservations.promised = promised;
    }

    /// What the plan cannot count on, because it cannot be preempted.
    pub fn pinned(&self) -> &Timeline {
        &self.reservations.pinned
    }

    /// What is granted beyond any guarantee.
    pub fn borrowed(&self) -> Amount {
        let tops = self.pools.pools.iter().filter(|pool| pool.parent.is_none());
        let current = self.reservations.current.iter().map(|&id| self.reservations.standing(id));
        tops.map(|pool| pool.used.amount()).sum::<Amount>()
            - current.map(|(used, guarantee)| used.zip(guarantee, u64::min)).sum()
    }

    pub(crate) fn promised(&self) -> &Timeline {
        &self.reservations.promised
    }

    pub(crate) fn join_reservation(&mut self, key: SessionKey) {
        let session = &mut self.sessions[key];
        let Some(id) = session.spec.reservation else { return };
        let reservation = self.reservations.all.entry(id).or_default();
        reservation.sessions.push(key);
        session.early = reservation.ahead && session.spec.deadline.is_none();
        self.preemption.look_again();
    }

    pub(crate) fn leave_reservation(&mut self, key: SessionKey) {
        let Some(id) = self.sessions[key].spec.reservation else { return };
        self.reservations.all.entry(id).or_default().sessions.retain(|&other| other != key);
        self.forget_if_idle(id);
    }

    fn forget_if_idle(&mut self, id: ReservationId) {
        let idle = |it: &Reservation| it.sessions.is_empty() && !it.ahead && it.guarantee.is_zero();
        if self.reservations.all.get(&id).is_some_and(idle) {
            self.reservations.all.remove(&id);
        }
    }

    pub(crate) fn serve_reservations(
        &mut self,
        now: Moment,
        holds: &mut Holds,
        out: &mut Decisions,
    ) {
        let mut short = Vec::new();
        for id in self.reservations.current.clone() {
            let sessions = self.reservations.all[&id].sessions.iter();
            let demands: Vec<_> =
                sessions.flat_map(|&it| self.sessions[it].demands.clone()).collect();
            let mut awaited = Amount::ZERO;
            for key in demands {
                while self.guaranteed_turns(id, key, awaited) > 0 {
                    match self.find_spots(now, key, holds) {
                        Ok(spots) => self.grant(now, key, &spots, out),
                        Err(_) => {
                            let turns = self.guaranteed_turns(id, key, awaited);
                            awaited += self.unit_load(&self.demands[key]).amount().times(turns);
                            short.push((key, turns));
                            holds.request(key);
                            break;
                        }
                    }
                }
            }
        }
        if !short.is_empty() {
            self.preempt_for_reservations(now, &short, out);
        }
    }

    /// How many more turns the guarantee covers, once it has covered `awaited`.
    fn guaranteed_turns(&self, id: ReservationId, key: DemandKey, awaited: Amount) -> u64 {
        let (demand, (used, guarantee)) = (&self.demands[key], self.reservations.standing(id));
        let each = self.unit_load(demand).amount();
        if each.is_zero() { 0 } else { each.copies_in(guarantee - used - awaited) }
            .min(self.usable(demand))
    }

    /// Whether a grant that cannot be preempted would leave the plan its room until it ends.
    pub(crate) fn fits_around_plan(&self, now: Moment, demand: &Demand) -> bool {
        let Reservations { promised, pinned, .. } = &self.reservations;
        let span = now.0..(now + demand.kind.time_limit.unwrap_or_default()).0;
        let room = self.capacity() - self.unit_load(demand).amount();
        let mut booked = promised.cover(span).filter(|run| !run.amount.is_zero());
        booked.all(|run| (run.amount + pinned.peak(run.span())).fits_in(room))
    }
}
