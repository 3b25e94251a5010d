//! The cluster as it will be once the victims chosen so far are gone, and their claims served.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rota_model::ReservationId;

use crate::fairness::Shares;
use crate::keys::{AccountId, GrantKey, NodeKey};
use crate::load::Load;
use crate::room::Room;
use crate::scheduler::Scheduler;

/// A working copy of the open nodes and of everyone's use, in which victims can be tried out.
pub(super) struct Projection {
    pub(super) nodes: BTreeMap<NodeKey, ProjectedNode>,
    pub(super) uses: Uses,
    pub(super) shares: Shares,
}

/// One node of a [`Projection`].
#[derive(Clone)]
pub(super) struct ProjectedNode {
    pub(super) free: Room,
    /// Its grants that are neither pinned nor revoked already, newest first.
    pub(super) candidates: Vec<GrantKey>,
}

/// What everyone uses in a [`Projection`].
#[derive(Clone)]
pub(super) struct Uses {
    pub(super) accounts: Vec<Load>,
    pub(super) pools: Vec<Load>,
    /// What each reservation has lost to preemption.
    pub(super) lost: BTreeMap<ReservationId, Load>,
}

impl Scheduler {
    /// Makes the projection. It reads the whole ledger.
    pub(super) fn project(&self) -> Projection {
        let mut nodes = BTreeMap::new();
        for node in self.nodes.keys().filter(|&node| self.nodes.is_open(node)) {
            let free = self.nodes.free(node).clone();
            nodes.insert(node, ProjectedNode { free, candidates: Vec::new() });
        }
        let mut uses = Uses {
            accounts: self.pools.accounts.iter().map(|account| account.used).collect(),
            pools: self.pools.pools.iter().map(|pool| pool.used).collect(),
            lost: BTreeMap::new(),
        };

        for (grant, entry) in &self.ledger.entries {
            let Some(node) = nodes.get_mut(&entry.node) else { continue };
            if entry.is_revoked {
                self.give_back(&mut node.free, grant);
                self.count_as_gone(&mut uses, grant);
            } else if !self.allotments.protects(entry.node, grant) {
                node.candidates.push(grant);
            }
        }
        for claim in &self.claims.waiting {
            let demand = &self.demands[claim.demand];
            for key in &claim.nodes {
                if let Some(node) = nodes.get_mut(key) {
                    node.free.take_any(self.need(demand));
                }
            }
            self.change_use(&mut uses, demand.account, |used| *used += self.unit_load(demand));
        }
        for node in nodes.values_mut() {
            node.candidates.sort_by_key(|&grant| Reverse((self.ledger[grant].since, grant)));
        }
        Projection { nodes, uses, shares: self.shares() }
    }

    /// Adds what a grant takes to `room`.
    pub(super) fn give_back(&self, room: &mut Room, grant: GrantKey) {
        room.give(self.need(self.demand_of(grant)), self.ledger[grant].gpus);
    }

    /// Takes a victim out of `uses`.
    pub(super) fn count_as_gone(&self, uses: &mut Uses, grant: GrantKey) {
        let demand = self.demand_of(grant);
        let load = self.shape(demand).load;
        self.change_use(uses, demand.account, |used| *used -= load);
        if let Some(id) = self.session(demand).spec.reservation {
            *uses.lost.entry(id).or_default() += load;
        }
    }

    /// Undoes [`Self::count_as_gone`].
    pub(super) fn count_as_staying(&self, uses: &mut Uses, grant: GrantKey) {
        let demand = self.demand_of(grant);
        let load = self.shape(demand).load;
        self.change_use(uses, demand.account, |used| *used += load);
        if let Some(id) = self.session(demand).spec.reservation {
            *uses.lost.entry(id).or_default() -= load;
        }
    }

    /// Applies `change` to the projected use of an account, and of each pool above it.
    pub(super) fn change_use(
        &self,
        uses: &mut Uses,
        account: AccountId,
        change: impl Fn(&mut Load),
    ) {
        change(&mut uses.accounts[account]);
        for pool in self.pools.pools_above(account) {
            change(&mut uses.pools[pool]);
        }
    }

    /// Whether a use is within a share, by their dominant resources.
    pub(super) fn is_within(&self, used: Load, share: Load) -> bool {
        self.pools.cluster.dominant(used) <= self.pools.cluster.dominant(share)
    }
}
