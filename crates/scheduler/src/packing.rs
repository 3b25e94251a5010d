//! The score of a placement on a node with GPUs: how much more GPU it leaves stranded.
//!
//! GPU is stranded, for one kind of ask, if asks of that kind could not use it. The score weighs
//! each kind by how often it has been seen, after Weng et al., "Beware of Fragmentation" (2023).

use std::cmp::Reverse;

use smallvec::SmallVec;

use crate::keys::{NodeKey, RequirementId};
use crate::room::{GpuSet, Need, Room, WHOLE_GPU};
use crate::state::nodes::{Fit, Nodes};

/// How many kinds of ask are remembered.
const KINDS: usize = 128;
/// When one kind has been seen this often, all counts are halved, so that the mix can drift.
const HALVE_AT: i64 = 1 << 14;
/// Before anything is known, the mix is this many asks for a whole device.
const ASSUMED_WHOLE_DEVICE_ASKS: i64 = 8;

/// The kinds of GPU ask that have been seen lately.
pub(crate) struct GpuMix {
    /// The commonest come first.
    kinds: Vec<Kind>,
}

struct Kind {
    need: Need,
    requirement: Option<RequirementId>,
    times_seen: i64,
}

/// Some devices of one node for a grant, and how good a choice they are.
pub(crate) struct DeviceChoice {
    pub(crate) gpus: GpuSet,
    pub(crate) score: Score,
}

/// The cost of a placement. Lower is better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Score {
    /// How much more GPU is stranded, summed over the asks that were seen.
    more_stranded: i64,
    /// A tie goes to the fuller node.
    gpu_milli_left: u64,
}

impl Default for GpuMix {
    fn default() -> Self {
        let need = Need { gpu_milli: WHOLE_GPU, ..Need::default() };
        Self {
            kinds: vec![Kind { need, requirement: None, times_seen: ASSUMED_WHOLE_DEVICE_ASKS }],
        }
    }
}

impl GpuMix {
    /// Counts one more ask. A new kind takes the place of the rarest.
    pub(crate) fn record(&mut self, fit: &Fit) {
        if fit.need.gpu_milli == 0 {
            return;
        }
        let is_same = |kind: &Kind| kind.need == fit.need && kind.requirement == fit.requirement;
        let position = match self.kinds.iter().position(is_same) {
            Some(position) => position,
            None => {
                let need = fit.need.clone();
                self.kinds.truncate(KINDS - 1);
                self.kinds.push(Kind { need, requirement: fit.requirement, times_seen: 0 });
                self.kinds.len() - 1
            }
        };
        self.kinds[position].times_seen += 1;
        if self.kinds[position].times_seen >= HALVE_AT {
            for kind in &mut self.kinds {
                kind.times_seen /= 2;
            }
        }
        self.kinds[..=position].sort_by_key(|kind| Reverse(kind.times_seen));
    }

    pub(crate) fn requirements(&self) -> impl Iterator<Item = RequirementId> {
        self.kinds.iter().filter_map(|kind| kind.requirement)
    }

    /// The best devices for `need` on a node that has room for it.
    pub(crate) fn best_devices(&self, nodes: &Nodes, node: NodeKey, need: &Need) -> DeviceChoice {
        let free = nodes.free(node);
        let suits_node = |kind: &Kind| kind.requirement.is_none_or(|id| nodes.meets(node, id));
        let suits_node: SmallVec<[bool; KINDS]> = self.kinds.iter().map(suits_node).collect();
        let stranded_before = self.stranded_for_all(free, &suits_node);
        let choose = |gpus| {
            let mut after = free.clone();
            after.take(need, gpus);
            let more_stranded = self.stranded_for_all(&after, &suits_node) - stranded_before;
            let score = Score { more_stranded, gpu_milli_left: after.amount().gpu_milli };
            DeviceChoice { gpus, score }
        };

        // Whole devices are all alike. For a part of one, each different remainder is tried.
        let is_part_of_a_device = (1..WHOLE_GPU).contains(&need.gpu_milli);
        let suitable = free.devices_for(need);
        let worth_trying = suitable.clone().filter(|&(left, device)| {
            let is_first_such =
                || suitable.clone().all(|(other, at)| other != left || at >= device);
            is_part_of_a_device && need.gpu_milli <= left && is_first_such()
        });
        let choices = worth_trying.map(|(_, device)| choose(GpuSet::only(device)));
        let best = choices.min_by_key(|choice| choice.score);
        best.unwrap_or_else(|| choose(free.pick_devices(need)))
    }

    /// The GPU that is stranded in `room`, summed over the asks that were seen. `suits_node` says,
    /// for each kind, whether the node has the labels that it requires.
    fn stranded_for_all(&self, room: &Room, suits_node: &[bool]) -> i64 {
        let gpu_milli = room.amount().gpu_milli as i64;
        let mut total = 0;
        for (kind, &suits) in self.kinds.iter().zip(suits_node) {
            let each = if suits { stranded(room, gpu_milli, &kind.need) } else { gpu_milli };
            total += kind.times_seen * each;
        }
        total
    }
}

/// Of the `gpu_milli` free in `room`, what asks for `need` could not use.
///
/// It is the mean of two measures: the remainders that are too small for one such ask, and what
/// would be left if as many ran as the node has CPU and memory for.
fn stranded(room: &Room, gpu_milli: i64, need: &Need) -> i64 {
    if !room.fits(need) {
        return gpu_milli;
    }
    let remainders = room.devices.iter().map(|&free| i64::from(free));
    let too_small: i64 = remainders.filter(|&free| free < need.gpu_milli_per_device()).sum();
    let left_when_full = gpu_milli - room.copies(need) as i64 * need.gpu_milli;
    (too_small + left_when_full) / 2
}
