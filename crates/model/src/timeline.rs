//! An amount of resources over time.

use std::ops::Range;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::Amount;

/// An amount over time, as a step function.
///
/// Times are milliseconds on whichever clock the caller uses, and `i64::MAX` ends a run that never
/// ends. Finding an instant is a binary search; a change moves the edges after it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Timeline {
    /// Each amount holds until the next edge. Neighbours differ, and the last is zero.
    edges: Vec<(i64, Amount)>,
}

/// A stretch `[start, end)` over which an amount holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    pub start: i64,
    pub end: i64,
    pub amount: Amount,
}

impl Run {
    pub fn new(span: Range<i64>, amount: Amount) -> Self {
        Self { start: span.start, end: span.end, amount }
    }

    pub fn span(&self) -> Range<i64> {
        self.start..self.end
    }

    /// The same run `by` milliseconds later. One that never ends stays endless when it is delayed.
    pub fn shifted(self, by: i64) -> Self {
        Self::new(self.start.saturating_add(by)..self.end.saturating_add(by), self.amount)
    }
}

impl Timeline {
    const ALWAYS: Range<i64> = i64::MIN..i64::MAX;

    pub const fn new() -> Self {
        Self { edges: Vec::new() }
    }

    /// From runs in order, each of which starts where the last one ended. Unlike `collect`, it does
    /// not sort.
    pub fn from_cover(runs: impl Iterator<Item = Run>) -> Self {
        let mut timeline = Self::new();
        let mut end = i64::MIN;
        for run in runs.filter(|run| run.start < run.end) {
            timeline.push_edge(run.start, run.amount);
            end = run.end;
        }
        timeline.push_edge(end, Amount::ZERO);
        timeline
    }

    /// Whether the amount is zero at all times.
    pub fn is_empty(&self) -> bool {
        self.edges.is_empty()
    }

    /// The instants at which the amount changes, each with the amount from then on.
    pub fn edges(&self) -> &[(i64, Amount)] {
        &self.edges
    }

    /// From the first instant with any amount to the end of the last.
    pub fn span(&self) -> Option<Range<i64>> {
        let &(start, _) = self.edges.first()?;
        let &(end, _) = self.edges.last()?;
        Some(start..end)
    }

    pub fn at(&self, time: i64) -> Amount {
        self.before_edge(self.edges_until(time))
    }

    /// The most of each resource at any instant of `span`.
    pub fn peak(&self, span: Range<i64>) -> Amount {
        self.cover(span).fold(Amount::ZERO, |peak, run| peak.zip(run.amount, u64::max))
    }

    /// The first time from `from` on at which the amount stays within `limit` for `duration`.
    /// It is `i64::MAX` if an endless run is in the way.
    pub fn first_within(&self, limit: Amount, from: i64, duration: i64) -> i64 {
        let mut start = from;
        for run in self.cover(from..i64::MAX) {
            if run.start >= start.saturating_add(duration) {
                break;
            }
            if !run.amount.fits_in(limit) {
                start = run.end;
            }
        }
        start
    }

    /// The runs that are not zero, in order.
    pub fn runs(&self) -> impl DoubleEndedIterator<Item = Run> + Clone + '_ {
        self.cover(Self::ALWAYS).filter(|run| !run.amount.is_zero())
    }

    /// Runs, zeros included, that cover exactly `span`.
    pub fn cover(&self, span: Range<i64>) -> impl DoubleEndedIterator<Item = Run> + Clone + '_ {
        // Each run is known by the index of the edge that ends it.
        let first = self.edges_until(span.start);
        let last = self.edges_before(span.end);
        let indexes = if span.is_empty() { 0..0 } else { first..last + 1 };
        indexes.map(move |next| Run {
            start: if next == first { span.start } else { self.edges[next - 1].0 },
            end: if next == last { span.end } else { self.edges[next].0 },
            amount: self.before_edge(next),
        })
    }

    pub fn add(&mut self, span: Range<i64>, amount: Amount) {
        self.update(span, |held| held + amount);
    }

    /// Takes back an amount that was added over `span`. It panics if there is less than that.
    pub fn subtract(&mut self, span: Range<i64>, amount: Amount) {
        self.update(span, |held| {
            assert!(amount.fits_in(held), "{amount} is taken from {held}");
            held - amount
        });
    }

    /// Replaces the amount at every instant of `span`.
    pub fn update(&mut self, span: Range<i64>, change: impl Fn(Amount) -> Amount) {
        if span.is_empty() {
            return;
        }
        let first = self.split_at(span.start);
        let last = self.split_at(span.end);
        // The edges are rewritten in place, less those that no longer change the amount.
        let mut previous = self.before_edge(first);
        let mut kept = first;
        for index in first..=last {
            let (time, held) = self.edges[index];
            let amount = if index < last { change(held) } else { held };
            if amount != previous {
                self.edges[kept] = (time, amount);
                kept += 1;
                previous = amount;
            }
        }
        self.edges.drain(kept..=last);
    }

    /// Appends an edge, unless the amount is that already.
    #[inline]
    fn push_edge(&mut self, time: i64, amount: Amount) {
        if amount != self.before_edge(self.edges.len()) {
            self.edges.push((time, amount));
        }
    }

    /// The index of the edge at `time`, which is made if there is none.
    fn split_at(&mut self, time: i64) -> usize {
        let index = self.edges_before(time);
        if self.edges.get(index).is_none_or(|&(edge, _)| edge != time) {
            self.edges.insert(index, (time, self.before_edge(index)));
        }
        index
    }

    /// How many edges are earlier than `time`.
    fn edges_before(&self, time: i64) -> usize {
        self.edges.partition_point(|&(edge, _)| edge < time)
    }

    /// How many edges are no later than `time`.
    fn edges_until(&self, time: i64) -> usize {
        self.edges.partition_point(|&(edge, _)| edge <= time)
    }

    /// The amount just before the edge with this index.
    #[inline]
    fn before_edge(&self, index: usize) -> Amount {
        index.checked_sub(1).map_or(Amount::ZERO, |index| self.edges[index].1)
    }
}

