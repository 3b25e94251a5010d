//! The machines: what each offers, what it has free, and where it stands.

use std::collections::BTreeMap;

use foldhash::HashMap;
use rota_model::config::{Slots, SlotsConfig};
use rota_model::node::NodeSpec;
use rota_model::view::ResourcesView;
use rota_model::{Name, Resources, limits};

use crate::index::{Index, Outline, traits};
use crate::load::Load;
use crate::room::{CounterId, GpuSet, Need, Room, WHOLE_GPU, quantity};
use crate::shapes::{Shape, ShapeKey};

/// Dense, and the same for as long as the node keeps its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeKey(pub u32);

impl NodeKey {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A name that an ask may prefer or exclude. It need not be any node's or rack's yet.
pub(crate) type PlaceId = u32;
/// A set of labels that some shape requires.
pub(crate) type RequirementId = usize;

#[derive(Default)]
pub(crate) struct Nodes {
    /// What every grant touches, kept apart from `facts` so that it stays in the cache.
    states: Vec<State>,
    facts: Vec<Facts>,
    pub(crate) index: Index,
    place_ids: HashMap<Name, PlaceId>,
    pub(crate) places: Vec<Place>,
    pub(crate) racks: Vec<Rack>,
    counter_ids: HashMap<Name, CounterId>,
    pub(crate) counters: Vec<Counter>,
    requirements: Vec<BTreeMap<Name, Name>>,
    capacity: Load,
    /// A bound on the room of every node that has gained some since [`Self::take_gained`].
    gained: Outline,
    /// Changes whenever a node is added, resized or relabelled.
    pub(crate) revision: u64,
}

#[derive(Default)]
struct State {
    free: Room,
    traits: u64,
    rack: u32,
    open: bool,
    /// Preemption is making room here for somebody, so nobody else may have it.
    claimed: bool,
}

#[derive(Default)]
struct Facts {
    total: Room,
    spec: NodeSpec,
    slot_limits: Slots,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Place {
    pub(crate) node: Option<NodeKey>,
    /// The rack of this name, or else the node's.
    pub(crate) rack: Option<u32>,
    pub(crate) names_rack: bool,
}

#[derive(Default)]
pub(crate) struct Rack {
    pub(crate) members: Vec<NodeKey>,
    /// Where the last search ended.
    pub(crate) cursor: usize,
    /// A shape that fitted nowhere here, if nothing has been freed since.
    pub(crate) full_for: Option<ShapeKey>,
}

pub(crate) struct Counter {
    pub(crate) name: Name,
    /// On the open nodes.
    pub(crate) capacity: i64,
    /// Granted or waited for.
    pub(crate) runnable: i64,
}

impl Nodes {
    pub(crate) fn put(&mut self, spec: &NodeSpec, table: &SlotsConfig) -> NodeKey {
        let place = self.place_id(&spec.name) as usize;
        let known = self.places[place].node;
        let node = known.unwrap_or(NodeKey(self.states.len() as u32));
        if known.is_none() {
            self.states.push(State::default());
            self.facts.push(Facts::default());
            self.index.reserve(self.states.len());
        }
        let (rack, old_rack) = (self.rack_id(&spec.rack()), self.states[node.index()].rack);
        if known.is_none() || rack != old_rack {
            if known.is_some() {
                self.racks[old_rack as usize].members.retain(|&member| member != node);
            }
            self.racks[rack as usize].members.push(node);
            self.states[node.index()].rack = rack;
        }
        let place = &mut self.places[place];
        place.node = Some(node);
        if !place.names_rack {
            place.rack = Some(rack);
        }
        self.facts[node.index()].spec = spec.clone();
        self.resize(node, table);
        node
    }

    pub(crate) fn apply_slot_table(&mut self, table: &SlotsConfig) {
        self.keys().for_each(|node| self.resize(node, table));
    }

    pub(crate) fn set_slot_limits(&mut self, node: NodeKey, limits: Slots, table: &SlotsConfig) {
        self.facts[node.index()].slot_limits = limits;
        self.resize(node, table);
    }

