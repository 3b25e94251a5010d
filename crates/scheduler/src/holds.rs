//! Holds and backfill. A demand that does not fit holds the place where it will fit soonest, and
//! later work may use that place only if it will be gone in time, or is not in the way.

use std::collections::BTreeMap;

use foldhash::HashMap;
use rota_model::Moment;
use rota_model::ask::Gang;
use rota_model::config::Policy;

use crate::demand::Demand;
use crate::load::{Load, Scale};
use crate::placement::members_on;
use crate::room::{GpuSet, Need, Room};
use crate::{DemandKey, NodeKey, Scheduler};

/// Demands that may hold places in one pass. Each node is held for one at most.
const HOLDERS: usize = 8;
/// Nodes, beyond those needed, that are compared to choose which to drain.
const DRAIN_CANDIDATES: usize = 256;

/// Worked out afresh in each pass.
pub(crate) struct Holds {
    on: HashMap<NodeKey, Hold>,
    holders: Vec<DemandKey>,
    /// How many of `holders` have been given their places.
    placed: usize,
    most: usize,
}

struct Hold {
    /// `None` if the holder waits for a task that has no time limit, so the node drains.
    start: Option<Moment>,
    /// What is left once the holder has started.
    spare: Room,
}

/// Where and when a demand will fit.
pub(crate) struct Opening {
    pub(crate) start: Option<Moment>,
    /// Each node, its room by then, and the members that go there.
    pub(crate) nodes: Vec<(NodeKey, Room, u64)>,
}

impl Holds {
    pub(crate) fn new(policy: Policy) -> Self {
        let most = if policy == Policy::Default { HOLDERS } else { 1 };
        Self { on: HashMap::default(), holders: Vec::new(), placed: 0, most }
    }

    pub(crate) fn request(&mut self, demand: DemandKey) {
        if self.holders.len() < self.most + 8 * HOLDERS && !self.holders.contains(&demand) {
            self.holders.push(demand);
        }
    }

    #[inline]
    pub(crate) fn has_requests(&self) -> bool {
        self.most > 0 && self.placed < self.holders.len()
    }

    /// How many grants that last until `ends` the node's hold leaves room for.
    #[inline]
    pub(crate) fn copies_allowed(&self, node: NodeKey, need: &Need, ends: Moment) -> u64 {
        if self.on.is_empty() {
            return u64::MAX;
        }
        let hold = self.on.get(&node).filter(|hold| hold.outlasted_by(ends));
        hold.map_or(u64::MAX, |hold| hold.spare.copies(need))
    }

    /// Charges a grant that outlasts the node's hold to the spare room, and picks its devices there.
    #[inline]
    pub(crate) fn use_spare(
        &mut self,
        node: NodeKey,
        need: &Need,
        ends: Moment,
        free: &Room,
    ) -> Option<GpuSet> {
        if self.on.is_empty() {
            return None;
        }
        let hold = self.on.get_mut(&node).filter(|hold| hold.outlasted_by(ends))?;
        let mut both = free.clone();
        both.devices
            .iter_mut()
            .zip(&hold.spare.devices)
            .for_each(|(it, &spare)| *it = spare.min(*it));
        let gpus = if both.fits(need) { &both } else { free }.pick_devices(need);
        hold.spare.take(need, gpus);
        Some(gpus)
    }
}

impl Hold {
    fn outlasted_by(&self, ends: Moment) -> bool {
        self.start.is_none_or(|start| ends > start)
    }
}

impl Scheduler {
    pub(crate) fn place_holds(&self, now: Moment, holds: &mut Holds) {
        while holds.has_requests() {
            let demand = &self.demands[holds.holders[holds.placed]];
            holds.placed += 1;
            if holds.on.len() == self.nodes.keys().len() {
                holds.most = 0;
            } else if let Some(opening) =
                self.opening(now, demand, |it| !holds.on.contains_key(&it))
            {
                holds.most -= 1;
                let need = &self.shapes[demand.kind.shape].need;
                for (node, mut spare, members) in opening.nodes {
                    (0..members).for_each(|_| take_for_holder(&mut spare, need));
                    holds.on.insert(node, Hold { start: opening.start, spare });
                }
            }
        }
    }

