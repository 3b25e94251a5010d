//! Finds a node with room without visiting the others.
//!
//! A tree holds, for each group of nodes, a bound on what any of them has free. A grant lowers
//! only its leaf and a release raises only the bounds it passes, so most changes cost one write.
//! A search that finds a bound too high tightens it.

use crate::keys::NodeKey;
use crate::room::{Counters, Need, Room};

/// How many children each bound in the tree covers.
const FAN_OUT: usize = 16;

/// Memory per milli-CPU on a typical node. It affects only how soon a search gives up.
const TYPICAL_MIB_PER_MILLI: i64 = 4;

/// How many sizes a [`RoomSummary`] has.
const SIZES: usize = 4;

/// A coarse, fixed-size form of a [`Room`] or a [`Need`]. What does not fit by their summaries
/// does not fit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct RoomSummary {
    /// CPU, memory, GPU, and the scarcer of the first two. The last tells a group where some nodes
    /// lack CPU and the rest lack memory from one where a node has both.
    sizes: [u32; SIZES],
    /// What a node has, or a need insists on. See [`flags`].
    flags: u64,
}

/// The bits of a summary's flags. Several counters, or requirements, may share one.
pub(crate) mod flags {
    use crate::keys::{CounterId, RequirementId};

    /// The node takes work.
    pub(crate) const OPEN: u64 = 1 << 0;
    /// The node has no GPUs at all.
    pub(crate) const NO_GPUS: u64 = 1 << 1;

    const FIRST_COUNTER_BIT: u32 = 2;
    const COUNTER_BITS: u32 = 30;
    const FIRST_REQUIREMENT_BIT: usize = 32;
    const REQUIREMENT_BITS: usize = 32;

    /// The node has some of this named resource free.
    pub(super) fn counter(id: CounterId) -> u64 {
        1 << (FIRST_COUNTER_BIT + id % COUNTER_BITS)
    }

    /// The node has the labels of this requirement.
    pub(crate) fn requirement(id: RequirementId) -> u64 {
        1 << (FIRST_REQUIREMENT_BIT + id % REQUIREMENT_BITS)
    }
}

impl RoomSummary {
    #[inline]
    pub(crate) fn of_room(room: &Room, flags: u64) -> Self {
        let gpu_milli = if room.devices.is_empty() { 0 } else { room.largest_gpu_ask() };
        Self::new(room.cpu_milli, room.memory_mib, gpu_milli, &room.counters, flags)
    }

    pub(crate) fn of_need(need: &Need, flags: u64) -> Self {
        let flags = flags | flags::OPEN;
        Self::new(need.cpu_milli, need.memory_mib, need.gpu_milli, &need.counters, flags)
    }

    #[inline]
    fn new(cpu: i64, memory: i64, gpu: i64, counters: &Counters, mut flags: u64) -> Self {
        for &(id, count) in counters {
            if count > 0 {
                flags |= flags::counter(id);
            }
        }
        let sizes = [cpu, memory, gpu, memory.min(cpu * TYPICAL_MIB_PER_MILLI)];
        Self { sizes: sizes.map(|size| size.clamp(0, u32::MAX.into()) as u32), flags }
    }

    pub(crate) fn with_flags(self, flags: u64) -> Self {
        Self { flags: self.flags | flags, ..self }
    }

    /// Whether this has at least all that `other` has.
    #[inline]
    pub(crate) fn covers(&self, other: &Self) -> bool {
        // With no early exit, this is a few vector instructions.
        let mut covers = other.flags & !self.flags == 0;
        for size in 0..SIZES {
            covers &= other.sizes[size] <= self.sizes[size];
        }
        covers
    }

    /// The least summary that covers both.
    #[inline]
    pub(crate) fn join(self, other: &Self) -> Self {
        Self {
            sizes: std::array::from_fn(|size| self.sizes[size].max(other.sizes[size])),
            flags: self.flags | other.flags,
        }
    }
}

/// The tree of bounds on the nodes' free room.
pub(crate) struct Index {
    /// Level 0 is exact, with one summary for each node. The last level has one summary.
    levels: Vec<Vec<RoomSummary>>,
}

impl Default for Index {
    fn default() -> Self {
        Self { levels: vec![vec![RoomSummary::default()]] }
    }
}

impl Index {
    /// Makes the tree large enough for `node_count` nodes.
    pub(crate) fn reserve(&mut self, node_count: usize) {
        if node_count <= self.levels[0].len() {
            return;
        }
        self.levels.truncate(1);
        self.levels[0].resize(node_count.next_power_of_two(), RoomSummary::default());
        while let Some(below) = self.levels.last().filter(|level| level.len() > 1) {
            self.levels.push(below.chunks(FAN_OUT).map(bound_on).collect());
        }
    }

    #[inline]
    pub(crate) fn get(&self, node: NodeKey) -> &RoomSummary {
        &self.levels[0][node.index()]
    }

    /// Records the room of a node whose room has only shrunk, so that every bound still holds.
    #[inline]
    pub(crate) fn lower(&mut self, node: NodeKey, summary: RoomSummary) {
        self.levels[0][node.index()] = summary;
    }

    /// Records the room of a node, and raises the bounds above it as far as need be.
    #[inline]
    pub(crate) fn set(&mut self, node: NodeKey, summary: RoomSummary) {
        self.levels[0][node.index()] = summary;
        let mut position = node.index();
        for level in &mut self.levels[1..] {
            position /= FAN_OUT;
            if level[position].covers(&summary) {
                break;
            }
            level[position] = level[position].join(&summary);
        }
    }

    /// The first node, from the one at `from` on, whose summary covers `need`.
    pub(crate) fn next(&mut self, from: usize, need: &RoomSummary) -> Option<NodeKey> {
        let found = if self.levels[0].get(from)?.covers(need) {
            from
        } else {
            self.search(self.levels.len() - 1, 0, from, need)?
        };
        Some(NodeKey(found as u32))
    }

    /// Searches below one bound, and tightens that bound if nothing is found.
    fn search(
        &mut self,
        level: usize,
        position: usize,
        from: usize,
        need: &RoomSummary,
    ) -> Option<usize> {
        if !self.levels[level][position].covers(need) {
            return None;
        }
        let Some(below) = level.checked_sub(1) else { return Some(position) };
        let children = position * FAN_OUT..((position + 1) * FAN_OUT).min(self.levels[below].len());
        let first = children.start.max(from / FAN_OUT.pow(below as u32));
        for child in first..children.end {
            if !self.levels[below][child].covers(need) {
                continue;
            }
            let found = self.search(below, child, from, need);
            if found.is_some() {
                return found;
            }
        }
        self.levels[level][position] = bound_on(&self.levels[below][children]);
        None
    }

    /// Panics unless every bound covers its children.
    pub(crate) fn check_invariants(&self) {
        for (below, above) in self.levels.iter().zip(&self.levels[1..]) {
            for (children, bound) in below.chunks(FAN_OUT).zip(above) {
                assert!(bound.covers(&bound_on(children)), "a bound of the index is too low");
            }
        }
    }
}

fn bound_on(summaries: &[RoomSummary]) -> RoomSummary {
    summaries.iter().fold(RoomSummary::default(), RoomSummary::join)
}
