//! The places that are kept, during one pass, for demands that do not fit yet.

use foldhash::HashMap;
use rota_model::Moment;
use rota_model::config::Policy;

use crate::keys::{DemandKey, NodeKey};
use crate::room::{GpuSet, Need, Room};

/// How many demands may have holds at once under the default policy. The others allow one.
const HOLDERS: usize = 8;
/// How many more demands are remembered, in case earlier ones turn out to have no place to hold.
const SPARE_REQUESTS: usize = 64;

/// The holds of one pass. Each node is held for one demand at most.
///
/// Working out where a hold goes is costly, and matters only if something else could start. So a
/// demand first only requests a hold, and the requests are placed when they are needed.
pub(crate) struct Holds {
    by_node: HashMap<NodeKey, Hold>,
    /// The demands that asked for a hold, in order.
    requests: Vec<DemandKey>,
    /// How many of `requests` have been dealt with.
    handled: usize,
    /// How many more demands may be given holds.
    holders_left: usize,
}

/// Room on one node that is kept for a waiting demand, the holder.
pub(crate) struct Hold {
    /// When the holder will start. It is `None` if the holder waits for a task with no time limit.
    pub(crate) start: Option<Moment>,
    /// What will be left on the node once the holder has started.
    pub(crate) spare: Room,
}

impl Holds {
    pub(crate) fn new(policy: Policy) -> Self {
        Self {
            by_node: HashMap::default(),
            requests: Vec::new(),
            handled: 0,
            holders_left: if policy == Policy::Default { HOLDERS } else { 1 },
        }
    }

    pub(crate) fn request(&mut self, demand: DemandKey) {
        let has_space = self.requests.len() < self.holders_left + SPARE_REQUESTS;
        if has_space && !self.requests.contains(&demand) {
            self.requests.push(demand);
        }
    }

    /// Whether a request waits to be placed, and may be.
    #[inline]
    pub(crate) fn has_requests(&self) -> bool {
        self.holders_left > 0 && self.handled < self.requests.len()
    }

    pub(crate) fn next_request(&mut self) -> Option<DemandKey> {
        if !self.has_requests() {
            return None;
        }
        self.handled += 1;
        Some(self.requests[self.handled - 1])
    }

    /// Records all the holds of one holder, in a cluster of `node_count` nodes.
    pub(crate) fn add_holder(
        &mut self,
        holds: impl Iterator<Item = (NodeKey, Hold)>,
        node_count: usize,
    ) {
        self.by_node.extend(holds);
        self.holders_left -= 1;
        if self.by_node.len() == node_count {
            self.holders_left = 0;
        }
    }

    pub(crate) fn is_held(&self, node: NodeKey) -> bool {
        self.by_node.contains_key(&node)
    }

    /// How many grants that last until `ends` the node's hold leaves room for.
    #[inline]
    pub(crate) fn copies_allowed(&self, node: NodeKey, need: &Need, ends: Moment) -> u64 {
        if self.by_node.is_empty() {
            return u64::MAX;
        }
        match self.by_node.get(&node) {
            Some(hold) if hold.is_outlasted_by(ends) => hold.spare.copies(need),
            _ => u64::MAX,
        }
    }

    /// Charges a grant that outlasts the node's hold to the spare room, and picks its devices
    /// there. Returns `None` if no hold is in the grant's way.
    #[inline]
    pub(crate) fn use_spare(
        &mut self,
        node: NodeKey,
        need: &Need,
        ends: Moment,
        free: &Room,
    ) -> Option<GpuSet> {
        if self.by_node.is_empty() {
            return None;
        }
        let hold = self.by_node.get_mut(&node).filter(|hold| hold.is_outlasted_by(ends))?;
        let mut free_and_spare = free.clone();
        for (device, &spare) in free_and_spare.devices.iter_mut().zip(&hold.spare.devices) {
            *device = spare.min(*device);
        }
        let room = if free_and_spare.fits(need) { &free_and_spare } else { free };
        let gpus = room.pick_devices(need);
        hold.spare.take(need, gpus);
        Some(gpus)
    }
}

impl Hold {
    /// Whether a grant that lasts until `ends` may still be there when the holder could start.
    fn is_outlasted_by(&self, ends: Moment) -> bool {
        self.start.is_none_or(|start| ends > start)
    }
}