    /// The soonest place for one turn of `demand`, among the nodes that `eligible` accepts.
    pub(crate) fn opening(
        &self,
        now: Moment,
        demand: &Demand,
        eligible: impl Fn(NodeKey) -> bool,
    ) -> Option<Opening> {
        let shape = &self.shapes[demand.kind.shape];
        let eligible = |node| self.could_use(demand, node) && eligible(node);
        let gang = demand.kind.gang.unwrap_or(Gang { size: 1, per_node: None });
        let size = u64::from(gang.size);
        let useful = |room: &Room| members_on(room.copies(&shape.need), size, gang);

        // A lone grant that waits has no node with room; a gang may have some.
        let with_room = self.nodes.keys().take(if size > 1 { usize::MAX } else { 0 });
        let with_room = with_room.filter(|&it| self.nodes.has_room(it, shape) && eligible(it));
        let mut rooms: BTreeMap<_, _> =
            with_room.map(|it| (it, self.nodes.free(it).clone())).collect();
        let mut members: u64 = rooms.values().map(useful).sum();
        let mut ending = self.ledger.ending.iter().peekable();
        let mut start = now;
        loop {
            // Everything that ends at the same moment counts towards the spare room.
            if members >= size && ending.peek().is_none_or(|&&(ends, _)| ends > start) {
                let rooms = rooms.into_iter();
                let nodes = assign(rooms, gang, |_, room| room.copies(&shape.need))?;
                return Some(Opening { start: Some(start), nodes });
            }
            let Some(&(ends, grant)) = ending.next() else { break };
            let entry = &self.ledger.entries[grant];
            if eligible(entry.node) {
                let known = rooms.contains_key(&entry.node);
                let room =
                    rooms.entry(entry.node).or_insert_with(|| self.nodes.free(entry.node).clone());
                members -= if known { useful(room) } else { 0 };
                room.give(&self.shapes[self.demands[entry.demand].kind.shape].need, entry.gpus);
                members += useful(room);
                start = start.max(ends);
            }
        }

        // No time limit frees enough, so drain the nodes that are nearest to it.
        let capable = self.nodes.keys().filter(|&node| eligible(node));
        let mut capable: Vec<_> = capable.take(gang.size as usize + DRAIN_CANDIDATES).collect();
        let wanted = shape.load.times(gang.per_node.map_or(size, u64::from));
        let shortfall = |node| -> Load { wanted - self.nodes.free(node).load() };
        capable.sort_by_cached_key(|&node| Scale::of(wanted).dominant(shortfall(node)).to_bits());
        let rooms = capable.into_iter().map(|node| (node, self.nodes.free(node).clone()));
        let nodes = assign(rooms, gang, |node, _| self.nodes.total(node).copies(&shape.need))?;
        Some(Opening { start: None, nodes })
    }

    /// Whether the node takes work, and would hold one of the demand's grants if it were empty.
    pub(crate) fn could_use(&self, demand: &Demand, node: NodeKey) -> bool {
        let shape = &self.shapes[demand.kind.shape];
        self.nodes.is_available(node)
            && self.nodes.total(node).fits(&shape.need)
            && self.nodes.suits(node, shape)
            && !self.nodes.is_among(node, &demand.kind.exclude)
    }

    /// Whether one turn of the demand would fit if the open nodes were empty.
    pub(crate) fn could_ever_fit(&self, demand: &Demand) -> bool {
        let gang = demand.kind.gang.unwrap_or(Gang { size: 1, per_node: None });
        let need = &self.shapes[demand.kind.shape].need;
        let mut left = u64::from(gang.size);
        self.nodes.keys().filter(|&node| self.could_use(demand, node)).any(|node| {
            left -= members_on(self.nodes.total(node).copies(need), left, gang);
            left == 0
        })
    }
}

/// Spreads a gang over the first of `rooms` that hold it.
fn assign(
    rooms: impl Iterator<Item = (NodeKey, Room)>,
    gang: Gang,
    copies: impl Fn(NodeKey, &Room) -> u64,
) -> Option<Vec<(NodeKey, Room, u64)>> {
    let (mut left, mut nodes) = (u64::from(gang.size), Vec::new());
    for (node, room) in rooms {
        let members = members_on(copies(node, &room), left, gang);
        if members > 0 {
            nodes.push((node, room, members));
            left -= members;
        }
        if left == 0 {
            return Some(nodes);
        }
    }
    None
}

/// On a node that drains the holder may not fit yet, and then every device is kept for it.
fn take_for_holder(spare: &mut Room, need: &Need) {
    if need.gpu_milli > spare.largest_gpu_ask() {
        spare.devices.fill(0);
    }
    spare.take_any(need);
}
