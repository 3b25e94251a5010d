use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Invalid, TaskIndex, invalid, limits};

/// The indexes of a job's tasks, such as `1-1000,2000-3000:10`, in space that follows the ranges.
///
/// A task's *position* is its rank in ascending order, from 0.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct TaskSet {
    /// Ascending, never empty, and each ends before the next begins.
    runs: Vec<Run>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Run {
    first: TaskIndex,
    last: TaskIndex,
    step: u32,
    /// The position of `first`.
    position: u32,
}

impl Run {
    fn count(self) -> u64 {
        u64::from((self.last - self.first) / self.step) + 1
    }

    fn indexes(self) -> impl Iterator<Item = TaskIndex> {
        (self.first..=self.last).step_by(self.step as usize)
    }
}

impl FromStr for Run {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let number = |part: &str| {
            part.trim().parse::<u32>().map_err(|_| {
                invalid!(
                    "{text:?} is not an index or a range such as 7, 1-100 or 0-100:10 (at most {})",
                    u32::MAX
                )
            })
        };
        let (span, step) = text.split_once(':').unwrap_or((text, "1"));
        let (first, last) = span.split_once('-').unwrap_or((span, span));
        let (first, last, step) = (number(first)?, number(last)?, number(step)?);
        if last < first {
            return Err(invalid!("the range {text:?} runs backwards; write {last}-{first}"));
        }
        if step == 0 {
            return Err(invalid!("the range {text:?} has a step of 0; use 1 or more"));
        }
        Ok(Self { first, last: last - (last - first) % step, step, position: 0 })
    }
}

impl TaskSet {
    /// The indexes from 0 up to `count`, and at least index 0.
    pub fn counted(count: u32) -> Self {
        Self { runs: vec![Run { first: 0, last: count.saturating_sub(1), step: 1, position: 0 }] }
    }

    /// `None` if there are none. They must ascend.
    #[doc(hidden)]
    pub fn of(indexes: impl Iterator<Item = TaskIndex>) -> Option<Self> {
        let single = |(index, position)| Run { first: index, last: index, step: 1, position };
        let runs = join_touching(indexes.zip(0..).map(single).collect());
        (!runs.is_empty()).then_some(Self { runs })
    }

    pub fn count(&self) -> u32 {
        self.runs.last().map_or(0, |run| run.position + run.count() as u32)
    }

    pub fn index_at(&self, position: u32) -> Option<TaskIndex> {
        let run = self.runs[self.runs.partition_point(|run| run.position <= position) - 1];
        let offset = position - run.position;
        (u64::from(offset) < run.count()).then(|| run.first + offset * run.step)
    }

    pub fn position_of(&self, index: TaskIndex) -> Option<u32> {
        let position = self.count_below(index);
        (self.index_at(position) == Some(index)).then_some(position)
    }

    /// How many of the indexes are lower than `index`.
    pub fn count_below(&self, index: TaskIndex) -> u32 {
        match self.runs.get(self.runs.partition_point(|run| run.last < index)) {
            Some(run) => run.position + index.saturating_sub(run.first).div_ceil(run.step),
            None => self.count(),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = TaskIndex> {
        self.runs.iter().flat_map(|run| run.indexes())
    }
}

impl FromStr for TaskSet {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let mut runs = text.split(',').map(str::parse).collect::<Result<Vec<Run>, _>>()?;
        runs.sort_by_key(|run| run.first);
        let mut runs = join_touching(runs);
        if runs.windows(2).any(|pair| pair[1].first <= pair[0].last) {
            runs = merge_interleaved(&runs)?;
        }
        let count: u64 = runs.iter().map(|run| run.count()).sum();
        if count > u64::from(limits::ARRAY_TASKS) || runs.len() > limits::ARRAY_RANGES {
            return Err(invalid!(
                "the array has {count} tasks in {} ranges; the limits are {} and {}, so split it into several jobs",
                runs.len(),
                limits::ARRAY_TASKS,
                limits::ARRAY_RANGES
            ));
        }
        let mut position = 0;
        for run in &mut runs {
            run.position = position;
            position += run.count() as u32;
        }
        Ok(Self { runs })
    }
}

fn join_touching(mut sorted: Vec<Run>) -> Vec<Run> {
    sorted.dedup_by(|next, kept| {
        let joins = kept.step == 1 && next.step == 1 && next.first <= kept.last.saturating_add(1);
        if joins {
            kept.last = kept.last.max(next.last);
        }
        joins
    });
    sorted
}

fn merge_interleaved(runs: &[Run]) -> Result<Vec<Run>, Invalid> {
    if runs.iter().map(|run| run.count()).sum::<u64>() > limits::ARRAY_RANGES as u64 {
        return Err(invalid!(
            "stepped ranges may overlap only in an array of up to {} tasks; write ranges that do not overlap",
            limits::ARRAY_RANGES
        ));
    }
    let mut indexes: Vec<_> = runs.iter().flat_map(|run| run.indexes()).collect();
    indexes.sort_unstable();
    let single = |index| Run { first: index, last: index, step: 1, position: 0 };
    Ok(join_touching(indexes.into_iter().map(single).collect()))
}

impl fmt::Display for TaskSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for &Run { first, last, step, position } in &self.runs {
            write!(f, "{}{first}", if position == 0 { "" } else { "," })?;
            match step {
                _ if first == last => {}
                1 => write!(f, "-{last}")?,
                _ => write!(f, "-{last}:{step}")?,
            }
        }
        Ok(())
    }
}

impl TryFrom<String> for TaskSet {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        text.parse()
    }
}

impl From<TaskSet> for String {
    fn from(tasks: TaskSet) -> Self {
        tasks.to_string()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn agrees_with_a_plain_set() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut parts, mut plain) = (Vec::new(), BTreeSet::new());
            for _ in 0..random.usize(1..5) {
                let first = random.u32(0..60);
                let (last, step) = (first + random.u32(0..15), random.u32(1..4));
                parts.push(format!("{first}-{last}:{step}"));
                plain.extend((first..=last).step_by(step as usize));
            }
            let tasks: TaskSet = parts.join(",").parse().unwrap();
            let plain = Vec::from_iter(plain);
            assert_eq!(Vec::from_iter(tasks.iter()), plain, "seed {seed}");
            assert_eq!(Vec::from_iter(tasks.to_string().parse::<TaskSet>().unwrap().iter()), plain);
            for n in 0..80 {
                assert_eq!(tasks.index_at(n), plain.get(n as usize).copied(), "seed {seed}");
                assert_eq!(tasks.position_of(n), plain.binary_search(&n).ok().map(|at| at as u32));
            }
        }
    }

    #[test]
    fn bad_ranges_are_refused() {
        for bad in ["", "5-1", "1-9:0", "a-b", "1,,2", "0-4294967295", "0-99999999:2,1-99999999:2"]
        {
            assert!(bad.parse::<TaskSet>().is_err(), "{bad}");
        }
    }
}
