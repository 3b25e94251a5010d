//! Finding cover for a reservation's grants that already run: those that started early, that were
//! adopted after a restart, or whose allotment has ended.

use std::collections::BTreeMap;

use foldhash::HashMap;
use rota_model::ReservationId;
use rota_model::ask::RevokeReason;

use super::fit::millis;
use crate::decisions::Decisions;
use crate::keys::{DemandKey, GrantKey, NodeKey};
use crate::room::Room;
use crate::scheduler::Scheduler;
use crate::state::allotments::{
    Cover, Early, LAUNCH_ALLOWANCE, OpenKey, Precedence, Stopping, gone_by,
};

impl Scheduler {
    /// Covers each grant that lies within an open allotment. A deadline's other grants are pinned if
    /// the calendars have room for them. If not they are preempted now, while their allotments still
    /// have time to run them again.
    pub(super) fn match_grants(&mut self, now: i64, id: ReservationId, decisions: &mut Decisions) {
        let units = self.uncovered_units(id);
        if units.is_empty() {
            return;
        }
        let mut open_by_node: HashMap<NodeKey, Vec<OpenKey>> = HashMap::default();
        for key in self.allotments.open_of(id) {
            for part in &self.allotments.open[&key].parts {
                open_by_node.entry(part.node).or_default().push(key);
            }
        }
        let mut outside = Vec::new();
        for unit in units {
            let mut keys = open_by_node.get(&self.ledger[unit[0]].node).into_iter().flatten();
            let found = keys.find_map(|&key| Some((key, self.parts_to_cover(now, key, &unit)?)));
            let Some((key, parts)) = found else {
                outside.extend(unit);
                continue;
            };
            self.count_turn(key, self.ledger[unit[0]].demand);
            self.count_time_passed(key, unit[0]);
            for (grant, part) in unit.into_iter().zip(parts) {
                self.cover(now, key, part, grant);
            }
        }
        for grant in outside {
            let is_pinned = self.allotments.is_pinned(self.ledger[grant].node, grant);
            if !is_pinned && self.is_past_preemption(self.session(self.demand_of(grant))) {
                self.pin_or_preempt(now, grant, decisions);
            }
        }
    }

    /// The grants of each task or gang that has no cover. The oldest come first, so that those with
    /// the most work done are the first to be kept.
    fn uncovered_units(&self, id: ReservationId) -> Vec<Vec<GrantKey>> {
        let Some(guarantee) = self.guarantees.all.get(&id) else { return Vec::new() };
        let mut grants: Vec<GrantKey> = Vec::new();
        for &session in &guarantee.sessions {
            grants.extend(self.sessions[session].grants());
        }
        // A gang's ranks have consecutive asks.
        grants.sort_by_key(|&grant| (self.ledger[grant].demand, self.ledger[grant].ask));
        let mut units = Vec::new();
        for of_demand in
            grants.chunk_by(|&one, &next| self.ledger[one].demand == self.ledger[next].demand)
        {
            for unit in of_demand.chunks(self.demand_of(of_demand[0]).width() as usize) {
                let is_uncovered = |grant: &GrantKey| {
                    !self.ledger[*grant].is_revoked && !self.allotments.covers.contains_key(grant)
                };
                let uncovered: Vec<GrantKey> = unit.iter().copied().filter(is_uncovered).collect();
                units.extend((!uncovered.is_empty()).then_some(uncovered));
            }
        }
        units.sort_by_key(|unit| self.ledger[unit[0]].since);
        units
    }

