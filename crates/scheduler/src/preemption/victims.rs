//! Choosing the victims whose going makes room for a demand, and wastes the least work.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rota_model::Moment;

use crate::keys::{DemandKey, GrantKey, NodeKey, PoolId};
use crate::order;
use crate::preemption::projection::{ProjectedNode, Projection};
use crate::room::Room;
use crate::scheduler::Scheduler;
use crate::state::claims::Claim;
use crate::state::demand::Demand;

/// Lost work is counted in milliseconds times this many parts of the cluster, as a whole number.
const PARTS_OF_CLUSTER: f64 = 1e12;

/// What gives a demand the right to preempt.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Cause {
    /// Its reservation's guarantee, which outranks every share.
    Reservation,
    /// Its account's share, which it takes only from those who are above theirs.
    Share,
}

/// The search for victims on behalf of one demand, the claimant.
pub(super) struct VictimSearch<'a> {
    scheduler: &'a Scheduler,
    now: Moment,
    projection: &'a mut Projection,
    key: DemandKey,
    claimant: &'a Demand,
    cause: Cause,
    /// The nodes that may still serve, each with a lower bound on the work that would be lost there.
    cheapest: BinaryHeap<Reverse<(u128, NodeKey)>>,
}

impl<'a> VictimSearch<'a> {
    pub(super) fn new(
        scheduler: &'a Scheduler,
        now: Moment,
        projection: &'a mut Projection,
        key: DemandKey,
        cause: Cause,
    ) -> Self {
        let claimant = &scheduler.demands[key];
        let suitable = projection.nodes.keys().filter(|&&node| {
            scheduler.nodes.has_labels_for(node, &scheduler.shape(claimant).fit)
                && !scheduler.nodes.is_among(node, &claimant.class.exclude)
                && scheduler.copies_beside_reservations(now, claimant, node) > 0
        });
        let cheapest = suitable.map(|&node| Reverse((0, node))).collect();
        Self { scheduler, now, projection, key, claimant, cause, cheapest }
    }

    /// Finds room for one whole unit and enters it in the projection, or changes nothing there.
    pub(super) fn claim_unit(&mut self) -> Option<Claim> {
        let account = self.claimant.account;
        let unit = self.scheduler.unit_load(self.claimant);
        let with_one_more = self.projection.uses.accounts[account] + unit;
        let share = self.projection.shares.accounts[account];
        if self.cause == Cause::Share && !self.scheduler.is_within(with_one_more, share) {
            return None;
        }

        let gang = self.claimant.gang();
        let mut claim = Claim { demand: self.key, nodes: Vec::new(), victims: Vec::new() };
        let mut nodes_before = Vec::new();
        while claim.nodes.len() < gang.size as usize {
            let left = gang.size - claim.nodes.len() as u32;
            let ranks = gang.per_node.map_or(1, |per_node| per_node.min(left));
            let Some((node, victims)) = self.take_cheapest_node(ranks) else {
                self.undo(&claim, nodes_before);
                return None;
            };
            nodes_before.push((node, self.projection.nodes[&node].clone()));
            self.replace(node, &victims, ranks);
            claim.nodes.extend(std::iter::repeat_n(node, ranks as usize));
            claim.victims.extend(victims);
        }
        claim.nodes.sort_unstable();
        self.scheduler.change_use(&mut self.projection.uses, account, |used| *used += unit);
        Some(claim)
    }

    /// The node on which room for `ranks` grants costs the least work, and the victims there.
    fn take_cheapest_node(&mut self, ranks: u32) -> Option<(NodeKey, Vec<GrantKey>)> {
        loop {
            let Reverse((lower_bound, node)) = self.cheapest.pop()?;
            let Some(victims) = self.victims_on(node, ranks) else { continue };
            let cost = victims.iter().map(|&victim| self.work_lost(victim)).sum();
            let is_cheapest = cost <= lower_bound;
            let may_serve_again = self.claimant.gang().per_node.is_none();
            if !is_cheapest || may_serve_again {
                self.cheapest.push(Reverse((cost, node)));
            }
            if is_cheapest {
                return Some((node, victims));
            }
        }
    }

    /// Puts `ranks` of the claimant's grants in the place of `victims`, in the projection.
    fn replace(&mut self, node: NodeKey, victims: &[GrantKey], ranks: u32) {
        let Projection { nodes, uses, .. } = &mut *self.projection;
        let node = nodes.get_mut(&node).expect("only projected nodes are searched");
        node.candidates.retain(|grant| !victims.contains(grant));
        for &victim in victims {
            self.scheduler.give_back(&mut node.free, victim);
            self.scheduler.count_as_gone(uses, victim);
        }
        for _ in 0..ranks {
            node.free.take_any(self.scheduler.need(self.claimant));
        }
    }

