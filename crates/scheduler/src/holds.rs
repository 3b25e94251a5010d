//! Holds and backfill. A demand that does not fit holds the place where it will fit soonest, and
//! later work may use that place only if it will be gone in time, or is not in the way.

use std::collections::BTreeMap;
use std::time::Duration;

use rota_model::Moment;
use rota_model::ask::Gang;
use rota_model::config::{Order, Policy};

use crate::gangs::{gang_fits, ranks_on_node};
use crate::keys::{DemandKey, NodeKey};
use crate::load::Scale;
use crate::order::{UNKNOWN_RUN, sortable};
use crate::room::{Need, Room};
use crate::scheduler::Scheduler;
use crate::state::demand::Demand;
use crate::state::holds::{FirmHolder, HOLDERS, Holder, Holds};
use crate::state::obstacle::{Gap, Obstacle};

/// How many nodes, beyond those needed, are compared to choose which to drain.
const DRAIN_CANDIDATES: usize = 256;

/// A hold with no known start always lets in tasks whose time limits are this short. No task
/// counts as long-lived before it has run this long.
const SHORT_WORK: Duration = Duration::from_secs(10 * 60);

/// Looking for long-lived grants reads the whole ledger. It is done after this long, or after the
/// holder has waited a [`LOOKS_PER_WAIT`]th as long again.
const LOOK_PERIOD: Duration = Duration::from_secs(60);
const LOOKS_PER_WAIT: u32 = 8;

/// Where and when one unit of a demand will fit.
pub(crate) struct Opening {
    /// It is `None` if a task with no time limit is in the way.
    pub(crate) start: Option<Moment>,
    /// If long-lived tasks are in the way wherever it could go, the age of the youngest of them.
    stalled_for: Option<Duration>,
    nodes: Vec<OpeningOnNode>,
}

/// One node's part in an [`Opening`].
struct OpeningOnNode {
    node: NodeKey,
    /// What the node will have free at the start. If that is not known, it is what will be free
    /// once every time limit has run out.
    room: Room,
    /// How many of the unit's grants go there.
    ranks: u64,
}

/// The room that some nodes will have at a later time.
type Rooms = BTreeMap<NodeKey, Room>;

/// The long-lived grants of one node.
struct LongLived {
    /// What the node would have free if only they were left.
    room_beside: Room,
    youngest: Duration,
}

impl Scheduler {
    /// Finds a place for each demand that has requested a hold, for as long as holds are left.
    pub(crate) fn place_holds(&self, now: Moment, holds: &mut Holds) {
        while let Some(key) = holds.next_request() {
            let demand = &self.demands[key];
            let is_eligible = |node| {
                !holds.is_held(node) && self.copies_beside_reservations(now, demand, node) > 0
            };
            let Some(opening) = self.opening(now, key, is_eligible) else {
                continue;
            };
            let holder = self.holder(key, &opening);
            let need = self.need(demand);
            let spare_by_node = opening
                .nodes
                .into_iter()
                .map(|part| (part.node, spare_room(part.room, need, part.ranks)));
            holds.add_holder(holder, spare_by_node, self.nodes.count());
        }
    }

    /// Says what may run in an opening meanwhile.
    ///
    /// A task that has run far longer than expected will likely run long yet. So the older such a
    /// task in the holder's way is, the longer the work that is let in beside it.
    fn holder(&self, demand: DemandKey, opening: &Opening) -> Holder {
        let beside_long_lived = opening.stalled_for.map(|age| age / 2);
        let gap = match opening.start {
            Some(start) => Gap::Until(start),
            None => Gap::Lasting(beside_long_lived.unwrap_or_default().max(SHORT_WORK)),
        };
        Holder { demand, gap, gap_without_limit: beside_long_lived }
    }

    /// The hold that has kept the demand from room that it would have fitted in, if one has.
    pub(crate) fn blame_hold(&self, key: DemandKey, holds: &Holds) -> Option<Obstacle> {
        let first = holds.in_the_way().next()?;
        let demand = &self.demands[key];
        if demand.class.gang.is_some() && !gang_fits(demand.gang(), self.copies_free(demand)) {
            return None;
        }
        Some(Obstacle::Held { holder: self.job(&self.demands[first.demand]), gap: first.gap })
    }

    /// How many of the demand's grants each node has room for now, were nothing held.
    pub(crate) fn copies_free(&self, demand: &Demand) -> impl Iterator<Item = u64> {
        let fit = &self.shape(demand).fit;
        let usable = self.nodes.keys().filter(|&node| {
            self.nodes.has_room(node, fit) && !self.nodes.is_among(node, &demand.class.exclude)
        });
        usable.map(|node| self.nodes.free(node).copies(&fit.need))
    }

