//! Where a grant goes: a preferred node, then its rack, then the best of the rest.

use foldhash::HashSet;
use rota_model::Moment;
use rota_model::ask::{Gang, Locality};
use smallvec::SmallVec;

use crate::holds::Holds;
use crate::index::{Outline, traits};
use crate::nodes::{NodeKey, Nodes, PlaceId};
use crate::packing::Mix;
use crate::room::GpuSet;
use crate::shapes::{Shape, ShapeKey};

/// How many nodes with room are compared for one grant.
const CANDIDATES: usize = 2048;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Spot {
    pub(crate) node: NodeKey,
    pub(crate) gpus: GpuSet,
    pub(crate) locality: Locality,
}

pub(crate) struct Search<'a> {
    pub(crate) nodes: &'a mut Nodes,
    pub(crate) holds: &'a mut Holds,
    pub(crate) mix: &'a Mix,
    pub(crate) shape: &'a mut Shape,
    pub(crate) shape_key: ShapeKey,
    pub(crate) prefer: &'a [PlaceId],
    pub(crate) exclude: &'a [PlaceId],
    /// The exclusions are one ask's, so the demand's other asks may fare better.
    pub(crate) own_exclusions: bool,
    /// When the grant's time limit would run out.
    pub(crate) ends: Moment,
    pub(crate) pass: u64,
}

