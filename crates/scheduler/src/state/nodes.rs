//! The machines: what each offers, what it has free, and where it stands.

use std::time::Duration;

use rota_model::config::{Slots, SlotsConfig};
use rota_model::node::NodeSpec;
use rota_model::units::MILLI_PER_UNIT;
use rota_model::view::ResourcesView;
use rota_model::{Moment, Name, Resources, limits};

use crate::keys::{CounterId, NodeKey, PlaceId, RackId, RequirementId};
use crate::labels::{Labels, has_labels};
use crate::load::Load;
use crate::room::{GpuSet, Need, Room, WHOLE_GPU, quantity};
use crate::state::index::{Index, RoomSummary, flags};
use crate::state::names::Numbering;
use crate::state::places::Places;

/// Every node that the scheduler has been told of, with the indexes that find room on them.
#[derive(Default)]
pub(crate) struct Nodes {
    /// What every grant touches, kept apart from `facts` so that it stays in the cache.
    states: Vec<NodeState>,
    facts: Vec<NodeFacts>,
    /// The keys of nodes that were removed, which new nodes are given.
    vacant: Vec<NodeKey>,
    pub(crate) index: Index,
    pub(crate) places: Places,
    counter_ids: Numbering<Name>,
    /// By their numbers, like `requirements`.
    counters: Vec<Counter>,
    requirement_ids: Numbering<Labels>,
    /// By their numbers. One whose number is not in use is left from an earlier use.
    pub(crate) requirements: Vec<Labels>,
    /// The total of the open nodes.
    capacity: Load,
    /// A bound on the room of every node that has gained some since [`Self::take_gained`].
    gained: RoomSummary,
    /// Counts the changes to which nodes are in service, and to what they offer.
    revision: u64,
}

/// The part of a node that changes with its grants.
#[derive(Default)]
struct NodeState {
    free: Room,
    /// The flags of its summary that do not depend on what is free.
    flags: u64,
    rack: RackId,
    is_open: bool,
    /// Preemption is making room here for somebody, so nobody else may have it.
    is_claimed: bool,
    is_vacant: bool,
    lifespan: Lifespan,
    grants_made: u32,
}

/// How long a node stays in the cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lifespan {
    /// When its tasks will be told to stop.
    pub ends: Moment,
    /// It leaves when it is idle, so no reservation may count on it.
    pub may_end_early: bool,
}

impl Default for Lifespan {
    fn default() -> Self {
        Self { ends: Moment::NEVER, may_end_early: false }
    }
}

/// The part of a node that changes only when its agent or an admin says so.
#[derive(Default)]
struct NodeFacts {
    total: Room,
    spec: NodeSpec,
    slot_limits: Slots,
    /// Reservations may count on it.
    is_in_service: bool,
}

/// The cluster's sums of one named resource.
pub(crate) struct Counter {
    pub(crate) name: Name,
    /// How many the open nodes offer.
    pub(crate) capacity: i64,
    /// How many are granted or waited for.
    pub(crate) runnable: i128,
    /// Some node has offered it, so it is never forgotten.
    was_offered: bool,
}

/// What a grant asks of its node, in the forms in which nodes are tested against it.
pub(crate) struct Fit {
    pub(crate) need: Need,
    pub(crate) summary: RoomSummary,
    pub(crate) requirement: Option<RequirementId>,
}

impl Nodes {
    /// Adds a node, closed, or changes the one of that name.
    pub(crate) fn put(&mut self, spec: &NodeSpec, table: &SlotsConfig) -> NodeKey {
        let place = self.places.id(&spec.name);
        let known = self.places.get(place).node;
        let old_rack = known.map(|node| (self.states[node.index()].rack, self.spec(node).rack()));
        let node = known.unwrap_or_else(|| self.add_empty());
        self.states[node.index()].rack = self.places.put_node(node, place, &spec.rack(), old_rack);
        self.facts[node.index()].spec = spec.clone();
        self.resize(node, table);
        node
    }

