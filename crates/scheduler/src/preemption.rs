//! Taking room back: for a reservation at once, and for a starved pool after its `preempt_after`.
//!
//! Each victim is chosen for one particular turn on one particular node. That node is closed to
//! everyone else until the turn is served, so the room goes to the one it was freed for.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::time::Duration;

use rota_model::ask::{Gang, Locality, RevokeReason};
use rota_model::{Amount, Moment, ReservationId};

use crate::fairness::Shares;
use crate::load::Load;
use crate::placement::Spot;
use crate::pools::AccountId;
use crate::room::Room;
use crate::{Decisions, DemandKey, GrantKey, NodeKey, Revocation, Scheduler};

/// Looking for victims reads the whole ledger, so it is done no more often than this.
const PERIOD: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(crate) struct Preemption {
    claims: Vec<Claim>,
    next_for_shares: Option<Moment>,
    next_for_reservations: Option<Moment>,
    pub(crate) wakeup: Option<Moment>,
}

/// One turn that is served as soon as its victims are gone.
struct Claim {
    demand: DemandKey,
    /// One for each member.
    nodes: Vec<NodeKey>,
    victims: Vec<GrantKey>,
}

/// The cluster as it will be once the victims chosen so far are gone, and their claims served.
struct Outlook {
    /// Each node's room, and its grants that may be preempted, newest first.
    nodes: BTreeMap<NodeKey, (Room, Vec<GrantKey>)>,
    uses: Uses,
    shares: Shares,
}

#[derive(Clone)]
struct Uses {
    accounts: Vec<Load>,
    pools: Vec<Load>,
    /// What each reservation has lost.
    lost: BTreeMap<ReservationId, Amount>,
}

#[derive(Clone, Copy)]
enum Cause {
    Reservation,
    Share(AccountId),
}

impl Preemption {
    pub(crate) fn look_again(&mut self) {
        self.next_for_reservations = None;
    }

    pub(crate) fn awaits_victims(&self, demand: DemandKey) -> bool {
        self.claims.iter().any(|claim| claim.demand == demand)
    }

    fn wake_by(&mut self, time: Moment) {
        self.wakeup = Some(self.wakeup.map_or(time, |other| other.min(time)));
    }
}

impl Scheduler {
    /// Serves the claims whose victims are gone, and drops those that can no longer be served.
    pub(crate) fn settle_claims(&mut self, now: Moment, decisions: &mut Decisions) {
        self.preemption.wakeup = None;
        if self.preemption.claims.is_empty() {
            return;
        }
        let claims = std::mem::take(&mut self.preemption.claims);
        let nodes: Vec<_> = claims.iter().flat_map(|claim| claim.nodes.clone()).collect();
        let dying = claims.iter().flat_map(|claim| &claim.victims);
        let clearing: foldhash::HashSet<_> =
            dying.filter_map(|&victim| Some(self.ledger.entries.get(victim)?.node)).collect();
        for claim in claims {
            let wanted = self.demands.get(claim.demand).is_some_and(|it| self.usable(it) > 0);
            if wanted
                && !self.serve_claim(now, &claim, decisions)
                && claim.nodes.iter().any(|node| clearing.contains(node))
            {
                self.preemption.claims.push(claim);
            }
        }
        nodes.into_iter().for_each(|node| self.nodes.set_claimed(node, false));
        self.close_claimed_nodes();
    }

    fn close_claimed_nodes(&mut self) {
        for &node in self.preemption.claims.iter().flat_map(|claim| &claim.nodes) {
            self.nodes.set_claimed(node, true);
        }
    }

    fn serve_claim(&mut self, now: Moment, claim: &Claim, decisions: &mut Decisions) -> bool {
        self.demands[claim.demand].queue.skip_withdrawn();
        let demand = &self.demands[claim.demand];
        let need = &self.shapes[demand.kind.shape].need;
        let excluded = demand.queue.first_places().unwrap_or_default().1;
        let reserved = self.sessions[demand.session].spec.reservation.is_some();
        let fits = claim.nodes.chunk_by(PartialEq::eq).all(|members| {
            self.nodes.is_open(members[0])
                && !self.nodes.is_among(members[0], excluded)
                && self.nodes.free(members[0]).copies(need) >= members.len() as u64
        });
        if !fits || !reserved && self.check_limits(now, claim.demand).is_err() {
            return false;
        }
        let take = |&node: &NodeKey| {
            let gpus = self.nodes.free(node).pick_devices(need);
            self.nodes.take(node, need, gpus);
            Spot { node, gpus, locality: Locality::Anywhere }
        };
        let spots: Vec<_> = claim.nodes.iter().map(take).collect();
        self.grant(now, claim.demand, &spots, decisions);
        true
    }