    /// Works out afresh what a node offers, and keeps what is granted on it.
    fn resize(&mut self, node: NodeKey, table: &SlotsConfig) {
        let was_open = self.is_open(node);
        self.set_open(node, false);
        let total = self.offer(node, table);
        let matched = (0..self.requirements.len()).filter(|&id| self.meets(node, id));
        let own = if total.devices.is_empty() { traits::NO_GPUS } else { 0 };
        let traits = matched.fold(own, |bits, id| bits | traits::requirement(id));

        let (state, facts) = (&mut self.states[node.index()], &mut self.facts[node.index()]);
        state.traits = traits;
        state.free.merge(&facts.total, -1);
        state.free.merge(&total, 1);
        facts.total = total;
        self.revision += 1;
        self.set_open(node, was_open);
    }

    fn offer(&mut self, node: NodeKey, table: &SlotsConfig) -> Room {
        let Facts { spec, slot_limits, .. } = &self.facts[node.index()];
        let amount = spec.resources.amount;
        let cpus = amount.cpu_milli.div_ceil(1000);
        let mut slots = table.offered(cpus).unwrap_or_default();
        slots.extend(spec.resources.named.clone());
        for (kind, count) in &mut slots {
            let limit = slot_limits.get(kind).copied().or_else(|| table.limit(cpus, kind));
            *count = limit.map_or(*count, |limit| limit.min(*count));
        }
        let devices = (amount.gpu_milli / 1000).min(limits::NODE_GPUS) as usize;
        Room {
            cpu_milli: quantity(amount.cpu_milli),
            memory_mib: quantity(amount.memory_mib),
            counters: slots.iter().map(|(kind, &n)| (self.counter_id(kind), quantity(n))).collect(),
            devices: smallvec::smallvec![WHOLE_GPU as i32; devices],
        }
    }

    pub(crate) fn set_open(&mut self, node: NodeKey, open: bool) {
        if std::mem::replace(&mut self.states[node.index()].open, open) == open {
            return;
        }
        let total = &self.facts[node.index()].total;
        self.capacity =
            if open { self.capacity + total.load() } else { self.capacity - total.load() };
        for &(id, count) in &total.counters {
            self.counters[id as usize].capacity += if open { count } else { -count };
        }
        self.publish(node);
    }

    pub(crate) fn set_claimed(&mut self, node: NodeKey, claimed: bool) {
        self.states[node.index()].claimed = claimed;
        self.publish(node);
    }

    #[inline]
    pub(crate) fn take(&mut self, node: NodeKey, need: &Need, gpus: GpuSet) {
        let state = &mut self.states[node.index()];
        state.free.take(need, gpus);
        self.index.lower(node.index(), state.outline());
    }

    #[inline]
    pub(crate) fn give(&mut self, node: NodeKey, need: &Need, gpus: GpuSet) {
        self.states[node.index()].free.give(need, gpus);
        self.publish(node);
    }

    #[inline]
    fn publish(&mut self, node: NodeKey) {
        let state = &self.states[node.index()];
        let outline = state.outline();
        self.index.set(node.index(), outline);
        self.gained = self.gained.join(&outline);
        self.racks[state.rack as usize].full_for = None;
    }

    pub(crate) fn take_gained(&mut self) -> Outline {
        std::mem::take(&mut self.gained)
    }

    /// Whether the node takes work now, and has room for the shape.
    #[inline]
    pub(crate) fn has_room(&self, node: NodeKey, shape: &Shape) -> bool {
        self.index.get(node.index()).covers(&shape.outline)
            && self.free(node).fits(&shape.need)
            && self.suits(node, shape)
    }

    /// Whether the node has the labels that the shape requires.
    #[inline]
    pub(crate) fn suits(&self, node: NodeKey, shape: &Shape) -> bool {
        shape.requirement.is_none_or(|id| self.meets(node, id))
    }

    pub(crate) fn meets(&self, node: NodeKey, requirement: RequirementId) -> bool {
        has_labels(self.spec(node), &self.requirements[requirement])
    }

