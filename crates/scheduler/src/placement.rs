//! Where a grant goes: a preferred node, then its rack, then the best of the rest.

use std::ops::Range;

use foldhash::HashSet;
use rota_model::ask::{Gang, Locality};
use smallvec::SmallVec;

use crate::gangs::ranks_on_node;
use crate::keys::{CounterId, NodeKey, PlaceId, RackId, ShapeKey};
use crate::packing::GpuMix;
use crate::room::{GpuSet, Room};
use crate::state::allotments::Allotments;
use crate::state::holds::{Holds, Lifetime};
use crate::state::index::{RoomSummary, flags};
use crate::state::nodes::Nodes;
use crate::state::shapes::ShapeEntry;

/// How many nodes with room are compared for one grant.
const CANDIDATES: usize = 2048;

/// Where one grant goes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Placement {
    pub(crate) node: NodeKey,
    pub(crate) gpus: GpuSet,
    pub(crate) locality: Locality,
}

/// Where each grant of one unit goes, in the order of their ranks.
pub(crate) type Placements = SmallVec<[Placement; 1]>;

/// The search for one unit's room. What it finds, it takes from the nodes.
pub(crate) struct Search<'a> {
    pub(crate) nodes: &'a mut Nodes,
    pub(crate) holds: &'a mut Holds,
    pub(crate) gpu_mix: &'a GpuMix,
    pub(crate) allotments: &'a Allotments,
    /// The time for which the grant must fit beside the reservations, if it cannot give way to them.
    pub(crate) span_to_check: Option<Range<i64>>,
    /// What a gang's earlier ranks have taken on nodes that have reservations in that time.
    pub(crate) taken_beside_reservations: Vec<(NodeKey, GpuSet)>,
    pub(crate) shape: &'a mut ShapeEntry,
    pub(crate) shape_key: ShapeKey,
    pub(crate) prefer: &'a [PlaceId],
    pub(crate) exclude: &'a [PlaceId],
    /// The exclusions are those of one ask, so the demand's other asks may fare better.
    pub(crate) exclusions_are_one_asks: bool,
    pub(crate) lifetime: Lifetime,
    /// The number of the present pass.
    pub(crate) pass: u64,
}