    /// Closes a node, and leaves it nothing to offer.
    pub(crate) fn empty(&mut self, node: NodeKey) {
        self.set_in_service(node, false);
        self.set_open(node, false);
        self.facts[node.index()].spec.resources = Resources::default();
        self.resize(node, &SlotsConfig::default());
    }

    /// Removes a node that is [empty](Self::empty).
    pub(crate) fn remove(&mut self, node: NodeKey) {
        let facts = std::mem::take(&mut self.facts[node.index()]);
        let vacancy = NodeState { is_vacant: true, ..NodeState::default() };
        let state = std::mem::replace(&mut self.states[node.index()], vacancy);
        assert!(state.free.is_nothing(), "{} is removed while it has grants", facts.spec.name);
        self.places.remove_node(node, &facts.spec.name, state.rack, &facts.spec.rack());
        self.vacant.push(node);
        self.revision += 1;
    }

    fn add_empty(&mut self) -> NodeKey {
        if let Some(node) = self.vacant.pop() {
            self.states[node.index()].is_vacant = false;
            return node;
        }
        let node = NodeKey(self.states.len() as u32);
        self.states.push(NodeState::default());
        self.facts.push(NodeFacts::default());
        self.index.reserve(self.states.len());
        node
    }

    pub(crate) fn apply_slot_table(&mut self, table: &SlotsConfig) {
        for node in self.keys().collect::<Vec<_>>() {
            self.resize(node, table);
        }
    }

    pub(crate) fn set_slot_limits(&mut self, node: NodeKey, limits: Slots, table: &SlotsConfig) {
        self.facts[node.index()].slot_limits = limits;
        self.resize(node, table);
    }

    /// Works out afresh what a node offers, and keeps what is granted on it.
    fn resize(&mut self, node: NodeKey, table: &SlotsConfig) {
        let was_open = self.is_open(node);
        self.set_open(node, false);
        let NodeFacts { spec, slot_limits, .. } = &self.facts[node.index()];
        let total = self.room_offered(&spec.clone(), &slot_limits.clone(), table);
        let flags = self.lasting_flags(node, &total);
        for &(id, _) in &total.counters {
            self.counters[id as usize].was_offered = true;
        }

        let state = &mut self.states[node.index()];
        let facts = &mut self.facts[node.index()];
        state.flags = flags;
        state.free.subtract(&facts.total);
        state.free.add(&total);
        state.free.gpu_models.clone_from(&total.gpu_models);
        facts.total = total;
        self.revision += 1;
        self.set_open(node, was_open);
    }

    fn lasting_flags(&self, node: NodeKey, total: &Room) -> u64 {
        let own = if total.devices.is_empty() { flags::NO_GPUS } else { 0 };
        let met = self.requirement_ids.numbers().filter(|&id| self.meets(node, id));
        met.fold(own, |bits, id| bits | flags::requirement(id))
    }

    /// All that a node offers: what its agent says, with the slots of the table, within the limits.
    pub(crate) fn room_offered(
        &mut self,
        spec: &NodeSpec,
        slot_limits: &Slots,
        table: &SlotsConfig,
    ) -> Room {
        let amount = spec.resources.amount;
        let cpus = amount.cpu_milli.div_ceil(MILLI_PER_UNIT);
        let mut slots = table.offered(cpus).unwrap_or_default();
        slots.extend(spec.resources.named.clone());
        for (kind, count) in &mut slots {
            if let Some(limit) = slot_limits.get(kind).copied().or_else(|| table.limit(cpus, kind))
            {
                *count = limit.min(*count);
            }
        }
        let devices = (amount.gpu_milli / WHOLE_GPU as u64).min(limits::NODE_GPUS) as usize;
        let counters = slots.iter().map(|(kind, &count)| (self.counter_id(kind), quantity(count)));
        let room = Room {
            cpu_milli: quantity(amount.cpu_milli),
            memory_mib: quantity(amount.memory_mib),
            counters: counters.collect(),
            devices: smallvec::smallvec![WHOLE_GPU as i32; devices],
            gpu_models: None,
        };
        room.on_node(spec)
    }

