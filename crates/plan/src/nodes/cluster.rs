//! The nodes as the planner knows them, and what is promised on each.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use rota_model::config::Config;
use rota_model::layout::Layout;
use rota_model::node::NodeSpec;
use rota_model::{Amount, Name, ReservationId};
use rota_scheduler::calendar::{
    CalendarId, Calendars, CounterId, Held, MARGIN, NodeOffer, Room, Steps, Subject,
};

/// One GPU device, in the thousandths in which GPUs are counted.
pub(super) const WHOLE_GPU: u64 = 1000;

/// What running work holds on each calendar.
pub(crate) type HeldSums = BTreeMap<CalendarId, Steps>;

/// The nodes in service as of the last survey, and the calendars of every layout.
pub(crate) struct Cluster {
    pub(crate) config: Arc<Config>,
    /// The least scarce first: those with no GPUs and no named resources, and then by size.
    pub(crate) nodes: Vec<Node>,
    positions: HashMap<Name, usize>,
    /// The names of the nodes that are lost, drained or banned.
    out_of_service: HashSet<Name>,
    /// Each size of node and how many there are.
    pub(crate) sizes: Vec<(Amount, u64)>,
    pub(crate) calendars: Calendars,
    pub(crate) counters: Counters,
    /// The revision of the last survey that listed the nodes.
    pub(crate) revision: Option<u64>,
}

/// One node in service.
pub(crate) struct Node {
    pub(crate) spec: NodeSpec,
    pub(crate) total: Room,
    pub(crate) calendar: CalendarId,
    /// When it leaves the cluster. Nothing can be promised on it after that.
    pub(crate) ends: i64,
}

/// Numbers for the named resources of nodes and layouts.
#[derive(Default)]
pub(crate) struct Counters(HashMap<Name, CounterId>);

impl Counters {
    fn id(&mut self, name: &Name) -> CounterId {
        let next = self.0.len() as CounterId;
        *self.0.entry(name.clone()).or_insert(next)
    }

    /// The number of a named resource. An unknown name gets a number that no node has.
    pub(crate) fn find(&self, name: &Name) -> CounterId {
        self.0.get(name).copied().unwrap_or(CounterId::MAX)
    }
}

impl Cluster {
    pub(crate) fn new(config: Arc<Config>) -> Self {
        Self {
            config,
            nodes: Vec::new(),
            positions: HashMap::new(),
            out_of_service: HashSet::new(),
            sizes: Vec::new(),
            calendars: Calendars::default(),
            counters: Counters::default(),
            revision: None,
        }
    }

    /// Replaces the nodes. Returns whether any that was in service has left or changed.
    pub(crate) fn set_nodes(&mut self, revision: u64, offers: Vec<NodeOffer>) -> bool {
        let (mut in_service, others): (Vec<_>, Vec<_>) =
            offers.into_iter().partition(|offer| offer.is_in_service);
        in_service.sort_by_key(|offer| {
            let amount = offer.total.amount;
            (amount.gpu_milli, offer.total.named.len(), amount.cpu_milli, amount.memory_mib)
        });
        let mut sizes: BTreeMap<[u64; 3], u64> = BTreeMap::new();
        for offer in &in_service {
            *sizes.entry(offer.total.amount.to_array()).or_default() += 1;
        }
        self.sizes =
            sizes.into_iter().map(|(size, count)| (Amount::from_array(size), count)).collect();
        let others = others.into_iter().map(|offer| offer.spec.name).collect();
        let were_out_of_service = std::mem::replace(&mut self.out_of_service, others);
        self.revision = Some(revision);

        let nodes: Vec<Node> = in_service.into_iter().map(|offer| self.node_from(offer)).collect();
        self.positions = nodes.iter().map(|node| node.spec.name.clone()).zip(0..).collect();
        let old_nodes = std::mem::replace(&mut self.nodes, nodes);
        for name in old_nodes.iter().map(|old| &old.spec.name).chain(&were_out_of_service) {
            if !self.knows(name) {
                self.calendars.forget_node(name);
            }
        }
        old_nodes.iter().any(|old| {
            let new = self.find(&old.spec.name).map(|position| &self.nodes[position]);
            new.is_none_or(|new| {
                let ends_sooner = new.ends < old.ends - MARGIN;
                new.spec != old.spec || new.total != old.total || ends_sooner
            })
        })
    }

    fn node_from(&mut self, offer: NodeOffer) -> Node {
        let devices = vec![WHOLE_GPU as i32; (offer.total.amount.gpu_milli / WHOLE_GPU) as usize];
        Node {
            total: Room::of(&offer.total, 1, &devices, |name| self.counters.id(name))
                .on_node(&offer.spec),
            calendar: self.calendars.id(&Subject::Node(offer.spec.name.clone())),
            spec: offer.spec,
            ends: offer.ends,
        }
    }

    /// The position of a node in service.
    pub(crate) fn find(&self, name: &Name) -> Option<usize> {
        self.positions.get(name).copied()
    }

    /// Whether there is such a node, in service or not.
    pub(crate) fn knows(&self, name: &Name) -> bool {
        self.positions.contains_key(name) || self.out_of_service.contains(name)
    }

    pub(crate) fn capacity(&self) -> Amount {
        self.sizes.iter().map(|&(size, count)| size.times(count)).sum()
    }

    pub(crate) fn add(&mut self, id: ReservationId, layout: &Layout) {
        self.calendars.add(id, layout, &self.config, |name| self.counters.id(name));
    }

    pub(crate) fn remove(&mut self, id: ReservationId, layout: &Layout) {
        self.calendars.remove(id, layout, &self.config, |name| self.counters.id(name));
    }

    pub(crate) fn sum_held<'a>(&mut self, held: impl IntoIterator<Item = &'a Held>) -> HeldSums {
        self.calendars.sum_held(held, |name| self.counters.id(name))
    }

    /// Whether more is promised on a node, at some time from `now` on, than it now offers.
    pub(crate) fn is_overbooked(&self, node: &Node, now: i64) -> bool {
        let peak_from = |start| self.calendars.peak(node.calendar, start..i64::MAX);
        let is_booked_past_its_end = node.ends < i64::MAX - MARGIN
            && !Room::default().covers(&peak_from(node.ends + MARGIN));
        is_booked_past_its_end || !node.total.covers(&peak_from(now))
    }

    pub(crate) fn check_invariants<'a>(
        &self,
        layouts: impl Iterator<Item = (ReservationId, &'a Layout)>,
    ) {
        self.calendars.check_invariants(layouts, &self.config, |name| self.counters.find(name));
    }
}