impl Search<'_> {
    /// Whether a failure may be due to this ask's own places.
    pub(crate) fn is_narrowed_by_places(&self, reach: Locality) -> bool {
        self.exclusions_are_one_asks || (reach != Locality::Anywhere && !self.prefer.is_empty())
    }

    /// Takes room for one grant, no further from its preferred places than `reach`.
    #[inline]
    pub(crate) fn take_one(&mut self, reach: Locality) -> Option<Placement> {
        if let Some(node) = self.find_preferred_node() {
            return Some(self.take(node, None, Locality::Node));
        }
        if let Some(node) = self.find_in_preferred_rack(reach) {
            return Some(self.take(node, None, Locality::Rack));
        }
        if reach == Locality::Anywhere || self.prefer.is_empty() {
            return self.take_anywhere();
        }
        None
    }

    /// Takes room for all of a gang or none: on the preferred nodes, and then from the front.
    pub(crate) fn take_gang(&mut self, gang: Gang) -> Option<Placements> {
        let mut preferred = self.preferred_nodes().into_iter();
        let mut from = 0;
        let mut left = u64::from(gang.size);
        let mut node_of_each_rank = Vec::new();
        while left > 0 {
            let node = preferred.next().or_else(|| self.next_not_preferred(&mut from))?;
            let ranks = ranks_on_node(self.copies_on(node), left, gang);
            left -= ranks;
            node_of_each_rank.extend(std::iter::repeat_n(node, ranks as usize));
        }
        let mut placements = Placements::with_capacity(node_of_each_rank.len());
        for node in node_of_each_rank {
            placements.push(self.take(node, None, Locality::Anywhere));
        }
        Some(placements)
    }

    fn preferred_nodes(&self) -> Vec<NodeKey> {
        if self.prefer.is_empty() {
            return Vec::new();
        }
        self.nodes.keys().filter(|&node| self.nodes.is_among(node, self.prefer)).collect()
    }

    fn next_not_preferred(&mut self, from: &mut usize) -> Option<NodeKey> {
        let summary = self.shape.fit.summary;
        loop {
            let node = self.next_usable(from, &summary)?;
            if !self.nodes.is_among(node, self.prefer) {
                return Some(node);
            }
        }
    }

    /// How many grants may go on the node now.
    fn copies_on(&self, node: NodeKey) -> u64 {
        if !self.is_usable(node) {
            return 0;
        }
        let need = &self.shape.fit.need;
        let unreserved = self.free_and_unreserved(node);
        let free = unreserved.as_ref().unwrap_or(self.nodes.free(node));
        self.holds.copies_allowed(node, need, self.lifetime, free)
    }

    #[inline]
    fn find_preferred_node(&self) -> Option<NodeKey> {
        let mut nodes = self.prefer.iter().filter_map(|&place| self.nodes.places.get(place).node);
        nodes.find(|&node| self.is_usable(node) && self.is_under_cap(node))
    }

    /// A node in a rack that the ask prefers. A rack that it names is tried at once. The rack of a
    /// node that it names is tried only once `reach` allows.
    fn find_in_preferred_rack(&mut self, reach: Locality) -> Option<NodeKey> {
        self.prefer.iter().find_map(|&place| {
            let place = self.nodes.places.get(place);
            let rack = place.rack.filter(|_| place.names_rack || reach >= Locality::Rack)?;
            self.find_in_rack(rack)
        })
    }

    /// Goes once round the rack, from where the last search in it ended.
    fn find_in_rack(&mut self, id: RackId) -> Option<NodeKey> {
        let rack = self.nodes.places.rack(id);
        if rack.full_for == Some(self.shape_key) {
            return None;
        }
        let start = rack.cursor.min(rack.nodes.len());
        let mut any_has_room = false;
        let mut found = None;
        for position in (start..rack.nodes.len()).chain(0..start) {
            let node = rack.nodes[position];
            if !self.nodes.has_room(node, &self.shape.fit) {
                continue;
            }
            any_has_room = true;
            if self.is_allowed(node) && self.is_under_cap(node) {
                found = Some(position);
                break;
            }
        }
        let rack = self.nodes.places.rack_mut(id);
        rack.full_for = (!any_has_room).then_some(self.shape_key);
        rack.cursor = found?;
        Some(rack.nodes[rack.cursor])
    }

    fn take_anywhere(&mut self) -> Option<Placement> {
        let first = first_with_room(self.nodes, self.shape, self.pass)?;
        if self.shape.is_slot() {
            let node = self.spread(first)?;
            return Some(self.take(node, None, Locality::Anywhere));
        }
        if let Some(node) = self.first_without_gpus(first) {
            return Some(self.take(node, None, Locality::Anywhere));
        }
        let (node, gpus) = self.least_stranding(first)?;
        Some(self.take(node, Some(gpus), Locality::Anywhere))
    }

    /// The next node from `first` round that is under its load cap, or failing that any with room.
    fn spread(&mut self, first: NodeKey) -> Option<NodeKey> {
        let summary = self.shape.fit.summary;
        let mut over_cap = None;
        let mut looked_at = 0;
        for stretch in [first.index()..usize::MAX, 0..first.index()] {
            let mut from = stretch.start;
            while looked_at < CANDIDATES {
                let next = self.next_usable(&mut from, &summary);
                let Some(node) = next.filter(|node| node.index() < stretch.end) else { break };
                if self.is_under_cap(node) {
                    self.shape.cursor = node.index() + 1;
                    return Some(node);
                }
                over_cap = over_cap.or(Some(node));
                looked_at += 1;
            }
        }
        self.shape.cursor = over_cap?.index() + 1;
        over_cap
    }

    /// The first node with no GPUs, for a grant that needs none. Filling nodes from the front
    /// leaves whole ones free for wide jobs.
    fn first_without_gpus(&mut self, first: NodeKey) -> Option<NodeKey> {
        if self.shape.fit.need.gpu_milli > 0 {
            return None;
        }
        let summary = self.shape.fit.summary.with_flags(flags::NO_GPUS);
        self.next_usable(&mut first.index(), &summary)
    }

    /// The node and devices where the grant leaves the least GPU stranded.
    fn least_stranding(&mut self, first: NodeKey) -> Option<(NodeKey, GpuSet)> {
        let summary = self.shape.fit.summary;
        let mut from = first.index();
        let usable = std::iter::from_fn(|| self.next_usable(&mut from, &summary));
        let mut candidates: Vec<_> = usable.take(CANDIDATES).collect();

        // Nodes in the same state score the same, so only the first of them is scored.
        let mut seen = HashSet::default();
        candidates.retain(|&node| {
            let free = self.nodes.free(node);
            let labels = &self.nodes.spec(node).labels;
            seen.insert((free.cpu_milli, free.memory_mib, &free.devices, labels))
        });
        let need = &self.shape.fit.need;
        let choices = candidates
            .into_iter()
            .map(|node| (node, self.gpu_mix.best_devices(self.nodes, node, need)));
        let (node, best) = choices.min_by_key(|(_, choice)| choice.score)?;
        Some((node, best.gpus))
    }

    /// The next usable node from position `from` on, which is moved past it.
    fn next_usable(&mut self, from: &mut usize, summary: &RoomSummary) -> Option<NodeKey> {
        loop {
            let node = self.nodes.index.next(*from, summary)?;
            *from = node.index() + 1;
            if self.is_usable(node) {
                return Some(node);
            }
        }
    }

    #[inline]
    fn is_usable(&self, node: NodeKey) -> bool {
        self.nodes.has_room(node, &self.shape.fit) && self.is_allowed(node)
    }

    /// Whether no exclusion, hold or reservation keeps the grant off the node, nor the node's end.
    #[inline]
    fn is_allowed(&self, node: NodeKey) -> bool {
        !self.nodes.is_among(node, self.exclude)
            && self.nodes.has_time_for(node, self.lifetime.start, self.lifetime.time_limit)
            && self.free_and_unreserved(node).is_none_or(|room| room.fits(&self.shape.fit.need))
            && self.holds.allows(node, &self.shape.fit.need, self.lifetime)
    }

    /// What the grant may have of the node's free room, if reservations make that less than all.
    #[inline]
    fn free_and_unreserved(&self, node: NodeKey) -> Option<Room> {
        let span = self.span_to_check.clone()?;
        let mut room = self.allotments.unreserved(self.nodes, node, span.start, span)?;
        for &(_, gpus) in
            self.taken_beside_reservations.iter().rev().take_while(|(on, _)| *on == node)
        {
            room.take(&self.shape.fit.need, gpus);
        }
        room.lower_to(self.nodes.free(node));
        Some(room)
    }

    /// The load cap: of a type of slot, a node fills no larger a part than the cluster needs to.
    #[inline]
    fn is_under_cap(&self, node: NodeKey) -> bool {
        let counters = &self.shape.fit.need.counters;
        !self.shape.is_slot() || counters.iter().all(|&(id, _)| self.is_under_cap_of(node, id))
    }

    #[inline]
    fn is_under_cap_of(&self, node: NodeKey, id: CounterId) -> bool {
        let cluster = self.nodes.counter(id);
        let capacity = i128::from(cluster.capacity);
        if cluster.runnable >= capacity {
            return true;
        }
        let limit = self.nodes.total(node).counter(id);
        let occupied = limit - self.nodes.free(node).counter(id);
        // This is `occupied / limit < runnable / capacity`, in exact arithmetic.
        i128::from(occupied) * capacity < i128::from(limit) * cluster.runnable
    }

    /// Takes one grant's room. The devices that reservations and holds leave come before `gpus`.
    #[inline]
    fn take(&mut self, node: NodeKey, gpus: Option<GpuSet>, locality: Locality) -> Placement {
        let need = &self.shape.fit.need;
        let unreserved = self.free_and_unreserved(node);
        let free = unreserved.as_ref().unwrap_or(self.nodes.free(node));
        let gpus = gpus.filter(|_| unreserved.is_none());
        let beside_hold = self.holds.use_spare(node, need, self.lifetime, free);
        let gpus = beside_hold.or(gpus).unwrap_or_else(|| free.pick_devices(need));
        if unreserved.is_some() {
            self.taken_beside_reservations.push((node, gpus));
        }
        self.nodes.take(node, need, gpus);
        Placement { node, gpus, locality }
    }
}

/// The first node that has room for the shape, whatever is held or excluded.
///
/// Room only shrinks during a pass, so each search starts where the shape's last one ended. Slots
/// keep their cursor between passes, and so go round the nodes.
pub(crate) fn first_with_room(
    nodes: &mut Nodes,
    shape: &mut ShapeEntry,
    pass: u64,
) -> Option<NodeKey> {
    if shape.cursor_pass != pass && !shape.is_slot() {
        shape.cursor = 0;
    }
    shape.cursor_pass = pass;
    let mut may_wrap = shape.is_slot() && shape.cursor > 0;
    loop {
        match nodes.index.next(shape.cursor, &shape.fit.summary) {
            Some(node) if nodes.has_room(node, &shape.fit) => {
                shape.cursor = node.index();
                return Some(node);
            }
            Some(node) => shape.cursor = node.index() + 1,
            None if may_wrap => {
                may_wrap = false;
                shape.cursor = 0;
            }
            None => return None,
        }
    }
}