    /// The part of an allotment that each grant of a unit would be in, if it has room for them all.
    fn parts_to_cover(&self, now: i64, key: OpenKey, unit: &[GrantKey]) -> Option<Vec<usize>> {
        let open = &self.allotments.open[&key];
        let group = self.session(self.demand_of(unit[0])).spec.group;
        let is_for_it = match key.precedence {
            Precedence::Maintenance => false,
            Precedence::Deadline => self.allotments.allotment(key).group == group,
            Precedence::Room => true,
        };
        if !is_for_it {
            return None;
        }
        let mut parts = Vec::new();
        let mut rooms: BTreeMap<usize, Room> = BTreeMap::new();
        for &grant in unit {
            let part = open.parts.iter().position(|part| part.node == self.ledger[grant].node)?;
            rooms.entry(part).or_default().add(&self.room_of(grant));
            parts.push(part);
        }
        let has_room = |(&part, room): (&usize, &Room)| {
            let part = &open.parts[part];
            part.spare.covers(room) && self.is_free_until_start(now, key, part.node, room)
        };
        let demand = self.demand_of(unit[0]);
        let amount = self.shape(demand).load.amount().times(unit.len() as u64);
        let before = now..self.allotments.guard_start(key);
        let fits = rooms.iter().all(has_room)
            && self.fits_under_ceilings(now, before, demand.account, amount);
        fits.then_some(parts)
    }

    /// Counts one more unit against an allotment's time.
    pub(super) fn count_turn(&mut self, key: OpenKey, demand: DemandKey) {
        let demand = &self.demands[demand];
        let limit = demand.class.time_limit.map_or(0, millis) + self.extra_grace(demand);
        let open = self.allotments.open.get_mut(&key).expect("only an open allotment gives turns");
        open.time_given = open.time_given.saturating_add(limit);
    }

    /// Counts an allotment's time as given out up to the end of a grant's time limit. After a
    /// restart that is all there is to go by, since the turns that it gave are not stored.
    fn count_time_passed(&mut self, key: OpenKey, grant: GrantKey) {
        let limit_end =
            self.allotments.wall(self.demand_of(grant).end_if_started(self.ledger[grant].since));
        let open = self.allotments.open.get_mut(&key).expect("only an open allotment gives turns");
        open.time_given =
            open.time_given.max(limit_end.min(open.end) - key.start - LAUNCH_ALLOWANCE);
    }

    /// Enters a grant in an open allotment that has room for it.
    pub(super) fn cover(&mut self, now: i64, key: OpenKey, part: usize, grant: GrantKey) {
        let room = self.room_of(grant);
        let open = self.allotments.open.get_mut(&key).expect("only an open allotment covers");
        open.parts[part].spare.subtract(&room);
        open.covered += 1;
        self.allotments.lingering.remove(&grant);
        self.allotments.covers.insert(grant, Cover { open: key, part, end: open.end });
        let until = self.allotments.guard_start(key);
        if now < until {
            let early = Early { room, account: self.demand_of(grant).account, until };
            self.allotments.early.insert((self.ledger[grant].node, grant), early);
        }
    }

    fn pin_or_preempt(&mut self, now: i64, grant: GrantKey, decisions: &mut Decisions) {
        let node = self.ledger[grant].node;
        // A long grace period has made it a pin already, which must not count against itself.
        self.allotments.pins.remove(&(node, grant));
        let demand = self.demand_of(grant);
        let limit_end = self.allotments.wall(demand.end_if_started(self.ledger[grant].since));
        // The guard of a deadline that comes next allows for the cluster's grace period already.
        let span = now..gone_by(limit_end, self.extra_grace(demand), false, now);
        let room = self.room_of(grant);
        let unreserved = self.allotments.unreserved_beside_limits(
            &self.nodes,
            node,
            now,
            span.clone(),
            self.cluster_grace(),
        );
        let fits = demand.class.time_limit.is_some()
            && unreserved.is_none_or(|unreserved| unreserved.covers(&room))
            && self.fits_under_ceilings(now, span, demand.account, room.amount());
        let has_time_left = self.has_allotment_left(self.session(demand));
        self.pin_if_slow(grant, !fits);
        if fits {
            self.allotments.lingering.remove(&grant);
        }
        if !fits && has_time_left {
            self.preempt_for_allotment(now, grant, decisions);
        }
    }

    pub(super) fn preempt_for_allotment(
        &mut self,
        now: i64,
        grant: GrantKey,
        decisions: &mut Decisions,
    ) {
        self.ledger.entries[grant].is_revoked = true;
        let demand = self.demand_of(grant);
        let stopping = Stopping { job: self.job(demand), gone_by: now + self.grace(demand) };
        self.allotments.stopping.insert(grant, stopping);
        decisions.revocations.push(self.revocation(&self.ledger[grant], RevokeReason::Preempted));
    }
}
