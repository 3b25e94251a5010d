//! The score of a placement on a node with GPUs: how much more GPU it leaves stranded.
//!
//! GPU is stranded, for one kind of ask, if asks of that kind could not use it. The score weighs
//! each kind by how often it has been seen, after Weng et al., "Beware of Fragmentation" (2023).

use smallvec::SmallVec;

use crate::nodes::{NodeKey, Nodes, RequirementId};
use crate::room::{GpuSet, Need, Room, WHOLE_GPU};
use crate::shapes::Shape;

const KINDS: usize = 128;
/// When one kind has been seen this often, all counts are halved, so that the mix can drift.
const MEMORY: i64 = 1 << 14;

/// The kinds of GPU ask seen lately.
pub(crate) struct Mix(Vec<Kind>);

impl Default for Mix {
    /// Before anything is known, it expects some asks for a whole device.
    fn default() -> Self {
        let need = Need { gpu_milli: WHOLE_GPU, ..Need::default() };
        Self(vec![Kind { need, requirement: None, seen: 8 }])
    }
}

struct Kind {
    need: Need,
    requirement: Option<RequirementId>,
    seen: i64,
}

impl Mix {
    pub(crate) fn record(&mut self, shape: &Shape) {
        if shape.need.gpu_milli == 0 {
            return;
        }
        let same = |kind: &Kind| kind.need == shape.need && kind.requirement == shape.requirement;
        let at = self.0.iter().position(same).unwrap_or_else(|| {
            self.0.truncate(KINDS - 1);
            self.0.push(Kind { need: shape.need.clone(), requirement: shape.requirement, seen: 0 });
            self.0.len() - 1
        });
        self.0[at].seen += 1;
        if self.0[at].seen >= MEMORY {
            self.0.iter_mut().for_each(|kind| kind.seen /= 2);
        }
        self.0[..=at].sort_by_key(|kind| -kind.seen);
    }

    /// The best devices on `node`, and their score. Lower is better.
    pub(crate) fn best_devices(
        &self,
        nodes: &Nodes,
        node: NodeKey,
        shape: &Shape,
    ) -> ((i64, u64), GpuSet) {
        let (free, need) = (nodes.free(node), &shape.need);
        let welcome = |kind: &Kind| kind.requirement.is_none_or(|id| nodes.meets(node, id));
        let kinds: SmallVec<[_; KINDS]> = self.0.iter().map(|kind| (kind, welcome(kind))).collect();
        let expected = |room: &Room| -> i64 {
            let gpu_milli = room.amount().gpu_milli as i64;
            let each = |&(kind, welcome): &(&Kind, bool)| {
                kind.seen * if welcome { stranded(room, gpu_milli, &kind.need) } else { gpu_milli }
            };
            kinds.iter().map(each).sum()
        };
        let before = expected(free);
        let score = |gpus| {
            let mut after = free.clone();
            after.take(need, gpus);
            ((expected(&after) - before, after.amount().gpu_milli), gpus)
        };

        let usual = score(free.pick_devices(need));
        if !(1..WHOLE_GPU).contains(&need.gpu_milli) {
            return usual;
        }
        let devices = free.devices.iter().enumerate().filter(|&(at, &left)| {
            need.gpu_milli <= left.into() && !free.devices[..at].contains(&left)
        });
        devices.map(|(at, _)| score(GpuSet(1 << at))).min_by_key(|it| it.0).unwrap_or(usual)
    }
}

/// Of the `gpu_milli` free in `room`, what asks for `need` could not use.
fn stranded(room: &Room, gpu_milli: i64, need: &Need) -> i64 {
    if !room.fits(need) {
        return gpu_milli;
    }
    let each = need.gpu_milli.min(WHOLE_GPU);
    let scraps: i64 = room.devices.iter().map(|&it| i64::from(it)).filter(|&it| it < each).sum();
    // Even if they fit, they can take only as much GPU as they have CPU and memory for.
    let unreachable = gpu_milli - room.copies(need) as i64 * need.gpu_milli;
    (scraps + unreachable) / 2
}
