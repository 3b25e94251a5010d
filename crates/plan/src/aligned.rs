//! The aligned pass, which levels the load: each gang goes in the cheapest slot of its window.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::ops::Range;

use rota_model::{Amount, Timeline};

use crate::profile::{Profile, Share};
use crate::task::{Placed, Task, Work};

pub(crate) struct Aligned<'a> {
    pub(crate) capacity: Amount,
    /// What is booked, which gives a slot its cost.
    pub(crate) load: &'a Profile,
    /// What is not this request's to use.
    pub(crate) taken: &'a Profile,
}

/// Cheapest first, then latest.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Slot {
    cost: Reverse<u128>,
    end: i64,
    /// The slots just before it that are known to cost the same, and are not in the heap yet.
    twins: i64,
    /// Its cost is only a lower bound, and is worked out if it ever comes first.
    is_guess: bool,
}

impl Aligned<'_> {
    pub(crate) fn run(&self, task: &Task, accept: &dyn Fn(&Placed) -> bool) -> Option<Placed> {
        let choices: Vec<_> = task.choices().collect();
        choices.into_iter().rev().find_map(|stages| self.pass(task, stages).filter(accept))
    }

    fn pass(&self, task: &Task, stages: &[Work]) -> Option<Placed> {
        let (mut placed, mut window) = (Placed::default(), task.window.clone());
        for (at, work) in stages.iter().enumerate().rev() {
            let own_window = if task.is_ordered() {
                self.tail(task, &stages[..=at], &window)?
            } else {
                window.clone()
            };
            let starts = self.place(work, own_window, &placed.amounts)?;
            if task.is_ordered() {
                window.end = *starts.keys().next()?;
            }
            starts.into_iter().for_each(|(start, gangs)| placed.add(work, start, gangs));
        }
        Some(placed)
    }

    /// The last of the `unplaced` stages gets its duration, and its weight's part of the slack.
    fn tail(&self, task: &Task, unplaced: &[Work], window: &Range<i64>) -> Option<Range<i64>> {
        let share = Share::of(self.capacity);
        let weight = |work: &Work| {
            u128::from(share.size(work.gang)) * u128::from(work.gangs) * work.duration as u128
        };
        let durations: i64 = unplaced.iter().map(|work| work.duration).sum();
        let slack = u64::try_from(window.end - window.start - durations).ok()?;
        let (last, total) =
            (unplaced.last()?, unplaced.iter().map(weight).fold(0, u128::saturating_add));
        // Only weights too large for the product lose their lowest bits.
        let shift = slack
            .checked_ilog2()
            .map_or(0, |bits| (bits + 1).saturating_sub(total.leading_zeros()));
        let own_slack =
            (u128::from(slack) * (weight(last) >> shift)).checked_div(total >> shift).unwrap_or(0);
        Some(window.end - last.duration - own_slack as i64 / task.step * task.step..window.end)
    }

    /// How many gangs start at each time.
    fn place(&self, work: &Work, window: Range<i64>, own: &Timeline) -> Option<BTreeMap<i64, u64>> {
        let count =
            u64::try_from((window.end - window.start) / work.duration).ok().filter(|&it| it > 0)?;
        let at_a_time = (work.gangs / (10 * count)).max(1);
        let (mut slots, share) =
            (self.slots(work.duration, &window, own), Share::of(self.capacity));
        let (mut left, mut starts) = (work.gangs, BTreeMap::new());
        while left > 0 {
            let Slot { cost, end, twins, is_guess } = slots.pop()?;
            let span = end - work.duration..end;

            let here = starts.get(&span.start).copied().unwrap_or(0);
            if is_guess {
                slots.push(Slot {
                    cost: self.cost(span, own, work.gang.times(here)),
                    end,
                    twins,
                    is_guess: false,
                });
                continue;
            }
            let room = own.cover(span.clone()).map(|mine| {
                (self.capacity - self.taken.peak(mine.span())).zip(work.ceiling, u64::min)
                    - mine.amount
            });
            let room = room.map(|room| work.gang.copies_in(room)).min().unwrap_or(0) - here;
            let added = room.min(left).min(at_a_time);
            left -= added;
            starts.extend((added > 0).then_some((span.start, here + added)));
            if added < room && left > 0 {
                let rise = u128::from(share.least(work.gang.times(added))) * work.duration as u128;
                slots.push(Slot { cost: Reverse(cost.0 + rise), end, twins: 0, is_guess: true });
            }
            // If this one was full, so are its twins.
            if twins > 0 && room > 0 {
                slots.push(Slot { cost, end: end - work.duration, twins: twins - 1, is_guess });
            }
        }
        Some(starts)
    }

    /// Counting back from the window's end. A stretch in which nothing changes is one entry.
    fn slots(&self, duration: i64, window: &Range<i64>, own: &Timeline) -> BinaryHeap<Slot> {
        let (mut slots, mut end) = (Vec::new(), window.end);
        while end - duration >= window.start {
            let steady = self.steady_from(window.start..end, 2 * duration, own);
            let twins = steady.map_or(0, |from| (end - from) / duration - 1);
            let cost = Reverse(self.load.least_cost(end - duration..end));
            slots.push(Slot { cost, end, twins, is_guess: true });
            end -= (twins + 1) * duration;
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

    fn cost(&self, span: Range<i64>, own: &Timeline, extra: Amount) -> Reverse<u128> {
        Reverse(own.cover(span).map(|mine| self.load.cost(mine.span(), mine.amount + extra)).sum())
    }
}
