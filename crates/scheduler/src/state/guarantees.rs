//! What the plan has promised to reservations, and what they use of it.

use std::collections::{BTreeMap, BTreeSet};

use rota_model::{Amount, ReservationId, Timeline};

use crate::keys::SessionKey;
use crate::load::Load;

/// The scheduler's record of the reservations.
#[derive(Default)]
pub(crate) struct Guarantees {
    /// Those that are in the plan, or that have sessions.
    pub(crate) all: BTreeMap<ReservationId, Guarantee>,
    /// Those that are guaranteed something now.
    pub(crate) current: BTreeSet<ReservationId>,
    /// The sum of the plan, on the scheduler's clock.
    pub(crate) promised: Timeline,
}

/// What one reservation is guaranteed now, and who draws on it.
#[derive(Default)]
pub(crate) struct Guarantee {
    pub(crate) amount: Amount,
    /// What its sessions are granted, which may be more than `amount`.
    pub(crate) used: Load,
    /// It is in the plan, and has not begun.
    pub(crate) is_ahead: bool,
    pub(crate) sessions: Vec<SessionKey>,
}

impl Guarantees {
    /// The reservation's record, which is made if there is none.
    pub(crate) fn entry(&mut self, id: ReservationId) -> &mut Guarantee {
        self.all.entry(id).or_default()
    }

    /// Drops the record of a reservation that has neither sessions nor a place in the plan.
    pub(crate) fn forget_if_idle(&mut self, id: ReservationId) {
        if self.all.get(&id).is_some_and(Guarantee::is_idle) {
            self.all.remove(&id);
        }
    }
}

impl Guarantee {
    fn is_idle(&self) -> bool {
        self.sessions.is_empty() && !self.is_ahead && self.amount.is_zero()
    }
}