    pub(crate) fn set_open(&mut self, node: NodeKey, open: bool) {
        if self.is_open(node) == open {
            return;
        }
        self.states[node.index()].is_open = open;
        let total = &self.facts[node.index()].total;
        if open {
            self.capacity += total.load();
        } else {
            self.capacity -= total.load();
        }
        for &(id, count) in &total.counters {
            self.counters[id as usize].capacity += if open { count } else { -count };
        }
        self.reindex(node);
    }

    pub(crate) fn set_in_service(&mut self, node: NodeKey, is_in_service: bool) {
        if self.is_in_service(node) != is_in_service {
            self.facts[node.index()].is_in_service = is_in_service;
            self.revision += 1;
        }
    }

    pub(crate) fn is_in_service(&self, node: NodeKey) -> bool {
        self.facts[node.index()].is_in_service
    }

    pub(crate) fn set_lifespan(&mut self, node: NodeKey, lifespan: Lifespan) {
        self.states[node.index()].lifespan = lifespan;
        self.revision += 1;
    }

    pub(crate) fn lifespan(&self, node: NodeKey) -> Lifespan {
        self.states[node.index()].lifespan
    }

    /// Whether a grant made at `start` would be gone by the node's end. One with no time limit
    /// may run until then.
    #[inline]
    pub(crate) fn has_time_for(
        &self,
        node: NodeKey,
        start: Moment,
        stay: Option<Duration>,
    ) -> bool {
        let ends = self.states[node.index()].lifespan.ends;
        ends == Moment::NEVER || start + stay.unwrap_or_default() <= ends
    }

    pub(crate) fn grants_made(&self, node: NodeKey) -> u32 {
        self.states[node.index()].grants_made
    }

    pub(crate) fn revision(&self) -> u64 {
        self.revision
    }

    pub(crate) fn find(&self, name: &Name) -> Option<NodeKey> {
        self.places.get(self.places.known_id(name)?).node
    }

    /// Takes room from a node that no grant has, whether or not it is free.
    pub(crate) fn take_room(&mut self, node: NodeKey, room: &Room) {
        let state = &mut self.states[node.index()];
        state.free.subtract(room);
        self.index.lower(node, state.summary());
    }

    /// Undoes [`Self::take_room`].
    pub(crate) fn give_room(&mut self, node: NodeKey, room: &Room) {
        self.states[node.index()].free.add(room);
        self.reindex(node);
    }

    pub(crate) fn set_claimed(&mut self, node: NodeKey, claimed: bool) {
        self.states[node.index()].is_claimed = claimed;
        self.reindex(node);
    }

    /// Takes one grant's room from a node.
    #[inline]
    pub(crate) fn take(&mut self, node: NodeKey, need: &Need, gpus: GpuSet) {
        let state = &mut self.states[node.index()];
        state.free.take(need, gpus);
        state.grants_made = state.grants_made.wrapping_add(1);
        self.index.lower(node, state.summary());
    }

    /// Gives one grant's room back to a node.
    #[inline]
    pub(crate) fn give(&mut self, node: NodeKey, need: &Need, gpus: GpuSet) {
        self.states[node.index()].free.give(need, gpus);
        self.reindex(node);
    }

    /// Brings the indexes up to date with a node that may have gained room.
    #[inline]
    fn reindex(&mut self, node: NodeKey) {
        let state = &self.states[node.index()];
        let summary = state.summary();
        self.index.set(node, summary);
        self.gained = self.gained.join(&summary);
        self.places.rack_mut(state.rack).full_for = None;
    }