    /// Whether the node is one of `places`, or in a rack that is.
    pub(crate) fn is_among(&self, node: NodeKey, places: &[PlaceId]) -> bool {
        places.iter().map(|&place| self.places[place as usize]).any(|place| {
            place.node == Some(node)
                || place.names_rack && place.rack == Some(self.states[node.index()].rack)
        })
    }

    #[inline]
    pub(crate) fn free(&self, node: NodeKey) -> &Room {
        &self.states[node.index()].free
    }

    #[inline]
    pub(crate) fn total(&self, node: NodeKey) -> &Room {
        &self.facts[node.index()].total
    }

    pub(crate) fn spec(&self, node: NodeKey) -> &NodeSpec {
        &self.facts[node.index()].spec
    }

    pub(crate) fn is_open(&self, node: NodeKey) -> bool {
        self.states[node.index()].open
    }

    /// Open, and not being cleared for somebody.
    pub(crate) fn is_available(&self, node: NodeKey) -> bool {
        self.is_open(node) && !self.states[node.index()].claimed
    }

    pub(crate) fn keys(
        &self,
    ) -> impl ExactSizeIterator<Item = NodeKey> + DoubleEndedIterator + use<> {
        (0..self.states.len() as u32).map(NodeKey)
    }

    pub(crate) fn capacity(&self) -> Load {
        self.capacity
    }

    pub(crate) fn usage(&self, node: NodeKey) -> (ResourcesView, ResourcesView) {
        let mut used = self.total(node).clone();
        used.merge(self.free(node), -1);
        (self.resources(self.total(node)).into(), self.resources(&used).into())
    }

    pub(crate) fn resources(&self, room: &Room) -> Resources {
        let named = room.counters.iter().filter(|counter| counter.1 > 0);
        let named = named.map(|&(id, n)| (self.counters[id as usize].name.clone(), n as u64));
        Resources { amount: room.amount(), named: named.collect() }
    }

    pub(crate) fn place_id(&mut self, name: &Name) -> PlaceId {
        if let Some(&id) = self.place_ids.get(name) {
            return id;
        }
        let id = self.places.len() as PlaceId;
        self.places.push(Place::default());
        self.place_ids.insert(name.clone(), id);
        id
    }

    fn rack_id(&mut self, name: &Name) -> u32 {
        let place = self.place_id(name) as usize;
        if let Place { rack: Some(rack), names_rack: true, .. } = self.places[place] {
            return rack;
        }
        let rack = self.racks.len() as u32;
        self.racks.push(Rack::default());
        self.places[place] = Place { rack: Some(rack), names_rack: true, ..self.places[place] };
        rack
    }

    pub(crate) fn counter_id(&mut self, name: &Name) -> CounterId {
        *self.counter_ids.entry(name.clone()).or_insert_with(|| {
            self.counters.push(Counter { name: name.clone(), capacity: 0, runnable: 0 });
            self.counters.len() as CounterId - 1
        })
    }

    pub(crate) fn known_counter(&self, name: &Name) -> Option<CounterId> {
        self.counter_ids.get(name).copied()
    }

    pub(crate) fn requirement_id(&mut self, labels: &BTreeMap<Name, Name>) -> RequirementId {
        if let Some(id) = self.requirements.iter().position(|known| known == labels) {
            return id;
        }
        let id = self.requirements.len();
        self.requirements.push(labels.clone());
        for node in self.keys() {
            if self.meets(node, id) {
                self.states[node.index()].traits |= traits::requirement(id);
                self.publish(node);
            }
        }
        id
    }
}

impl State {
    #[inline]
    fn outline(&self) -> Outline {
        if !self.open || self.claimed {
            return Outline::default();
        }
        Outline::of_room(&self.free, self.traits | traits::OPEN)
    }
}

pub(crate) fn has_labels(node: &NodeSpec, required: &BTreeMap<Name, Name>) -> bool {
    required.iter().all(|(key, allowed)| {
        let value = if key == rota_model::node::NAME_LABEL {
            Some(&node.name)
        } else {
            node.labels.get(key)
        };
        value.is_some_and(|value| allowed.split('|').any(|it| it == value))
    })
}
