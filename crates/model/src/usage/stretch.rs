//! Use that is spread evenly over a span of time, and can so be cut anywhere.

use std::ops::{AddAssign, Range};

use serde::{Deserialize, Serialize};

use crate::{Amount, Timestamp};

const HOUR_MS: i64 = 60 * 60 * 1000;

/// Resources times seconds. Memory is in MiB.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sums {
    pub cpu: f64,
    pub cpu_used: f64,
    pub memory: f64,
    pub memory_used: f64,
    pub gpu: f64,
}

impl Sums {
    /// What it comes to when `amount` is held for so long.
    pub fn of_holding(amount: Amount, seconds: f64) -> Self {
        Self {
            cpu: amount.cpu_milli as f64 / 1000.0 * seconds,
            memory: amount.memory_mib as f64 * seconds,
            gpu: amount.gpu_milli as f64 / 1000.0 * seconds,
            ..Self::default()
        }
    }

    fn times(self, factor: f64) -> Self {
        Self {
            cpu: self.cpu * factor,
            cpu_used: self.cpu_used * factor,
            memory: self.memory * factor,
            memory_used: self.memory_used * factor,
            gpu: self.gpu * factor,
        }
    }
}

impl AddAssign for Sums {
    fn add_assign(&mut self, other: Self) {
        self.cpu += other.cpu;
        self.cpu_used += other.cpu_used;
        self.memory += other.memory;
        self.memory_used += other.memory_used;
        self.gpu += other.gpu;
    }
}

/// One task's run, one reading of a framework's meter, or all of those within an hour.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Stretch {
    pub start: Timestamp,
    pub end: Timestamp,
    /// The tasks that began within it.
    pub began: u64,
    /// Those that ran already at its start.
    pub carried: u64,
    pub sums: Sums,
}

impl Stretch {
    /// The tasks that ran within a period, and the part of the sums that falls in it.
    pub fn within(&self, period: Range<Timestamp>) -> Option<(u64, Sums)> {
        let part = self.part_within(&period)?;
        // Tasks that were carried into a later stretch have been counted in an earlier one.
        let carried = if self.start <= period.start { self.carried } else { 0 };
        Some((self.began + carried, self.sums.times(part)))
    }

    /// Cuts it at each whole hour. Each piece comes with the number of its hour since 1970.
    pub fn by_hour(self) -> impl Iterator<Item = (i64, Self)> {
        let hours = self.start.0.div_euclid(HOUR_MS)..=self.end.0.div_euclid(HOUR_MS);
        hours.filter_map(move |hour| {
            let whole = Timestamp(hour * HOUR_MS)..Timestamp((hour + 1) * HOUR_MS);
            let sums = self.sums.times(self.part_within(&whole)?);
            let (began, carried) = match self.start.cmp(&whole.start) {
                std::cmp::Ordering::Less => (0, self.began + self.carried),
                std::cmp::Ordering::Equal => (self.began, self.carried),
                std::cmp::Ordering::Greater => (self.began, 0),
            };
            let start = self.start.max(whole.start);
            Some((hour, Self { start, end: self.end.min(whole.end), began, carried, sums }))
        })
    }

    /// Adds another piece of the same hour.
    pub fn join(&mut self, other: Self) {
        self.start = self.start.min(other.start);
        self.end = self.end.max(other.end);
        self.began += other.began;
        self.carried += other.carried;
        self.sums += other.sums;
    }

    /// From 0 to 1. A stretch of no length is wholly in the period that it falls in.
    fn part_within(&self, period: &Range<Timestamp>) -> Option<f64> {
        if self.end <= self.start {
            return period.contains(&self.start).then_some(1.0);
        }
        let overlap = self.end.min(period.end).since(self.start.max(period.start));
        (!overlap.is_zero()).then(|| overlap.div_duration_f64(self.end.since(self.start)))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn tasks_that_are_kept_by_the_hour_give_the_same_sums_for_any_whole_hours() {
        let mut rng = fastrand::Rng::with_seed(1);
        // Quarters of an hour, so that many a task starts or ends on the hour.
        let time = |quarters: i64| Timestamp(quarters * HOUR_MS / 4);
        let mut tasks = Vec::new();
        let mut hours = BTreeMap::<i64, Stretch>::new();
        for _ in 0..200 {
            let start = rng.i64(0..40);
            let sums = Sums { cpu: rng.f64(), ..Sums::default() };
            let end = time(start + rng.i64(0..12));
            let task = Stretch { start: time(start), end, began: 1, carried: 0, sums };
            for (hour, piece) in task.by_hour() {
                hours.entry(hour).and_modify(|kept| kept.join(piece)).or_insert(piece);
            }
            tasks.push(task);
        }
        let hours = Vec::from_iter(hours.into_values());
        for from in 0..14 {
            for to in from + 1..15 {
                let total = |stretches: &[Stretch]| {
                    let parts =
                        stretches.iter().filter_map(|one| one.within(time(4 * from)..time(4 * to)));
                    parts
                        .fold((0, 0.0), |(tasks, cpu), (more, sums)| (tasks + more, cpu + sums.cpu))
                };
                let (exact, kept) = (total(&tasks), total(&hours));
                assert_eq!(exact.0, kept.0, "hours {from} to {to}");
                assert!((exact.1 - kept.1).abs() < 1e-9, "hours {from} to {to}");
            }
        }
    }
}