    pub(crate) fn preempt_for_reservations(
        &mut self,
        now: Moment,
        short: &[(DemandKey, u64)],
        decisions: &mut Decisions,
    ) {
        if let Some(next) = self.preemption.next_for_reservations.filter(|&next| now < next) {
            return self.preemption.wake_by(next);
        }
        self.preemption.next_for_reservations = Some(now + PERIOD);
        let mut outlook = self.outlook();
        for &(demand, turns) in short {
            let claimed = self.preemption.claims.iter().filter(|it| it.demand == demand).count();
            let turns = turns.saturating_sub(claimed as u64);
            self.make_room(now, &mut outlook, demand, turns, Cause::Reservation, decisions);
        }
        self.close_claimed_nodes();
    }

    pub(crate) fn preempt_for_shares(&mut self, now: Moment, decisions: &mut Decisions) {
        if !self.pools.any_preempts {
            return;
        }
        if let Some(next) = self.preemption.next_for_shares.filter(|&next| now < next) {
            return self.preemption.wake_by(next);
        }
        self.preemption.next_for_shares = Some(now + PERIOD);
        let shares = self.shares();
        let starved: Vec<_> = (0..self.pools.accounts.len())
            .filter_map(|account| Some((account, self.starved_demand(now, account, &shares)?)))
            .collect();
        if starved.is_empty() {
            return;
        }
        let mut outlook = self.outlook();
        for (account, demand) in starved {
            let turns = self.usable(&self.demands[demand]);
            self.make_room(now, &mut outlook, demand, turns, Cause::Share(account), decisions);
        }
        self.close_claimed_nodes();
    }

    /// The account's next demand, if that has been within its share yet unserved for long enough.
    fn starved_demand(&mut self, now: Moment, id: AccountId, shares: &Shares) -> Option<DemandKey> {
        let account = &self.pools.accounts[id];
        let patience = self.pools.pool_of(id).config.preempt_after?.0;
        let next = self.pools.seats.winner(account.seat).filter(|&demand| {
            let with_one_more = account.used + self.unit_load(&self.demands[demand]);
            self.is_within(with_one_more, shares.accounts[id])
                && self.check_limits(now, demand).is_ok()
        });
        let since = &mut self.pools.accounts[id].starved_since;
        *since = next.and(since.or(Some(now)));
        let due = (*since)? + patience;
        if now < due {
            self.preemption.wake_by(due);
            return None;
        }
        next.filter(|&demand| !self.preemption.awaits_victims(demand))
    }

    fn is_within(&self, used: Load, share: Load) -> bool {
        self.pools.cluster.dominant(used) <= self.pools.cluster.dominant(share)
    }

    fn outlook(&self) -> Outlook {
        let available = self.nodes.keys().filter(|&node| self.nodes.is_open(node));
        let mut outlook = Outlook {
            nodes: available.map(|it| (it, (self.nodes.free(it).clone(), Vec::new()))).collect(),
            uses: Uses {
                accounts: self.pools.accounts.iter().map(|account| account.used).collect(),
                pools: self.pools.pools.iter().map(|pool| pool.used).collect(),
                lost: BTreeMap::new(),
            },
            shares: self.shares(),
        };
        for (grant, entry) in &self.ledger.entries {
            let demand = &self.demands[entry.demand];
            let Some((room, candidates)) = outlook.nodes.get_mut(&entry.node) else { continue };
            if entry.revoked {
                room.give(&self.shapes[demand.kind.shape].need, entry.gpus);
                self.count_out(&mut outlook.uses, grant);
            } else if !demand.kind.pinned {
                candidates.push(grant);
            }
        }
        for claim in &self.preemption.claims {
            let demand = &self.demands[claim.demand];
            for node in &claim.nodes {
                if let Some((room, _)) = outlook.nodes.get_mut(node) {
                    room.take_any(&self.shapes[demand.kind.shape].need);
                }
            }
            self.change(&mut outlook.uses, demand.account, |used| *used += self.unit_load(demand));
        }
        for (_, candidates) in outlook.nodes.values_mut() {
            candidates.sort_by_key(|&grant| Reverse((self.ledger.entries[grant].since, grant)));
        }
        outlook
    }