    /// Makes the holds firm that have just kept a demand out. The textbook policies need no firm
    /// holds, since their order does not change.
    pub(crate) fn make_holds_firm(&mut self, now: Moment, holds: &Holds) {
        if self.config.policy != Policy::Default {
            return;
        }
        let firm = &mut self.firm_holds;
        for Holder { demand, gap, .. } in holds.in_the_way() {
            let still_waits = self.demands[demand].counted > 0;
            if still_waits && firm.since(demand).is_none() && firm.holders.len() < HOLDERS {
                firm.holders.push(FirmHolder { demand, since: now });
            }
            if let Gap::Lasting(_) = gap {
                let waited = now.since(firm.since(demand).unwrap_or(now));
                let next_look = now + LOOK_PERIOD.max(waited / LOOKS_PER_WAIT);
                firm.next_look =
                    Some(firm.next_look.map_or(next_look, |other| other.min(next_look)));
            }
        }
    }

    /// Whether a demand goes ahead even of a firm holder: by a priority, or by its pool's minimum.
    /// Nothing goes ahead of a holder that is overdue.
    pub(crate) fn outranks_holder(&self, key: DemandKey, holder: DemandKey) -> bool {
        let demand = &self.demands[key];
        let holder = &self.demands[holder];
        if holder.wait.is_overdue() {
            return false;
        }
        if let Some((own, other)) = self.pools.deciding_pools(demand.account, holder.account) {
            return self.pools.standing(own).tier < self.pools.standing(other).tier;
        }
        // In a fair pool, priorities order only one user's jobs.
        let are_compared = demand.account == holder.account
            || self.pools.pool_of(demand.account).order != Order::Fair;
        are_compared && self.session(demand).spec.priority > self.session(holder).spec.priority
    }

    /// Lists the grants with no time limit that have run twice as long as expected, if that is due.
    pub(crate) fn look_for_long_lived(&mut self, now: Moment) {
        if self.firm_holds.next_look.is_none_or(|due| now < due) {
            return;
        }
        let long_lived = self.ledger.entries.iter().filter(|(_, entry)| {
            let demand = &self.demands[entry.demand];
            let expected = self.classes[demand.class_key].predicted.unwrap_or(UNKNOWN_RUN);
            let age = now.since(entry.since);
            demand.class.time_limit.is_none() && age >= SHORT_WORK && age / 2 >= expected
        });
        self.firm_holds.long_lived = long_lived.map(|(grant, _)| grant).collect();
        self.firm_holds.next_look = None;
    }

    /// The soonest place for one unit of a demand, among the nodes that `is_eligible` accepts.
    pub(crate) fn opening(
        &self,
        now: Moment,
        key: DemandKey,
        is_eligible: impl Fn(NodeKey) -> bool,
    ) -> Option<Opening> {
        let demand = &self.demands[key];
        let is_eligible = |node| {
            self.could_use(demand, node) && self.outlasts(node, demand, now) && is_eligible(node)
        };
        match self.opening_by_time_limits(now, demand, is_eligible) {
            Ok(opening) => Some(opening),
            Err(after_limits) => self.opening_by_draining(now, key, &after_limits, is_eligible),
        }
    }

    /// Frees the grants in the order in which their time limits run out, until the unit fits. If it
    /// never does, the error has the room of each node on which anything was freed.
    fn opening_by_time_limits(
        &self,
        now: Moment,
        demand: &Demand,
        is_eligible: impl Fn(NodeKey) -> bool,
    ) -> Result<Opening, Rooms> {
        let fit = &self.shape(demand).fit;
        let gang = demand.gang();
        let size = demand.width();
        let ranks_in = |room: &Room| ranks_on_node(room.copies(&fit.need), size, gang);

        // A lone grant that waits has no node with room. A gang may have some.
        let mut rooms = Rooms::new();
        if size > 1 {
            let with_room = self.nodes.keys().filter(|&node| self.nodes.has_room(node, fit));
            for node in with_room.filter(|&node| is_eligible(node)) {
                rooms.insert(node, self.nodes.free(node).clone());
            }
        }
        let mut ranks: u64 = rooms.values().map(ranks_in).sum();
        let mut start = now;
        for &(ends, grant) in &self.ledger.ending {
            // Everything that ends at the moment of the start counts towards the spare room.
            if ranks >= size && ends > start {
                break;
            }
            let entry = &self.ledger[grant];
            if !is_eligible(entry.node) || !self.outlasts(entry.node, demand, ends) {
                continue;
            }
            ranks -= rooms.get(&entry.node).map_or(0, ranks_in);
            let room =
                rooms.entry(entry.node).or_insert_with(|| self.nodes.free(entry.node).clone());
            room.give(self.need(self.demand_of(grant)), entry.gpus);
            ranks += ranks_in(room);
            start = start.max(ends);
        }
        let copies = rooms.iter().map(|(&node, room)| (node, room.copies(&fit.need)));
        let nodes = assign(copies, gang, |node| rooms[&node].clone());
        nodes.map(|nodes| Opening { start: Some(start), stalled_for: None, nodes }).ok_or(rooms)
    }