    /// Takes a claim that could not be completed out of the projection again.
    fn undo(&mut self, claim: &Claim, nodes_before: Vec<(NodeKey, ProjectedNode)>) {
        self.projection.nodes.extend(nodes_before.into_iter().rev());
        for &victim in &claim.victims {
            self.scheduler.count_as_staying(&mut self.projection.uses, victim);
        }
    }

    /// The newest grants whose going lets `ranks` grants fit on `node`, less any that need not go.
    fn victims_on(&mut self, node: NodeKey, ranks: u32) -> Option<Vec<GrantKey>> {
        let scheduler = self.scheduler;
        let need = scheduler.need(self.claimant);
        let is_enough = |room: &Room| room.copies(need) >= ranks.into();
        let ProjectedNode { mut free, candidates } = self.projection.nodes[&node].clone();

        // Each victim counts as gone while the next is judged, so that nobody falls below their share.
        let mut chosen = Vec::new();
        for grant in candidates {
            if is_enough(&free) {
                break;
            }
            if self.may_preempt(grant) {
                scheduler.give_back(&mut free, grant);
                scheduler.count_as_gone(&mut self.projection.uses, grant);
                chosen.push(grant);
            }
        }
        for &grant in &chosen {
            scheduler.count_as_staying(&mut self.projection.uses, grant);
        }
        if !is_enough(&free) {
            return None;
        }

        // Oldest first, spare each one that the claimant can do without.
        let mut victims = Vec::new();
        for grant in chosen.into_iter().rev() {
            let mut if_spared = free.clone();
            if_spared
                .take(scheduler.need(scheduler.demand_of(grant)), scheduler.ledger[grant].gpus);
            if is_enough(&if_spared) {
                free = if_spared;
            } else {
                victims.push(grant);
            }
        }
        Some(victims)
    }

    fn may_preempt(&self, grant: GrantKey) -> bool {
        let victim = self.scheduler.demand_of(grant);
        if self.is_guaranteed(victim) {
            return false;
        }
        match self.cause {
            Cause::Reservation => true,
            Cause::Share => self.is_above_share(victim) && self.is_behind_claimant(victim),
        }
    }

    /// Whether the victim has a reservation that uses no more than it is guaranteed.
    fn is_guaranteed(&self, victim: &Demand) -> bool {
        let Some(id) = self.scheduler.session(victim).spec.reservation else { return false };
        let guarantee = &self.scheduler.guarantees.all[&id];
        let lost = self.projection.uses.lost.get(&id).copied().unwrap_or_default();
        (guarantee.used - lost).amount().fits_in(guarantee.amount)
    }

    /// Whether the victim's account is above its share, and so is each pool above it that is not
    /// also above the claimant. The claimant stays within its own share, so such a victim never
    /// wins the room back.
    fn is_above_share(&self, victim: &Demand) -> bool {
        let scheduler = self.scheduler;
        let pools = &scheduler.pools;
        let Projection { uses, shares, .. } = &*self.projection;
        if !pools.pool_of(victim.account).config.preemptable
            || scheduler.is_within(uses.accounts[victim.account], shares.accounts[victim.account])
        {
            return false;
        }
        let is_common = |pool| pools.pools_above(self.claimant.account).any(|other| other == pool);
        let mut victims_own = pools.pools_above(victim.account).filter(|&pool| !is_common(pool));
        victims_own.all(|pool| !scheduler.is_within(uses.pools[pool], shares.pools[pool]))
    }

    /// Whether a pass would serve the claimant before the victim. Otherwise the victim would win
    /// the room back, and lose it again, for ever.
    fn is_behind_claimant(&self, victim: &Demand) -> bool {
        let pools = &self.scheduler.pools;
        let Some((own, other)) = pools.deciding_pools(self.claimant.account, victim.account) else {
            return true;
        };
        let standing = |pool: PoolId| {
            let used = self.projection.uses.pools[pool];
            order::pool_standing(&pools.pools[pool].facts(used, &pools.cluster))
        };
        standing(own) < standing(other)
    }

    /// The work that is lost with a grant. A gang loses all its ranks' work with any one of them.
    fn work_lost(&self, grant: GrantKey) -> u128 {
        let scheduler = self.scheduler;
        let size =
            scheduler.pools.cluster.dominant(scheduler.unit_load(scheduler.demand_of(grant)));
        // A grant that was made just now still costs something.
        let age_ms = self.now.since(scheduler.ledger[grant].since).as_millis() + 1;
        age_ms * (size * PARTS_OF_CLUSTER) as u128
    }
}