    /// Claims up to `turns` turns for the demand, each where the least work is lost.
    fn make_room(
        &mut self,
        now: Moment,
        outlook: &mut Outlook,
        key: DemandKey,
        turns: u64,
        cause: Cause,
        decisions: &mut Decisions,
    ) {
        let demand = &self.demands[key];
        let (account, unit, shape) = (demand.account, self.unit_load(demand), demand.kind.shape);
        let suitable = outlook.nodes.keys().filter(|&&node| {
            self.nodes.suits(node, &self.shapes[shape])
                && !self.nodes.is_among(node, &demand.kind.exclude)
        });
        let mut cheapest: BinaryHeap<_> = suitable.map(|&node| Reverse((0, node))).collect();
        for _ in 0..turns {
            if let Cause::Share(_) = cause
                && !self.is_within(
                    outlook.uses.accounts[account] + unit,
                    outlook.shares.accounts[account],
                )
            {
                break;
            }
            let Some(claim) = self.claim_turn(now, outlook, key, cause, &mut cheapest) else {
                break;
            };
            self.change(&mut outlook.uses, account, |used| *used += unit);
            if claim.victims.is_empty() {
                self.preemption.wake_by(now + PERIOD);
            }
            for &victim in &claim.victims {
                let entry = &mut self.ledger.entries[victim];
                entry.revoked = true;
                let (session, ask) = (self.demands[entry.demand].session, entry.ask);
                let reason = RevokeReason::Preempted;
                decisions.revocations.push(Revocation { session, ask, reason });
            }
            self.preemption.claims.push(claim);
        }
    }

    /// Finds room for one whole turn, or changes nothing. `cheapest` has a lower bound for each node.
    fn claim_turn(
        &self,
        now: Moment,
        outlook: &mut Outlook,
        key: DemandKey,
        cause: Cause,
        cheapest: &mut BinaryHeap<Reverse<(u128, NodeKey)>>,
    ) -> Option<Claim> {
        let demand = &self.demands[key];
        let need = &self.shapes[demand.kind.shape].need;
        let gang = demand.kind.gang.unwrap_or(Gang { size: 1, per_node: None });
        let mut claim = Claim { demand: key, nodes: Vec::new(), victims: Vec::new() };
        let mut undo = Vec::new();
        let uses_before = (gang.size > 1).then(|| outlook.uses.clone());
        while let left @ 1.. = gang.size - claim.nodes.len() as u32 {
            let Some(Reverse((bound, node))) = cheapest.pop() else {
                outlook.nodes.extend(undo.into_iter().rev());
                outlook.uses = uses_before.unwrap_or_else(|| outlook.uses.clone());
                return None;
            };
            let members = gang.per_node.map_or(1, |each| each.min(left));
            let Some(victims) = self.victims_on(outlook, node, key, members, cause) else {
                continue;
            };
            let cost = victims.iter().map(|&victim| self.work_lost(now, victim)).sum();
            if cost > bound {
                cheapest.push(Reverse((cost, node)));
                continue;
            }
            victims.iter().for_each(|&victim| self.count_out(&mut outlook.uses, victim));
            let state = outlook.nodes.get_mut(&node)?;
            undo.push((node, state.clone()));
            state.1.retain(|grant| !victims.contains(grant));
            victims.iter().for_each(|&victim| self.give_back(&mut state.0, victim));
            for _ in 0..members {
                state.0.take_any(need);
                claim.nodes.push(node);
            }
            claim.victims.extend(victims);
            if gang.per_node.is_none() {
                cheapest.push(Reverse((cost, node)));
            }
        }
        claim.nodes.sort_unstable();
        Some(claim)
    }

