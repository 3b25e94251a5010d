//! The early sweep. The late one is the same, with time running backwards.
//!
//! A *pass* puts each gang at the earliest time that has room. A *sweep* repeats the pass from later
//! and later starts until one succeeds.

use std::ops::Range;

use rota_model::reservation::StageOrder;
use rota_model::{Amount, Run, Timeline};

use crate::problem::{Problem, Work};
use crate::reservation::Allocation;
use crate::time::{round_down, round_up};

/// A sweep tries every start that can matter until it has looked at this many runs of the plan.
const EXACT_EFFORT: usize = 400_000;
/// After that it tries this many more, evenly spaced, and narrows down on its first success.
const STRIDES: i64 = 64;
/// What a pass costs apart from the runs that it looks at, counted in runs.
const PASS_EFFORT: usize = 50;

/// What one look at a node's calendar costs, counted in runs.
const LOOK_EFFORT: usize = 4;

/// A further test that every gang must pass: that there are nodes for it.
pub(crate) trait Fitter {
    /// Forgets what the last pass took.
    fn begin_pass(&mut self);
    /// Takes room for up to `gangs` gangs of a stage. Returns how many found some.
    fn take(&mut self, stage: usize, span: Range<i64>, gangs: u64) -> u64;
    /// The first start after `start` at which the stage may find more room.
    fn next_chance(&self, stage: usize, start: i64) -> Option<i64>;
    /// Every stage is placed. Returns whether the pass stands.
    fn finish_pass(&mut self) -> bool;
    /// How many times it has looked at a calendar.
    fn looks(&self) -> usize;
}

/// One early sweep over a plan.
pub(crate) struct Sweep<'a> {
    problem: &'a Problem,
    capacity: Amount,
    /// What is not this request's to use.
    taken: &'a Timeline,
    /// The checks on a whole allocation.
    accept: &'a dyn Fn(&Allocation) -> bool,
    fitter: Option<&'a mut dyn Fitter>,
    /// How many runs it has looked at.
    effort: usize,
}

enum Pass {
    Placed(Allocation),
    /// Every pass that starts before this time would fail in the same way.
    FailsUntil(i64),
}

/// A time at which some gangs of a stage could start.
struct Opening {
    start: i64,
    gangs: u64,
}

impl<'a> Sweep<'a> {
    pub(crate) fn new(
        problem: &'a Problem,
        capacity: Amount,
        taken: &'a Timeline,
        accept: &'a dyn Fn(&Allocation) -> bool,
    ) -> Self {
        Self { problem, capacity, taken, accept, fitter: None, effort: 0 }
    }

    pub(crate) fn with(self, fitter: &'a mut dyn Fitter) -> Self {
        Self { fitter: Some(fitter), ..self }
    }

    pub(crate) fn run(mut self) -> Option<Allocation> {
        let step = self.problem.step;
        let last_start = self.problem.window.end - self.problem.least_length();
        let mut from = self.problem.window.start;
        let mut failed_until = from;
        let mut stride = step;
        while from <= last_start {
            match self.pass(from) {
                Pass::Placed(allocation) => {
                    return Some(self.narrow(failed_until, from, allocation));
                }
                Pass::FailsUntil(next) => failed_until = next,
            }
            if self.effort > EXACT_EFFORT && stride == step {
                stride = round_up((last_start - from) / STRIDES + 1, step);
            }
            from = failed_until.max((from + stride).min(last_start));
        }
        None
    }

    /// Only the pass from the window's start.
    pub(crate) fn first_pass(mut self) -> Option<Allocation> {
        match self.pass(self.problem.window.start) {
            Pass::Placed(allocation) => Some(allocation),
            Pass::FailsUntil(_) => None,
        }
    }

    /// Bisects between `low`, before which every pass fails, and `high`, whose pass found `best`.
    fn narrow(&mut self, mut low: i64, mut high: i64, mut best: Allocation) -> Allocation {
        while low < high {
            let middle = low + round_down((high - low) / 2, self.problem.step);
            match self.pass(middle) {
                Pass::Placed(allocation) => {
                    best = allocation;
                    high = middle;
                }
                Pass::FailsUntil(next) => low = next,
            }
        }
        best
    }