/// The sum of runs in any order, at the cost of sorting them.
impl FromIterator<Run> for Timeline {
    fn from_iter<I: IntoIterator<Item = Run>>(runs: I) -> Self {
        /// The start of a run, with a sign of 1, or its end, with a sign of -1.
        struct Change {
            time: i64,
            sign: i128,
            amount: Amount,
        }

        let mut changes = Vec::new();
        for Run { start, end, amount } in runs.into_iter().filter(|run| run.start < run.end) {
            changes.push(Change { time: start, sign: 1, amount });
            changes.push(Change { time: end, sign: -1, amount });
        }
        changes.sort_by_key(|change| change.time);

        let mut timeline = Self::new();
        // The sums are wider than an amount, so they stay exact where the amount is clamped.
        let mut sums = [0i128; 3];
        for simultaneous in changes.chunk_by(|change, next| change.time == next.time) {
            for change in simultaneous {
                for (sum, part) in sums.iter_mut().zip(change.amount.to_array()) {
                    *sum += change.sign * i128::from(part);
                }
            }
            let amount = Amount::from_array(sums.map(|sum| sum.try_into().unwrap_or(u64::MAX)));
            timeline.push_edge(simultaneous[0].time, amount);
        }
        timeline
    }
}

impl Serialize for Timeline {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.runs().collect::<Vec<_>>().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Timeline {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Vec::<Run>::deserialize(deserializer).map(Self::from_iter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_an_array_of_instants() {
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut timeline = Timeline::new();
            let mut instants = [Amount::ZERO; 40];
            for _ in 0..20 {
                let span = rng.i64(0..30)..rng.i64(0..30);
                let amount = Amount::from_array([rng.u64(0..3), rng.u64(0..3), 0]);
                let adds = rng.bool();
                let change = |held| if adds { held + amount } else { held - amount };
                timeline.update(span.clone(), change);
                for time in span {
                    instants[time as usize] = change(instants[time as usize]);
                }

                let unit_runs = (0..).zip(instants).map(|(at, held)| Run::new(at..at + 1, held));
                assert_eq!(timeline, unit_runs.collect(), "seed {seed}");
                let from = rng.i64(0..30);
                let duration = rng.i64(1..9);
                let from_on = |start: i64| &instants[start as usize..][..duration as usize];
                assert_eq!(timeline.at(from), from_on(from)[0], "seed {seed}");
                let peak = from_on(from).iter().fold(Amount::ZERO, |a, &b| a.zip(b, u64::max));
                assert_eq!(timeline.peak(from..from + duration), peak, "seed {seed}");
                let fits = |&start: &i64| from_on(start).iter().all(|held| held.fits_in(amount));
                let first = timeline.first_within(amount, from, duration);
                assert_eq!(Some(first), (from..).find(fits), "seed {seed}");
            }
        }
    }

    #[test]
    fn an_endless_run_never_makes_room() {
        let mut timeline = Timeline::new();
        timeline.add(10..i64::MAX, Amount::cpus(1));
        assert_eq!(timeline.first_within(Amount::ZERO, 0, 10), 0);
        assert_eq!(timeline.first_within(Amount::ZERO, 0, i64::MAX), i64::MAX);
        let json = serde_json::to_string(&timeline).unwrap();
        assert_eq!(serde_json::from_str::<Timeline>(&json).unwrap(), timeline);
    }
}
