//! Finds a node with room without visiting the others.
//!
//! A tree holds, for each group of nodes, a bound on what any of them has free. A grant lowers
//! only its leaf and a release raises only the bounds it passes, so most changes cost one write.
//! A search that finds a bound too high tightens it.

use crate::room::{CounterId, Need, Room};

const FAN_OUT: usize = 16;

/// Memory per milli-CPU on a typical node. It affects only how soon a search gives up.
const TYPICAL_MIB_PER_MILLI: i64 = 4;

/// A coarse, fixed-size form of a [`Room`] or a [`Need`]: what does not fit here does not fit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Outline {
    /// CPU, memory, GPU, and the scarcer of the first two. The last tells a group where some nodes
    /// lack CPU and the rest lack memory from one where a node has both.
    sizes: [u32; 4],
    traits: u64,
}

/// Bits of an outline. Several counters, or requirements, may share one.
pub(crate) mod traits {
    pub(crate) const OPEN: u64 = 1;
    pub(crate) const NO_GPUS: u64 = 2;

    pub(super) fn counter(id: super::CounterId) -> u64 {
        4 << (id % 30)
    }

    pub(crate) fn requirement(id: usize) -> u64 {
        1 << (32 + id % 32)
    }
}

impl Outline {
    #[inline]
    pub(crate) fn of_room(room: &Room, traits: u64) -> Self {
        let gpu_milli = if room.devices.is_empty() { 0 } else { room.largest_gpu_ask() };
        Self::new(room.cpu_milli, room.memory_mib, gpu_milli, &room.counters, traits)
    }

    pub(crate) fn of_need(need: &Need, traits: u64) -> Self {
        let traits = traits | traits::OPEN;
        Self::new(need.cpu_milli, need.memory_mib, need.gpu_milli, &need.counters, traits)
    }

    #[inline]
    fn new(cpu: i64, memory: i64, gpu: i64, counters: &[(CounterId, i64)], traits: u64) -> Self {
        let sizes = [cpu, memory, gpu, memory.min(cpu * TYPICAL_MIB_PER_MILLI)];
        let present = counters.iter().filter(|counter| counter.1 > 0);
        Self {
            sizes: sizes.map(|size| size.clamp(0, u32::MAX.into()) as u32),
            traits: present.fold(traits, |bits, &(id, _)| bits | traits::counter(id)),
        }
    }

    pub(crate) fn with(self, traits: u64) -> Self {
        Self { traits: self.traits | traits, ..self }
    }

    #[inline]
    pub(crate) fn covers(&self, other: &Self) -> bool {
        (0..4).fold(other.traits & !self.traits == 0, |all, part| {
            all & (other.sizes[part] <= self.sizes[part])
        })
    }

    #[inline]
    pub(crate) fn join(self, other: &Self) -> Self {
        Self {
            sizes: std::array::from_fn(|part| self.sizes[part].max(other.sizes[part])),
            traits: self.traits | other.traits,
        }
    }
}

pub(crate) struct Index {
    /// Level 0 is exact, with one outline a node. The last level has one outline.
    levels: Vec<Vec<Outline>>,
}

impl Default for Index {
    fn default() -> Self {
        Self { levels: vec![vec![Outline::default()]] }
    }
}

impl Index {
    /// Makes a place for the nodes below `count`.
    pub(crate) fn reserve(&mut self, count: usize) {
        if count <= self.levels[0].len() {
            return;
        }
        self.levels.truncate(1);
        self.levels[0].resize(count.next_power_of_two(), Outline::default());
        while let Some(below) = self.levels.last().filter(|level| level.len() > 1) {
            self.levels.push(below.chunks(FAN_OUT).map(bound).collect());
        }
    }

    #[inline]
    pub(crate) fn get(&self, node: usize) -> &Outline {
        &self.levels[0][node]
    }

    /// For a node whose room has only shrunk.
    #[inline]
    pub(crate) fn lower(&mut self, node: usize, outline: Outline) {
        self.levels[0][node] = outline;
    }

    #[inline]
    pub(crate) fn set(&mut self, node: usize, outline: Outline) {
        self.levels[0][node] = outline;
        let mut at = node;
        for level in &mut self.levels[1..] {
            at /= FAN_OUT;
            if level[at].covers(&outline) {
                break;
            }
            level[at] = level[at].join(&outline);
        }
    }

    /// The first node at or after `from` whose outline covers `need`.
    pub(crate) fn next(&mut self, from: usize, need: &Outline) -> Option<usize> {
        if self.levels[0].get(from)?.covers(need) {
            return Some(from);
        }
        self.search(self.levels.len() - 1, 0, from, need)
    }

    fn search(&mut self, level: usize, at: usize, from: usize, need: &Outline) -> Option<usize> {
        if !self.levels[level][at].covers(need) {
            return None;
        }
        let Some(below) = level.checked_sub(1) else { return Some(at) };
        let children = at * FAN_OUT..((at + 1) * FAN_OUT).min(self.levels[below].len());
        let first = children.start.max(from / FAN_OUT.pow(below as u32));
        for child in first..children.end {
            if self.levels[below][child].covers(need)
                && let Some(found) = self.search(below, child, from, need)
            {
                return Some(found);
            }
        }
        self.levels[level][at] = bound(&self.levels[below][children]);
        None
    }
}

fn bound(outlines: &[Outline]) -> Outline {
    outlines.iter().fold(Outline::default(), Outline::join)
}
