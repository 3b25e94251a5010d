//! The places that are kept for demands that do not fit yet.
//!
//! Where a hold lies is worked out afresh in each pass, since tasks end before their limits. Who
//! has it may change too, until it has kept somebody out. From then on it is *firm*: its holder
//! goes first in every pass until it starts, so room that was left idle for it is never wasted.

use std::cell::Cell;
use std::time::Duration;

use foldhash::HashMap;
use rota_model::Moment;
use rota_model::config::Policy;

use crate::keys::{DemandKey, GrantKey, NodeKey};
use crate::room::{GpuSet, Need, Room};
use crate::state::obstacle::Gap;

/// How many demands may have holds at once under the default policy. The others allow one.
pub(crate) const HOLDERS: usize = 8;
/// How many more demands are remembered, in case earlier ones turn out to have no place to hold.
const SPARE_REQUESTS: usize = 64;

/// What is kept of the holds from one pass to the next.
#[derive(Default)]
pub(crate) struct FirmHolds {
    /// In the order in which they became firm.
    pub(crate) holders: Vec<FirmHolder>,
    /// Grants with no time limit that had run far longer than expected at the last look. Some may
    /// have ended since.
    pub(crate) long_lived: Vec<GrantKey>,
    /// When to look for those again, while a hold with no known start keeps somebody out.
    pub(crate) next_look: Option<Moment>,
}

/// A demand whose hold is firm.
#[derive(Clone, Copy)]
pub(crate) struct FirmHolder {
    pub(crate) demand: DemandKey,
    pub(crate) since: Moment,
}

impl FirmHolds {
    /// Since when the demand's hold has been firm, if it is.
    pub(crate) fn since(&self, demand: DemandKey) -> Option<Moment> {
        self.holders.iter().find(|holder| holder.demand == demand).map(|holder| holder.since)
    }

    #[inline]
    pub(crate) fn remove(&mut self, demand: DemandKey) {
        if !self.holders.is_empty() {
            self.holders.retain(|holder| holder.demand != demand);
        }
    }
}

/// The holds of one pass. Each node is held for one demand at most.
///
/// Working out where a hold goes is costly, and matters only if something else could start. So a
/// demand first only requests a hold, and the requests are placed when they are needed.
pub(crate) struct Holds {
    by_node: HashMap<NodeKey, Hold>,
    holders: Vec<Holder>,
    /// The demands that asked for a hold, in order.
    requests: Vec<DemandKey>,
    /// How many of `requests` have been dealt with.
    handled: usize,
    /// How many more demands may be given holds.
    holders_left: usize,
    /// For each of `holders`, whether its hold has narrowed the present search.
    in_the_way: [Cell<bool>; HOLDERS],
}

/// A demand that has holds, and which tasks may use their room meanwhile.
#[derive(Clone, Copy)]
pub(crate) struct Holder {
    pub(crate) demand: DemandKey,
    pub(crate) gap: Gap,
    /// Tasks with no time limit may run too, if they are expected to take no longer than this.
    pub(crate) gap_without_limit: Option<Duration>,
}

/// Room on one node that is kept for a holder.
struct Hold {
    /// The holder's position in the list of holders.
    holder: usize,
    /// What will be left on the node once the holder has started.
    spare: Room,
}

/// How long a grant would stay if it were made now.
#[derive(Clone, Copy)]
pub(crate) struct Lifetime {
    pub(crate) start: Moment,
    pub(crate) time_limit: Option<Duration>,
    pub(crate) expected: Duration,
}

