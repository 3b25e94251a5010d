//! The aligned pass, which levels the load: each gang goes in the cheapest slot of its window.
//!
//! A stage's window is cut into slots of the stage's duration, counting back from its end.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::ops::Range;

use rota_model::{Amount, Timeline};

use crate::problem::{Problem, Work};
use crate::profile::Profile;
use crate::reservation::Allocation;
use crate::share::Scale;
use crate::time::round_down;

/// Gangs are added in batches, so that an average slot is chosen about this many times at most.
const BATCHES_PER_SLOT: u64 = 10;

/// One aligned pass over a plan.
pub(crate) struct Aligned<'a> {
    pub(crate) capacity: Amount,
    /// What is booked, which gives a slot its cost.
    pub(crate) load: &'a Profile,
    /// What is not this request's to use.
    pub(crate) taken: &'a Profile,
}

/// An entry in the heap of slots, which yields the cheapest first, and among those the latest.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Slot {
    cost: Reverse<u128>,
    end: i64,
    /// How many slots just before it are known to be the same, and are not in the heap yet.
    alike_before: i64,
    /// The cost is only a lower bound. The true one is worked out if the slot ever comes first.
    is_bound: bool,
}

impl Aligned<'_> {
    /// The first allocation that `accept` takes, trying the choices from the last.
    pub(crate) fn run(
        &self,
        problem: &Problem,
        accept: &dyn Fn(&Allocation) -> bool,
    ) -> Option<Allocation> {
        problem.choices().rev().find_map(|stages| self.pass(problem, stages).filter(accept))
    }

    /// Places the stages from the last to the first.
    fn pass(&self, problem: &Problem, stages: &[Work]) -> Option<Allocation> {
        let mut allocation = Allocation::default();
        let mut window = problem.window.clone();
        for (index, work) in stages.iter().enumerate().rev() {
            let stage_window = if problem.is_ordered() {
                self.window_of_last(&stages[..=index], &window, problem.step)?
            } else {
                window.clone()
            };
            let starts = self.place(work, stage_window, &allocation.amounts)?;
            if problem.is_ordered() {
                window.end = *starts.keys().next()?;
            }
            for (start, gangs) in starts {
                work.add_to(&mut allocation, start, gangs);
            }
        }
        Some(allocation)
    }

    /// The end of `window` that the last of the `unplaced` stages may use: its duration, and a part
    /// of the slack in proportion to its work.
    fn window_of_last(
        &self,
        unplaced: &[Work],
        window: &Range<i64>,
        step: i64,
    ) -> Option<Range<i64>> {
        let scale = Scale::of(self.capacity);
        let weight = |work: &Work| {
            u128::from(scale.share(work.gang_amount))
                * u128::from(work.gangs)
                * work.duration as u128
        };
        let durations: i64 = unplaced.iter().map(|work| work.duration).sum();
        let slack = u64::try_from(window.end - window.start - durations).ok()?;
        let last = unplaced.last()?;
        let total_weight = unplaced.iter().map(weight).fold(0, u128::saturating_add);
        let own_slack = round_down(part_of(slack, weight(last), total_weight) as i64, step);
        Some(window.end - last.duration - own_slack..window.end)
    }

    /// How many of a stage's gangs start at each time. `own` is what the request holds so far.
    fn place(&self, work: &Work, window: Range<i64>, own: &Timeline) -> Option<BTreeMap<i64, u64>> {
        let slot_count = (window.end - window.start) / work.duration;
        if slot_count <= 0 {
            return None;
        }
        let batch = (work.gangs / (BATCHES_PER_SLOT * slot_count as u64)).max(1);
        let scale = Scale::of(self.capacity);
        let mut slots = self.slots(work.duration, &window, own);
        let mut starts = BTreeMap::new();
        let mut left = work.gangs;
        while left > 0 {
            let slot = slots.pop()?;
            let span = slot.end - work.duration..slot.end;
            let already_here = starts.get(&span.start).copied().unwrap_or(0);
            if slot.is_bound {
                let cost = self.cost(span, own, work.gang_amount.times(already_here));
                slots.push(Slot { cost: Reverse(cost), is_bound: false, ..slot });
                continue;
            }
            let room = self.gangs_that_fit(work, span.clone(), own) - already_here;
            if room == 0 {
                // The slots that are like it are full too.
                continue;
            }
            let added = room.min(left).min(batch);
            left -= added;
            starts.insert(span.start, already_here + added);
            if added < room && left > 0 {
                let rise = u128::from(scale.least_rise(work.gang_amount.times(added)));
                let cost = Reverse(slot.cost.0 + rise * work.duration as u128);
                slots.push(Slot { cost, end: slot.end, alike_before: 0, is_bound: true });
            }
            if slot.alike_before > 0 {
                slots.push(Slot { end: span.start, alike_before: slot.alike_before - 1, ..slot });
            }
        }
        Some(starts)
    }

    fn gangs_that_fit(&self, work: &Work, span: Range<i64>, own: &Timeline) -> u64 {
        let rooms = own
            .cover(span)
            .map(|held| work.room(self.capacity, self.taken.peak(held.span()), held.amount));
        rooms.map(|room| work.gang_amount.copies_in(room)).min().unwrap_or(0)
    }

    /// The slots of a window. A stretch in which nothing changes is one entry.
    fn slots(&self, duration: i64, window: &Range<i64>, own: &Timeline) -> BinaryHeap<Slot> {
        let mut slots = Vec::new();
        let mut end = window.end;
        while end - duration >= window.start {
            let steady_from = self.steady_from(window.start..end, 2 * duration, own);
            let alike_before = steady_from.map_or(0, |from| (end - from) / duration - 1);
            let cost = Reverse(self.load.least_cost(end - duration..end));
            slots.push(Slot { cost, end, alike_before, is_bound: true });
            end -= (alike_before + 1) * duration;
        }
        slots.into()
    }

    /// Where the last stretch of `span` in which nothing changes begins, if it lasts for `length`.
    fn steady_from(&self, span: Range<i64>, length: i64, own: &Timeline) -> Option<i64> {
        let from = self.load.steady_from(span.clone(), length)?;
        let from = self.taken.steady_from(from..span.end, length)?;
        let last = own.cover(from..span.end).next_back()?;
        (last.start <= span.end - length).then_some(last.start)
    }

    fn cost(&self, span: Range<i64>, own: &Timeline, extra: Amount) -> u128 {
        own.cover(span).map(|held| self.load.cost(held.span(), held.amount + extra)).sum()
    }
}

/// `whole × weight / total`. Weights too large for the product lose their lowest bits.
fn part_of(whole: u64, weight: u128, total: u128) -> u128 {
    let whole_bits = u64::BITS - whole.leading_zeros();
    let excess_bits = whole_bits.saturating_sub(total.leading_zeros());
    let product = u128::from(whole) * (weight >> excess_bits);
    product.checked_div(total >> excess_bits).unwrap_or(0)
}