impl Search<'_> {
    /// Whether a failure may be due to this ask's own places.
    pub(crate) fn is_particular(&self, reach: Locality) -> bool {
        self.own_exclusions || reach != Locality::Anywhere && !self.prefer.is_empty()
    }

    #[inline]
    pub(crate) fn take_one(&mut self, reach: Locality) -> Option<Spot> {
        let reach = if self.prefer.is_empty() { Locality::Anywhere } else { reach };
        let (node, locality) = match self.on_preferred_node() {
            Some(node) => (node, Locality::Node),
            None => match self.in_preferred_rack(reach) {
                Some(node) => (node, Locality::Rack),
                None if reach == Locality::Anywhere => return self.take_anywhere(),
                None => return None,
            },
        };
        Some(self.take(node, None, locality))
    }

    /// All the members or none, on as few nodes as come first.
    pub(crate) fn take_gang(&mut self, gang: Gang) -> Option<SmallVec<[Spot; 1]>> {
        let (mut left, mut shares) = (u64::from(gang.size), Vec::new());
        let mut preferred: Vec<_> = match self.prefer {
            [] => Vec::new(),
            places => {
                self.nodes.keys().rev().filter(|&it| self.nodes.is_among(it, places)).collect()
            }
        };
        let (outline, mut from) = (self.shape.outline, 0);
        while left > 0 {
            let node = match preferred.pop() {
                Some(node) => node,
                None => {
                    let node = self.next_usable(&mut from, &outline)?;
                    if self.nodes.is_among(node, self.prefer) {
                        continue;
                    }
                    node
                }
            };
            let members = members_on(self.copies_on(node), left, gang);
            left -= members;
            shares.extend((0..members).map(|_| node));
        }
        Some(shares.into_iter().map(|node| self.take(node, None, Locality::Anywhere)).collect())
    }

    fn copies_on(&self, node: NodeKey) -> u64 {
        if !self.is_usable(node) {
            return 0;
        }
        let need = &self.shape.need;
        self.nodes.free(node).copies(need).min(self.holds.copies_allowed(node, need, self.ends))
    }

    #[inline]
    fn on_preferred_node(&self) -> Option<NodeKey> {
        let mut nodes = self.prefer.iter().filter_map(|&it| self.nodes.places[it as usize].node);
        nodes.find(|&node| self.is_usable(node) && self.is_under_cap(node))
    }

    /// A rack that was asked for by name is as good as a preferred node, and needs no wait.
    fn in_preferred_rack(&mut self, reach: Locality) -> Option<NodeKey> {
        self.prefer.iter().find_map(|&place| {
            let place = self.nodes.places[place as usize];
            self.in_rack(place.rack.filter(|_| place.names_rack || reach >= Locality::Rack)?)
        })
    }

    fn in_rack(&mut self, rack: u32) -> Option<NodeKey> {
        let state = &self.nodes.racks[rack as usize];
        if state.full_for == Some(self.shape_key) {
            return None;
        }
        let (count, mut any_room) = (state.members.len(), false);
        let found =
            (state.cursor.min(count)..count).chain(0..state.cursor.min(count)).find(|&at| {
                let node = state.members[at];
                let has_room = self.nodes.has_room(node, self.shape);
                any_room |= has_room;
                has_room && self.is_allowed(node) && self.is_under_cap(node)
            });
        let state = &mut self.nodes.racks[rack as usize];
        state.full_for = (!any_room).then_some(self.shape_key);
        state.cursor = found?;
        Some(state.members[state.cursor])
    }

    fn take_anywhere(&mut self) -> Option<Spot> {
        let first = first_with_room(self.nodes, self.shape, self.pass)?;
        let (node, gpus) = if self.shape.is_slot() {
            (self.spread(first)?, None)
        } else if let Some(node) = self.first_without_gpus(first) {
            (node, None)
        } else {
            self.least_stranding(first).map(|(node, gpus)| (node, Some(gpus)))?
        };
        Some(self.take(node, gpus, Locality::Anywhere))
    }

    /// The next node in turn that is under its load cap, or failing that any with room.
    fn spread(&mut self, first: NodeKey) -> Option<NodeKey> {
        let (outline, mut fallback) = (self.shape.outline, None);
        let mut looked_at = 0;
        for (mut from, end) in [(first.index(), usize::MAX), (0, first.index())] {
            while looked_at < CANDIDATES
                && let Some(node) =
                    self.next_usable(&mut from, &outline).filter(|it| it.index() < end)
            {
                if self.is_under_cap(node) {
                    self.shape.cursor = node.index() + 1;
                    return Some(node);
                }
                fallback = fallback.or(Some(node));
                looked_at += 1;
            }
        }
        self.shape.cursor = fallback?.index() + 1;
        fallback
    }

    /// Filling nodes from the front leaves whole ones free for wide jobs.
    fn first_without_gpus(&mut self, first: NodeKey) -> Option<NodeKey> {
        if self.shape.need.gpu_milli > 0 {
            return None;
        }
        self.next_usable(&mut first.index(), &self.shape.outline.with(traits::NO_GPUS))
    }

    fn least_stranding(&mut self, first: NodeKey) -> Option<(NodeKey, GpuSet)> {
        let (outline, mut from) = (self.shape.outline, first.index());
        let candidates: Vec<_> =
            std::iter::from_fn(|| self.next_usable(&mut from, &outline)).take(CANDIDATES).collect();
        // Nodes in the same state score the same.
        let mut seen = HashSet::default();
        let distinct = candidates.into_iter().filter(|&node| {
            let free = self.nodes.free(node);
            seen.insert((
                free.cpu_milli,
                free.memory_mib,
                &free.devices,
                &self.nodes.spec(node).labels,
            ))
        });
        let scored =
            distinct.map(|node| (self.mix.best_devices(self.nodes, node, self.shape), node));
        scored.min_by_key(|((score, _), _)| *score).map(|((_, gpus), node)| (node, gpus))
    }

    fn next_usable(&mut self, from: &mut usize, outline: &Outline) -> Option<NodeKey> {
        loop {
            let node = NodeKey(self.nodes.index.next(*from, outline)? as u32);
            *from = node.index() + 1;
            if self.is_usable(node) {
                return Some(node);
            }
        }
    }

    #[inline]
    fn is_usable(&self, node: NodeKey) -> bool {
        self.nodes.has_room(node, self.shape) && self.is_allowed(node)
    }

    #[inline]
    fn is_allowed(&self, node: NodeKey) -> bool {
        !self.nodes.is_among(node, self.exclude)
            && self.holds.copies_allowed(node, &self.shape.need, self.ends) > 0
    }

    /// The load cap: of a type of slot, a node fills no larger a part than the cluster needs to.
    #[inline]
    fn is_under_cap(&self, node: NodeKey) -> bool {
        !self.shape.is_slot()
            || self.shape.need.counters.iter().all(|&(id, _)| {
                let cluster = &self.nodes.counters[id as usize];
                cluster.runnable >= cluster.capacity || {
                    let limit = self.nodes.total(node).counter(id);
                    let occupied = limit - self.nodes.free(node).counter(id);
                    i128::from(occupied) * i128::from(cluster.capacity)
                        < i128::from(limit) * i128::from(cluster.runnable)
                }
            })
    }

    #[inline]
    fn take(&mut self, node: NodeKey, gpus: Option<GpuSet>, locality: Locality) -> Spot {
        let need = &self.shape.need;
        let gpus = (self.holds.use_spare(node, need, self.ends, self.nodes.free(node)))
            .or(gpus)
            .unwrap_or_else(|| self.nodes.free(node).pick_devices(need));
        self.nodes.take(node, need, gpus);
        Spot { node, gpus, locality }
    }
}

/// How many of a gang's `left` members go on a node that has room for `copies`.
pub(crate) fn members_on(copies: u64, left: u64, gang: Gang) -> u64 {
    match gang.per_node.map(|each| left.min(each.into())) {
        Some(exactly) if copies < exactly => 0,
        Some(exactly) => exactly,
        None => copies.min(left),
    }
}

/// Room only shrinks during a pass, so each search starts where the shape's last one ended.
/// Slots keep their cursor between passes, and so go round the nodes in turn.
pub(crate) fn first_with_room(nodes: &mut Nodes, shape: &mut Shape, pass: u64) -> Option<NodeKey> {
    if std::mem::replace(&mut shape.cursor_pass, pass) != pass && !shape.is_slot() {
        shape.cursor = 0;
    }
    let mut wraps = shape.is_slot() && shape.cursor > 0;
    loop {
        match nodes.index.next(shape.cursor, &shape.outline).map(|at| NodeKey(at as u32)) {
            Some(node) if nodes.has_room(node, shape) => {
                shape.cursor = node.index();
                return Some(node);
            }
            Some(node) => shape.cursor = node.index() + 1,
            None if std::mem::take(&mut wraps) => shape.cursor = 0,
            None => return None,
        }
    }
}