impl Holds {
    pub(crate) fn new(policy: Policy) -> Self {
        Self {
            by_node: HashMap::default(),
            holders: Vec::new(),
            requests: Vec::new(),
            handled: 0,
            holders_left: if policy == Policy::Default { HOLDERS } else { 1 },
            in_the_way: Default::default(),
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

    /// Records a holder, and the spare room on each of its nodes, in a cluster of `node_count`.
    pub(crate) fn add_holder(
        &mut self,
        holder: Holder,
        spare_by_node: impl Iterator<Item = (NodeKey, Room)>,
        node_count: usize,
    ) {
        for (node, spare) in spare_by_node {
            self.by_node.insert(node, Hold { holder: self.holders.len(), spare });
        }
        self.holders.push(holder);
        self.holders_left -= 1;
        if self.by_node.len() == node_count {
            self.holders_left = 0;
        }
    }

    pub(crate) fn holders(&self) -> &[Holder] {
        &self.holders
    }

    pub(crate) fn is_held(&self, node: NodeKey) -> bool {
        self.by_node.contains_key(&node)
    }

    /// Whether the demand's request was dealt with, and found no place.
    pub(crate) fn found_no_place(&self, demand: DemandKey) -> bool {
        self.requests[..self.handled].contains(&demand)
            && self.holders.iter().all(|holder| holder.demand != demand)
    }

    /// How many grants of `need` fit in the node's `free` room, beside any hold.
    #[inline]
    pub(crate) fn copies_allowed(
        &self,
        node: NodeKey,
        need: &Need,
        lifetime: Lifetime,
        free: &Room,
    ) -> u64 {
        let copies = free.copies(need);
        let Some(hold) = self.hold_against(node, lifetime) else { return copies };
        let allowed = hold.spare.copies(need);
        if allowed < copies {
            self.in_the_way[hold.holder].set(true);
        }
        allowed.min(copies)
    }

    /// Whether no hold keeps one grant of `need` off a node that has room for it.
    #[inline]
    pub(crate) fn allows(&self, node: NodeKey, need: &Need, lifetime: Lifetime) -> bool {
        let Some(hold) = self.hold_against(node, lifetime) else { return true };
        let is_allowed = hold.spare.copies(need) > 0;
        if !is_allowed {
            self.in_the_way[hold.holder].set(true);
        }
        is_allowed
    }

    /// Starts a search, in whose way no hold has been yet.
    #[inline]
    pub(crate) fn begin_search(&mut self) {
        self.in_the_way = Default::default();
    }

    /// The holders whose holds have narrowed the present search, the first first.
    pub(crate) fn in_the_way(&self) -> impl Iterator<Item = Holder> {
        let flagged = self.holders.iter().zip(&self.in_the_way).filter(|(_, flag)| flag.get());
        flagged.map(|(&holder, _)| holder)
    }

    /// Charges a grant that outlasts the node's hold to the spare room, and picks its devices
    /// there. Returns `None` if no hold is in the grant's way.
    #[inline]
    pub(crate) fn use_spare(
        &mut self,
        node: NodeKey,
        need: &Need,
        lifetime: Lifetime,
        free: &Room,
    ) -> Option<GpuSet> {
        self.hold_against(node, lifetime)?;
        let hold = self.by_node.get_mut(&node)?;
        let mut free_and_spare = free.clone();
        for (device, &spare) in free_and_spare.devices.iter_mut().zip(&hold.spare.devices) {
            *device = spare.min(*device);
        }
        let room = if free_and_spare.fits(need) { &free_and_spare } else { free };
        let gpus = room.pick_devices(need);
        hold.spare.take(need, gpus);
        Some(gpus)
    }

    /// The node's hold, unless a grant of this lifetime fits in its gap.
    #[inline]
    fn hold_against(&self, node: NodeKey, lifetime: Lifetime) -> Option<&Hold> {
        if self.by_node.is_empty() {
            return None;
        }
        self.by_node.get(&node).filter(|hold| !self.holders[hold.holder].has_gap_for(lifetime))
    }
}

impl Holder {
    fn has_gap_for(&self, lifetime: Lifetime) -> bool {
        match lifetime.time_limit {
            Some(limit) => limit <= self.gap.length(lifetime.start),
            None => self.gap_without_limit.is_some_and(|gap| lifetime.expected <= gap),
        }
    }
}