    fn pass(&mut self, from: i64) -> Pass {
        let problem = self.problem;
        let mut next_try = i64::MAX;
        for stages in problem.choices() {
            let mut allocation = Allocation::default();
            if let Some(fitter) = &mut self.fitter {
                fitter.begin_pass();
            }
            let placed = self.place_stages(stages, from, &mut allocation);
            self.effort += PASS_EFFORT;
            let is_complete = placed == stages.len();
            if is_complete && (self.accept)(&allocation) && self.fitter_accepts() {
                return Pass::Placed(allocation);
            }
            // A stage that found no room may find some later only if earlier stages were in its way.
            let stages_collided = placed > 0 && problem.order == StageOrder::All;
            if (is_complete || stages_collided)
                && let Some(span) = allocation.amounts.span()
            {
                next_try = next_try.min(span.start + problem.step);
            }
        }
        Pass::FailsUntil(next_try)
    }

    fn fitter_accepts(&mut self) -> bool {
        let Some(fitter) = &mut self.fitter else { return true };
        let looks_before = fitter.looks();
        let accepts = fitter.finish_pass();
        self.effort += (fitter.looks() - looks_before) * LOOK_EFFORT;
        accepts
    }

    /// Places stages until one finds no room. Returns how many were placed.
    fn place_stages(&mut self, stages: &[Work], from: i64, allocation: &mut Allocation) -> usize {
        let mut earliest = from;
        for (index, work) in stages.iter().enumerate() {
            let Some(end) = self.place(work, earliest, allocation) else { return index };
            if self.problem.is_ordered() {
                earliest = end;
            }
        }
        stages.len()
    }

    /// At each start with room, places as many gangs as fit. Returns when the last one ends.
    fn place(&mut self, work: &Work, from: i64, allocation: &mut Allocation) -> Option<i64> {
        let mut from = from;
        let mut left = work.gangs;
        loop {
            let opening = self.first_opening(work, from, &allocation.amounts)?;
            let span = opening.start..opening.start + work.duration;
            let wanted = opening.gangs.min(left);
            let looks_before = self.fitter.as_ref().map_or(0, |fitter| fitter.looks());
            let gangs = match &mut self.fitter {
                Some(fitter) => fitter.take(work.stage, span.clone(), wanted),
                None => wanted,
            };
            if gangs > 0 {
                work.add_to(allocation, span.start, gangs);
                left -= gangs;
            }
            if left == 0 {
                return Some(span.end);
            }
            from = span.start;
            if let Some(fitter) = self.fitter.as_ref().filter(|_| gangs < wanted) {
                from = round_up(fitter.next_chance(work.stage, span.start)?, self.problem.step);
                if gangs == 0 {
                    self.effort += (fitter.looks() - looks_before) * LOOK_EFFORT;
                }
                if gangs == 0 && self.effort > EXACT_EFFORT {
                    let stride =
                        round_up(self.problem.window_length() / STRIDES, self.problem.step);
                    from = from.max(span.start + stride);
                }
            }
        }
    }

    /// The first start from `from` on with room for a gang. `own` is what the request holds so far.
    fn first_opening(&mut self, work: &Work, from: i64, own: &Timeline) -> Option<Opening> {
        let Self { problem, capacity, taken, .. } = *self;
        let rooms = own.cover(from..problem.window.end).flat_map(|held| {
            let room =
                move |run: Run| Run::new(run.span(), work.room(capacity, run.amount, held.amount));
            taken.cover(held.span()).map(room)
        });
        let mut start = from;
        let mut least_room = Amount::UNBOUNDED;
        for room in rooms {
            self.effort += 1;
            if room.end <= start {
                continue;
            }
            if !work.gang_amount.fits_in(room.amount) {
                start = round_up(room.end, problem.step);
                least_room = Amount::UNBOUNDED;
                continue;
            }
            least_room = least_room.zip(room.amount, u64::min);
            if room.end >= start + work.duration {
                return Some(Opening { start, gangs: work.gang_amount.copies_in(least_room) });
            }
        }
        None
    }
}
