//! The room that preemption is clearing, and for whom.

use rota_model::Moment;

use crate::keys::{DemandKey, GrantKey, NodeKey};

/// One unit of a demand, which is granted as soon as the victims chosen for it are gone.
pub(crate) struct Claim {
    pub(crate) demand: DemandKey,
    /// The node of each of the unit's grants, in order.
    pub(crate) nodes: Vec<NodeKey>,
    pub(crate) victims: Vec<GrantKey>,
}

/// The claims that wait for their victims, and the timers of preemption.
#[derive(Default)]
pub(crate) struct Claims {
    pub(crate) waiting: Vec<Claim>,
    /// The earliest time for the next search for victims on behalf of shares.
    pub(crate) next_for_shares: Option<Moment>,
    /// The same on behalf of reservations.
    pub(crate) next_for_reservations: Option<Moment>,
    /// When preemption needs another pass, even if nothing else happens.
    pub(crate) wakeup: Option<Moment>,
}

impl Claims {
    /// Lets the next pass look for victims for reservations, however recently one did.
    pub(crate) fn look_again(&mut self) {
        self.next_for_reservations = None;
    }

    /// How many of the demand's units wait for their victims to go.
    pub(crate) fn count_for(&self, demand: DemandKey) -> u64 {
        self.waiting.iter().filter(|claim| claim.demand == demand).count() as u64
    }

    /// Every node that is being cleared. A node may come more than once.
    pub(crate) fn nodes(&self) -> impl Iterator<Item = NodeKey> {
        self.waiting.iter().flat_map(|claim| claim.nodes.iter().copied())
    }

    pub(crate) fn wake_by(&mut self, time: Moment) {
        self.wakeup = Some(self.wakeup.map_or(time, |other| other.min(time)));
    }
}