    /// The newest grants whose going lets `members` fit on `node`, less any that need not go.
    fn victims_on(
        &self,
        outlook: &mut Outlook,
        node: NodeKey,
        key: DemandKey,
        members: u32,
        cause: Cause,
    ) -> Option<Vec<GrantKey>> {
        let Outlook { nodes, uses, shares } = outlook;
        let need = &self.shapes[self.demands[key].kind.shape].need;
        let enough = |room: &Room| room.copies(need) >= members.into();
        let (room, candidates) = nodes.get(&node)?;
        let (mut room, mut victims) = (room.clone(), Vec::new());
        for &grant in candidates {
            if !enough(&room) && self.may_preempt(uses, shares, grant, cause) {
                self.give_back(&mut room, grant);
                self.count_out(uses, grant);
                victims.push(grant);
            }
        }
        victims.iter().for_each(|&victim| self.count_in(uses, victim));
        if !enough(&room) {
            return None;
        }
        victims.reverse();
        victims.retain(|&victim| {
            let (entry, mut without) = (&self.ledger.entries[victim], room.clone());
            without.take(&self.shapes[self.demands[entry.demand].kind.shape].need, entry.gpus);
            let needed = !enough(&without);
            if !needed {
                room = without;
            }
            needed
        });
        Some(victims)
    }

    fn may_preempt(&self, uses: &Uses, shares: &Shares, grant: GrantKey, cause: Cause) -> bool {
        let victim = &self.demands[self.ledger.entries[grant].demand];
        if let Some(id) = self.sessions[victim.session].spec.reservation {
            let (used, guarantee) = self.reservations.standing(id);
            if (used - uses.lost.get(&id).copied().unwrap_or_default()).fits_in(guarantee) {
                return false;
            }
        }
        let Cause::Share(claimant) = cause else { return true };
        // The claimant stays within its share, so a victim above its own never wins the room back.
        let shared: Vec<_> = self.pools.lineage(self.pools.accounts[claimant].pool).collect();
        let mut own = self.pools.lineage(self.pools.accounts[victim.account].pool);
        self.pools.pool_of(victim.account).config.preemptable
            && !self.is_within(uses.accounts[victim.account], shares.accounts[victim.account])
            && own.all(|pool| {
                shared.contains(&pool) || !self.is_within(uses.pools[pool], shares.pools[pool])
            })
    }

    /// A gang loses all its members' work with any one of them.
    fn work_lost(&self, now: Moment, grant: GrantKey) -> u128 {
        let entry = &self.ledger.entries[grant];
        let size = self.pools.cluster.dominant(self.unit_load(&self.demands[entry.demand]));
        (now.since(entry.since).as_millis() + 1) * (size * 1e12) as u128
    }

    fn give_back(&self, room: &mut Room, grant: GrantKey) {
        let entry = &self.ledger.entries[grant];
        room.give(&self.shapes[self.demands[entry.demand].kind.shape].need, entry.gpus);
    }

    fn count_out(&self, uses: &mut Uses, grant: GrantKey) {
        self.recount(uses, grant, |used, load| *used -= load, |lost, amount| *lost += amount);
    }

    fn count_in(&self, uses: &mut Uses, grant: GrantKey) {
        self.recount(uses, grant, |used, load| *used += load, |lost, amount| *lost -= amount);
    }

    fn recount(
        &self,
        uses: &mut Uses,
        grant: GrantKey,
        used: fn(&mut Load, Load),
        lost: fn(&mut Amount, Amount),
    ) {
        let demand = &self.demands[self.ledger.entries[grant].demand];
        let load = self.shapes[demand.kind.shape].load;
        self.change(uses, demand.account, |total| used(total, load));
        if let Some(id) = self.sessions[demand.session].spec.reservation {
            lost(uses.lost.entry(id).or_default(), load.amount());
        }
    }

    fn change(&self, uses: &mut Uses, account: AccountId, change: impl Fn(&mut Load)) {
        change(&mut uses.accounts[account]);
        let pools = self.pools.lineage(self.pools.accounts[account].pool);
        pools.for_each(|pool| change(&mut uses.pools[pool]));
    }
}