    /// Chooses the nodes that are nearest to having room, for when no time limit frees enough.
    /// Nodes where long-lived tasks are in the way are chosen only if the others will not do.
    fn opening_by_draining(
        &self,
        now: Moment,
        key: DemandKey,
        after_limits: &Rooms,
        is_eligible: impl Fn(NodeKey) -> bool,
    ) -> Option<Opening> {
        let demand = &self.demands[key];
        let shape = self.shape(demand);
        let gang = demand.gang();
        let long_lived = self.long_lived_by_node(now, key);
        let eligible = self.nodes.keys().filter(|&node| is_eligible(node));
        let enough = gang.size as usize + DRAIN_CANDIDATES + long_lived.len();
        let mut candidates: Vec<_> = eligible.take(enough).collect();

        let room_on = |node| after_limits.get(&node).unwrap_or(self.nodes.free(node));
        let wanted = shape.load.times(gang.per_node.unwrap_or(gang.size).into());
        let scale = Scale::of(wanted);
        candidates.sort_by_cached_key(|&node| {
            sortable(scale.dominant(wanted.excess_over(room_on(node).load())))
        });
        let assign_with = |copies_on: &dyn Fn(NodeKey) -> u64| {
            let copies = candidates.iter().map(|&node| (node, copies_on(node)));
            assign(copies, gang, |node| room_on(node).clone())
        };

        let if_empty = |node| self.nodes.total(node).copies(&shape.fit.need);
        let beside_long_lived = |node| match long_lived.get(&node) {
            Some(there) => there.room_beside.copies(&shape.fit.need),
            None => if_empty(node),
        };
        if let Some(nodes) = assign_with(&beside_long_lived) {
            return Some(Opening { start: None, stalled_for: None, nodes });
        }
        let nodes = assign_with(&if_empty)?;
        let blocked = nodes.iter().filter(|part| beside_long_lived(part.node) < part.ranks);
        let stalled_for = blocked.map(|part| long_lived[&part.node].youngest).max();
        Some(Opening { start: None, stalled_for, nodes })
    }

    /// The long-lived grants that have also run for half as long as the demand's hold has been firm.
    ///
    /// That second test is what ends the wait: once the hold is twice as old as any task gets,
    /// nothing passes it, and the nodes drain.
    fn long_lived_by_node(&self, now: Moment, key: DemandKey) -> BTreeMap<NodeKey, LongLived> {
        let mut by_node = BTreeMap::new();
        let Some(firm_since) = self.firm_holds.since(key) else { return by_node };
        for &grant in &self.firm_holds.long_lived {
            let Some(entry) = self.ledger.entries.get(grant) else { continue };
            let age = now.since(entry.since);
            if age < now.since(firm_since) / 2 {
                continue;
            }
            let there = by_node.entry(entry.node).or_insert_with(|| LongLived {
                room_beside: self.nodes.total(entry.node).clone(),
                youngest: age,
            });
            there.room_beside.take(self.need(self.demand_of(grant)), entry.gpus);
            there.youngest = there.youngest.min(age);
        }
        by_node
    }

    /// Whether the node takes work, and would have room for one of the demand's grants if it were
    /// empty.
    pub(crate) fn could_use(&self, demand: &Demand, node: NodeKey) -> bool {
        let fit = &self.shape(demand).fit;
        self.nodes.is_available(node)
            && self.nodes.total(node).fits(&fit.need)
            && self.nodes.has_labels_for(node, fit)
            && !self.nodes.is_among(node, &demand.class.exclude)
    }

    /// The nodes that the demand [could use](Self::could_use).
    pub(crate) fn usable_nodes(&self, demand: &Demand) -> impl Iterator<Item = NodeKey> {
        self.nodes.keys().filter(move |&node| self.could_use(demand, node))
    }

    /// Whether one unit of the demand would fit if the open nodes were empty.
    pub(crate) fn could_ever_fit(&self, now: Moment, demand: &Demand) -> bool {
        let need = self.need(demand);
        let usable = self.usable_nodes(demand);
        let usable = usable.filter(|&node| self.outlasts(node, demand, now));
        gang_fits(demand.gang(), usable.map(|node| self.nodes.total(node).copies(need)))
    }
}

/// Spreads a gang over the first nodes that take it, given how many ranks each could.
fn assign(
    copies_by_node: impl Iterator<Item = (NodeKey, u64)>,
    gang: Gang,
    room_on: impl Fn(NodeKey) -> Room,
) -> Option<Vec<OpeningOnNode>> {
    let mut left = u64::from(gang.size);
    let mut nodes = Vec::new();
    for (node, copies) in copies_by_node {
        let ranks = ranks_on_node(copies, left, gang);
        if ranks > 0 {
            nodes.push(OpeningOnNode { node, room: room_on(node), ranks });
            left -= ranks;
        }
        if left == 0 {
            return Some(nodes);
        }
    }
    None
}

/// What is left of `room` once the holder has `ranks` grants in it.
fn spare_room(mut room: Room, need: &Need, ranks: u64) -> Room {
    for _ in 0..ranks {
        // On a node that drains the holder may not fit yet, and then every device is kept for it.
        if need.gpu_milli > room.largest_gpu_ask_like(need) {
            room.devices.fill(0);
        }
        room.take_any(need);
    }
    room
}
