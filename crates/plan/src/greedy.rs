//! The early sweep. The late one is the same, with time running backwards.

use rota_model::reservation::StageOrder;
use rota_model::{Amount, Run, Timeline};

use crate::task::{Placed, Task, Work, round_up};

/// A sweep tries every start that can matter, up to this many runs of the plan looked at. Past that
/// it strides, and then narrows down on its first success.
const EXACT_EFFORT: usize = 400_000;
const STRIDES: i64 = 64;

pub(crate) struct Sweep<'a> {
    pub(crate) task: &'a Task,
    pub(crate) capacity: Amount,
    /// What is not this request's to use.
    pub(crate) taken: &'a Timeline,
    /// The checks on a whole placement.
    pub(crate) accept: &'a dyn Fn(&Placed) -> bool,
}

enum Pass {
    Placed(Placed),
    /// Every pass that starts before this time would fail in the same way.
    FailsUntil(i64),
}

impl Sweep<'_> {
    pub(crate) fn run(&self) -> Option<Placed> {
        let Task { window, step, .. } = self.task;
        let last = window.end - self.task.least_length();
        let (mut from, mut effort, mut stride) = (window.start, 0, *step);
        let mut failed_until = from;
        while from <= last {
            match self.pass(from, &mut effort) {
                Pass::Placed(placed) => return Some(self.narrow(failed_until, from, placed)),
                Pass::FailsUntil(next) => failed_until = next,
            }
            if effort > EXACT_EFFORT && stride == *step {
                stride = round_up((last - from) / STRIDES + 1, *step);
            }
            from = failed_until.max((from + stride).min(last));
        }
        None
    }

    pub(crate) fn first_pass(&self) -> Option<Placed> {
        match self.pass(self.task.window.start, &mut 0) {
            Pass::Placed(placed) => Some(placed),
            Pass::FailsUntil(_) => None,
        }
    }

    /// Bisects between the last failure and a success.
    fn narrow(&self, mut low: i64, mut high: i64, mut best: Placed) -> Placed {
        while low < high {
            let middle = low + (high - low) / self.task.step / 2 * self.task.step;
            match self.pass(middle, &mut 0) {
                Pass::Placed(placed) => (best, high) = (placed, middle),
                Pass::FailsUntil(next) => low = next,
            }
        }
        best
    }

    fn pass(&self, from: i64, effort: &mut usize) -> Pass {
        let mut next = i64::MAX;
        for stages in self.task.choices() {
            let (mut placed, mut earliest) = (Placed::default(), from);
            let failed_at = stages.iter().position(|work| {
                let end = self.place(work, earliest, &mut placed, effort);
                earliest = end.filter(|_| self.task.is_ordered()).unwrap_or(earliest);
                end.is_none()
            });
            *effort += 50;
            if failed_at.is_none() && (self.accept)(&placed) {
                return Pass::Placed(placed);
            }
            // A later start makes room only where stages may get in each other's way.
            if failed_at.is_none_or(|at| at > 0 && self.task.order == StageOrder::All) {
                next = placed
                    .amounts
                    .span()
                    .map_or(next, |span| next.min(span.start + self.task.step));
            }
        }
        Pass::FailsUntil(next)
    }

    /// At each start with room, places as many gangs as fit. Returns when the last one ends.
    fn place(
        &self,
        work: &Work,
        mut start: i64,
        placed: &mut Placed,
        effort: &mut usize,
    ) -> Option<i64> {
        let mut left = work.gangs;
        while left > 0 {
            let (found, gangs) = self.first_room(work, start, &placed.amounts, effort)?;
            placed.add(work, found, gangs.min(left));
            (start, left) = (found, left - gangs.min(left));
        }
        Some(start + work.duration)
    }

    /// The first start from `from` on with room for a gang, and how many it has room for.
    fn first_room(
        &self,
        work: &Work,
        from: i64,
        own: &Timeline,
        effort: &mut usize,
    ) -> Option<(i64, u64)> {
        let rooms = own.cover(from..self.task.window.end).flat_map(|mine| {
            self.taken.cover(mine.span()).map(move |run| {
                let room = (self.capacity - run.amount).zip(work.ceiling, u64::min) - mine.amount;
                Run { amount: room, ..run }
            })
        });
        let (mut start, mut least) = (from, Amount::UNBOUNDED);
        for room in rooms {
            *effort += 1;
            if room.end <= start {
                continue;
            }
            if !work.gang.fits_in(room.amount) {
                (start, least) = (round_up(room.end, self.task.step), Amount::UNBOUNDED);
                continue;
            }
            least = least.zip(room.amount, u64::min);
            if room.end >= start + work.duration {
                return Some((start, work.gang.copies_in(least)));
            }
        }
        None
    }
}
