//! Holds and backfill. A demand that does not fit holds the place where it will fit soonest, and
//! later work may use that place only if it will be gone in time, or is not in the way.

use std::collections::BTreeMap;

use rota_model::Moment;
use rota_model::ask::Gang;

use crate::keys::NodeKey;
use crate::load::Scale;
use crate::order::sortable;
use crate::room::{Need, Room};
use crate::scheduler::Scheduler;
use crate::state::demand::{Demand, gang_fits, ranks_on_node};
use crate::state::holds::{Hold, Holds};

/// How many nodes, beyond those needed, are compared to choose which to drain.
const DRAIN_CANDIDATES: usize = 256;

/// Where and when one unit of a demand will fit.
pub(crate) struct Opening {
    /// It is `None` if a task with no time limit is in the way.
    pub(crate) start: Option<Moment>,
    nodes: Vec<OpeningOnNode>,
}

/// One node's part in an [`Opening`].
struct OpeningOnNode {
    node: NodeKey,
    /// What the node will have free at the start, or what it has now if the start is not known.
    room: Room,
    /// How many of the unit's grants go there.
    ranks: u64,
}

impl Scheduler {
    /// Finds a place for each demand that has requested a hold, for as long as holds are left.
    pub(crate) fn place_holds(&self, now: Moment, holds: &mut Holds) {
        while let Some(key) = holds.next_request() {
            let demand = &self.demands[key];
            let Some(opening) = self.opening(now, demand, |node| !holds.is_held(node)) else {
                continue;
            };
            let need = self.need(demand);
            let placed = opening.nodes.into_iter().map(|part| {
                let spare = spare_room(part.room, need, part.ranks);
                (part.node, Hold { start: opening.start, spare })
            });
            holds.add_holder(placed, self.nodes.count());
        }
    }

    /// The soonest place for one unit of `demand`, among the nodes that `is_eligible` accepts.
    pub(crate) fn opening(
        &self,
        now: Moment,
        demand: &Demand,
        is_eligible: impl Fn(NodeKey) -> bool,
    ) -> Option<Opening> {
        let is_eligible = |node| self.could_use(demand, node) && is_eligible(node);
        self.opening_by_time_limits(now, demand, is_eligible)
            .or_else(|| self.opening_by_draining(demand, is_eligible))
    }

    /// Frees the grants in the order in which their time limits run out, until the unit fits.
    fn opening_by_time_limits(
        &self,
        now: Moment,
        demand: &Demand,
        is_eligible: impl Fn(NodeKey) -> bool,
    ) -> Option<Opening> {
        let fit = &self.shape(demand).fit;
        let gang = demand.gang();
        let size = demand.width();
        let ranks_in = |room: &Room| ranks_on_node(room.copies(&fit.need), size, gang);

        // A lone grant that waits has no node with room. A gang may have some.
        let mut rooms = BTreeMap::new();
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
            if !is_eligible(entry.node) {
                continue;
            }
            ranks -= rooms.get(&entry.node).map_or(0, ranks_in);
            let room =
                rooms.entry(entry.node).or_insert_with(|| self.nodes.free(entry.node).clone());
            room.give(self.need(self.demand_of(grant)), entry.gpus);
            ranks += ranks_in(room);
            start = start.max(ends);
        }
        let nodes = assign(rooms.into_iter(), gang, |_, room| room.copies(&fit.need))?;
        Some(Opening { start: Some(start), nodes })
    }

    /// Chooses the nodes that are nearest to having room, for when no time limit frees enough.
    fn opening_by_draining(
        &self,
        demand: &Demand,
        is_eligible: impl Fn(NodeKey) -> bool,
    ) -> Option<Opening> {
        let shape = self.shape(demand);
        let gang = demand.gang();
        let eligible = self.nodes.keys().filter(|&node| is_eligible(node));
        let mut candidates: Vec<_> = eligible.take(gang.size as usize + DRAIN_CANDIDATES).collect();

        let wanted = shape.load.times(gang.per_node.unwrap_or(gang.size).into());
        let scale = Scale::of(wanted);
        candidates.sort_by_cached_key(|&node| {
            let shortfall = wanted.excess_over(self.nodes.free(node).load());
            sortable(scale.dominant(shortfall))
        });
        let rooms = candidates.into_iter().map(|node| (node, self.nodes.free(node).clone()));
        let nodes = assign(rooms, gang, |node, _| self.nodes.total(node).copies(&shape.fit.need))?;
        Some(Opening { start: None, nodes })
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

    /// Whether one unit of the demand would fit if the open nodes were empty.
    pub(crate) fn could_ever_fit(&self, demand: &Demand) -> bool {
        let need = self.need(demand);
        let usable = self.nodes.keys().filter(|&node| self.could_use(demand, node));
        gang_fits(demand.gang(), usable.map(|node| self.nodes.total(node).copies(need)))
    }
}

/// Spreads a gang over the first of `rooms` that take it. `copies` says how many ranks each could.
fn assign(
    rooms: impl Iterator<Item = (NodeKey, Room)>,
    gang: Gang,
    copies: impl Fn(NodeKey, &Room) -> u64,
) -> Option<Vec<OpeningOnNode>> {
    let mut left = u64::from(gang.size);
    let mut nodes = Vec::new();
    for (node, room) in rooms {
        let ranks = ranks_on_node(copies(node, &room), left, gang);
        if ranks > 0 {
            nodes.push(OpeningOnNode { node, room, ranks });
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
        if need.gpu_milli > room.largest_gpu_ask() {
            room.devices.fill(0);
        }
        room.take_any(need);
    }
    room
}