    /// A bound on the room of every node that has gained some since the last call.
    pub(crate) fn take_gained(&mut self) -> RoomSummary {
        std::mem::take(&mut self.gained)
    }

    /// The same bound, without starting afresh.
    pub(crate) fn gained(&self) -> &RoomSummary {
        &self.gained
    }

    /// Whether the node takes work now, has the labels, and has the room.
    #[inline]
    pub(crate) fn has_room(&self, node: NodeKey, fit: &Fit) -> bool {
        self.index.get(node).covers(&fit.summary)
            && self.free(node).fits(&fit.need)
            && self.has_labels_for(node, fit)
    }

    #[inline]
    pub(crate) fn has_labels_for(&self, node: NodeKey, fit: &Fit) -> bool {
        fit.requirement.is_none_or(|id| self.meets(node, id))
    }

    #[inline(never)]
    pub(crate) fn meets(&self, node: NodeKey, requirement: RequirementId) -> bool {
        has_labels(self.spec(node), &self.requirements[requirement])
    }

    /// Whether the node is one of `places`, or in a rack that is.
    pub(crate) fn is_among(&self, node: NodeKey, places: &[PlaceId]) -> bool {
        places.iter().any(|&id| {
            let place = self.places.get(id);
            let is_its_rack = || place.rack == Some(self.states[node.index()].rack);
            place.node == Some(node) || (place.names_rack && is_its_rack())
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
        self.states[node.index()].is_open
    }

    /// Whether preemption is clearing the node for somebody.
    pub(crate) fn is_claimed(&self, node: NodeKey) -> bool {
        self.states[node.index()].is_claimed
    }

    /// Whether the node takes work from anyone now.
    pub(crate) fn is_available(&self, node: NodeKey) -> bool {
        self.is_open(node) && !self.is_claimed(node)
    }

    pub(crate) fn count(&self) -> usize {
        self.states.len() - self.vacant.len()
    }

    pub(crate) fn keys(&self) -> impl DoubleEndedIterator<Item = NodeKey> {
        self.all_keys().filter(|node| !self.states[node.index()].is_vacant)
    }

    /// With the vacant keys, for a list that is indexed by key. A vacant node is closed and empty.
    pub(crate) fn all_keys(&self) -> impl DoubleEndedIterator<Item = NodeKey> + use<> {
        (0..self.states.len() as u32).map(NodeKey)
    }

    /// The total of the open nodes.
    pub(crate) fn capacity(&self) -> Load {
        self.capacity
    }

    /// What the node offers, and how much of that is granted.
    pub(crate) fn usage(&self, node: NodeKey) -> (ResourcesView, ResourcesView) {
        let mut used = self.total(node).clone();
        used.subtract(self.free(node));
        (self.resources(self.total(node)).into(), self.resources(&used).into())
    }

    /// Room, with its named resources under their names.
    pub(crate) fn resources(&self, room: &Room) -> Resources {
        let present = room.counters.iter().filter(|&&(_, count)| count > 0);
        let named = present.map(|&(id, count)| (self.counter(id).name.clone(), count as u64));
        Resources { amount: room.amount(), named: named.collect() }
    }

    #[inline]
    pub(crate) fn counter(&self, id: CounterId) -> &Counter {
        &self.counters[id as usize]
    }

    pub(crate) fn counters(&self) -> &[Counter] {
        &self.counters
    }

    pub(crate) fn known_counter(&self, name: &Name) -> Option<CounterId> {
        self.counter_ids.get(name).map(|id| id as CounterId)
    }

    /// Counts more grants of `need` as granted or waited for, or fewer if `grants` is negative.
    #[inline]
    pub(crate) fn count_runnable(&mut self, need: &Need, grants: i128) {
        for &(id, each) in &need.counters {
            self.counters[id as usize].runnable += i128::from(each) * grants;
        }
    }

    /// Puts what a grant asks for in the forms in which nodes are tested against it.
    pub(crate) fn fit_for(&mut self, resources: &Resources, labels: &Labels) -> Fit {
        let need = Need::new(resources, labels, |name| self.counter_id(name));
        let requirement = (!labels.is_empty()).then(|| self.requirement_id(labels));
        let summary = RoomSummary::of_need(&need, requirement.map_or(0, flags::requirement));
        Fit { need, summary, requirement }
    }

    /// The number of a named resource, which is given one if it is new.
    pub(crate) fn counter_id(&mut self, name: &Name) -> CounterId {
        if let Some(id) = self.known_counter(name) {
            return id;
        }
        let id = self.counter_ids.add(name);
        let counter = Counter { name: name.clone(), capacity: 0, runnable: 0, was_offered: false };
        match self.counters.get_mut(id) {
            Some(unused) => *unused = counter,
            None => self.counters.push(counter),
        }
        id as CounterId
    }

    pub(crate) fn counters_are_due_for_sweep(&self) -> bool {
        self.counter_ids.is_due_for_sweep()
    }

    /// Forgets the named resources that no node has offered, and that are not among those `in_use`.
    pub(crate) fn sweep_counters(&mut self, in_use: impl Iterator<Item = CounterId>) {
        let offered = (0..self.counters.len()).filter(|&id| self.counters[id].was_offered);
        self.counter_ids.sweep(offered.chain(in_use.map(|id| id as usize)));
    }

    /// The number of a set of labels. A new one is matched against every node.
    fn requirement_id(&mut self, labels: &Labels) -> RequirementId {
        if let Some(id) = self.requirement_ids.get(labels) {
            return id;
        }
        let id = self.requirement_ids.add(labels);
        self.requirements.resize(self.requirements.len().max(id + 1), Labels::new());
        self.requirements[id] = labels.clone();
        for node in self.all_keys() {
            if self.meets(node, id) {
                self.states[node.index()].flags |= flags::requirement(id);
                self.reindex(node);
            }
        }
        id
    }

    pub(crate) fn requirements_are_due_for_sweep(&self) -> bool {
        self.requirement_ids.is_due_for_sweep()
    }

    /// Forgets the sets of labels that are not among those `in_use`, and the flags that they set.
    pub(crate) fn sweep_requirements(&mut self, in_use: impl Iterator<Item = RequirementId>) {
        self.requirement_ids.sweep(in_use);
        for node in self.all_keys() {
            self.states[node.index()].flags = self.lasting_flags(node, self.total(node));
            self.reindex(node);
        }
    }

    /// Panics unless the indexes and the sums agree with the nodes.
    pub(crate) fn check_invariants(&self) {
        self.index.check_invariants();
        let mut capacity = Load::ZERO;
        let mut counter_capacities = vec![0; self.counters.len()];
        for node in self.keys() {
            let state = &self.states[node.index()];
            let total = self.total(node);
            assert_eq!(*self.index.get(node), state.summary(), "the index is wrong for {node:?}");
            let flags = self.lasting_flags(node, total);
            assert_eq!(state.flags & flags, flags, "{node:?} lacks a flag");
            assert!(self.places.rack(state.rack).nodes.contains(&node), "{node:?} is in no rack");
            if state.is_open {
                capacity += total.load();
                for &(id, count) in &total.counters {
                    counter_capacities[id as usize] += count;
                }
            }
        }
        assert_eq!(self.capacity, capacity, "the capacity is not the sum of the open nodes");
        for (counter, capacity) in self.counters.iter().zip(counter_capacities) {
            assert_eq!(counter.capacity, capacity, "the capacity of {} is wrong", counter.name);
        }
    }
}

impl NodeState {
    /// What the index knows of the node. One that takes no work has nothing.
    #[inline]
    fn summary(&self) -> RoomSummary {
        if !self.is_open || self.is_claimed {
            return RoomSummary::default();
        }
        RoomSummary::of_room(&self.free, self.flags | flags::OPEN)
    }
}
