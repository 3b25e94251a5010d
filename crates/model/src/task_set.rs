//! The indexes of an array's tasks.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Invalid, TaskIndex, invalid, limits};

/// The indexes of a job's tasks, such as `1-1000,2000-3000:10`, kept as ranges.
///
/// A task's *position* is its place in ascending order, from 0.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct TaskSet {
    /// Ascending, never empty, and each ends before the next begins.
    strides: Box<[Stride]>,
    /// The set as text, if it has many strides. A job shows that at each change.
    text: Option<Arc<str>>,
}

/// A set with more strides than this keeps its text.
const FEW_STRIDES: usize = 64;

/// The indexes `first`, `first + step` and so on, ending exactly at `last`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Stride {
    first: TaskIndex,
    last: TaskIndex,
    step: u32,
    /// The position of `first`.
    position: u32,
}

impl Stride {
    fn single(index: TaskIndex) -> Self {
        Self { first: index, last: index, step: 1, position: 0 }
    }

    fn count(self) -> u64 {
        u64::from((self.last - self.first) / self.step) + 1
    }

    fn indexes(self) -> impl Iterator<Item = TaskIndex> {
        (self.first..=self.last).step_by(self.step as usize)
    }
}

impl FromStr for Stride {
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
        let first = number(first)?;
        let last = number(last)?;
        let step = number(step)?;
        if last < first {
            return Err(invalid!("the range {text:?} runs backwards; write {last}-{first}"));
        }
        if step == 0 {
            return Err(invalid!("the range {text:?} has a step of 0; use 1 or more"));
        }
        let overshoot = (last - first) % step;
        Ok(Self { first, last: last - overshoot, step, position: 0 })
    }
}

impl TaskSet {
    /// The indexes from 0 up to `count`, and at least index 0.
    pub fn counted(count: u32) -> Self {
        Self::from_strides(vec![Stride { last: count.saturating_sub(1), ..Stride::single(0) }])
    }

    /// The set of these indexes, which must ascend. `None` if there are none.
    #[doc(hidden)]
    pub fn of(indexes: impl Iterator<Item = TaskIndex>) -> Option<Self> {
        let strides = join_touching(indexes.map(Stride::single));
        (!strides.is_empty()).then(|| Self::from_strides(strides))
    }

    /// Gives each of the strides, which ascend and do not overlap, its position.
    fn from_strides(mut strides: Vec<Stride>) -> Self {
        let mut position = 0;
        for stride in &mut strides {
            stride.position = position;
            position += stride.count() as u32;
        }
        let mut tasks = Self { strides: strides.into(), text: None };
        tasks.text = (tasks.ranges() > FEW_STRIDES).then(|| tasks.to_string().into());
        tasks
    }

    /// How many ranges it takes to write.
    pub(crate) fn ranges(&self) -> usize {
        self.strides.len()
    }

    /// How many indexes there are.
    pub fn count(&self) -> u32 {
        self.strides.last().map_or(0, |stride| stride.position + stride.count() as u32)
    }

    /// The index of the task at `position`, if there are that many.
    pub fn index_at(&self, position: u32) -> Option<TaskIndex> {
        let begun = self.strides.partition_point(|stride| stride.position <= position);
        let stride = self.strides[begun - 1];
        let offset = position - stride.position;
        (u64::from(offset) < stride.count()).then(|| stride.first + offset * stride.step)
    }

    /// The position of the task with this index, if there is one.
    pub fn position_of(&self, index: TaskIndex) -> Option<u32> {
        let position = self.count_below(index);
        (self.index_at(position) == Some(index)).then_some(position)
    }

    /// How many of the indexes are lower than `index`.
    pub fn count_below(&self, index: TaskIndex) -> u32 {
        let wholly_below = self.strides.partition_point(|stride| stride.last < index);
        match self.strides.get(wholly_below) {
            None => self.count(),
            Some(stride) if index <= stride.first => stride.position,
            Some(stride) => stride.position + (index - stride.first).div_ceil(stride.step),
        }
    }

    /// The indexes, in ascending order.
    pub fn iter(&self) -> impl Iterator<Item = TaskIndex> {
        self.strides.iter().flat_map(|stride| stride.indexes())
    }
}

impl FromStr for TaskSet {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let mut strides = text.split(',').map(str::parse).collect::<Result<Vec<Stride>, _>>()?;
        strides.sort_by_key(|stride| stride.first);
        let mut strides = join_touching(strides);
        if strides.windows(2).any(|pair| pair[1].first <= pair[0].last) {
            strides = merge_interleaved(&strides)?;
        }
        let count = count_of(&strides);
        if count > u64::from(limits::ARRAY_TASKS) {
            return Err(invalid!(
                "the array has {count} tasks, and the limit is {}; split it into several jobs",
                limits::ARRAY_TASKS
            ));
        }
        Ok(Self::from_strides(strides))
    }
}

fn count_of(strides: &[Stride]) -> u64 {
    strides.iter().map(|stride| stride.count()).sum()
}

/// Joins neighbours with a step of 1 that touch or overlap. They must be sorted by `first`.
fn join_touching(sorted: impl IntoIterator<Item = Stride>) -> Vec<Stride> {
    let mut joined = Vec::<Stride>::new();
    for next in sorted {
        if let Some(previous) = joined.last_mut()
            && previous.step == 1
            && next.step == 1
            && next.first <= previous.last.saturating_add(1)
        {
            previous.last = previous.last.max(next.last);
        } else {
            joined.push(next);
        }
    }
    joined
}

/// Turns strides that overlap into ones that do not, by listing every index.
fn merge_interleaved(strides: &[Stride]) -> Result<Vec<Stride>, Invalid> {
    if count_of(strides) > limits::INTERLEAVED_TASKS {
        return Err(invalid!(
            "stepped ranges may overlap only in an array of up to {} tasks; \
             write ranges that do not overlap",
            limits::INTERLEAVED_TASKS
        ));
    }
    // The next index of each stride, with the stride's place in the list.
    let firsts = strides.iter().enumerate().map(|(place, stride)| Reverse((stride.first, place)));
    let mut upcoming: BinaryHeap<_> = firsts.collect();
    let mut merged = Vec::<Stride>::new();
    while let Some(Reverse((index, place))) = upcoming.pop() {
        if index < strides[place].last {
            upcoming.push(Reverse((index + strides[place].step, place)));
        }
        match merged.last_mut() {
            Some(open) if index == open.last => {}
            Some(open) if open.first == open.last || index - open.last == open.step => {
                open.step = index - open.last;
                open.last = index;
            }
            _ => merged.push(Stride::single(index)),
        }
        if merged.len() > strides.len() + limits::INTERLEAVED_RANGES {
            return Err(invalid!(
                "the stepped ranges overlap, and together make more than {} separate ranges; \
                 submit each as a job of its own",
                limits::INTERLEAVED_RANGES
            ));
        }
    }
    Ok(merged)
}

impl fmt::Display for TaskSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(text) = &self.text {
            return f.write_str(text);
        }
        for &Stride { first, last, step, position } in &self.strides {
            if position > 0 {
                f.write_str(",")?;
            }
            if first == last {
                write!(f, "{first}")?;
            } else if step == 1 {
                write!(f, "{first}-{last}")?;
            } else {
                write!(f, "{first}-{last}:{step}")?;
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
            let mut parts = Vec::new();
            let mut plain = BTreeSet::new();
            for _ in 0..random.usize(1..5) {
                let first = random.u32(0..60);
                let last = first + random.u32(0..15);
                let step = random.u32(1..4);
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
    fn ranges_that_overlap_cost_what_was_typed_or_are_refused() {
        let even: TaskSet = "0-1999995:4,2-1999995:4".parse().unwrap();
        assert_eq!(even.to_string(), "0-1999994:2");
        let refusal = "0-1999995:4,1-1999995:4".parse::<TaskSet>().unwrap_err();
        assert!(refusal.0.contains("more than 1000 separate ranges"));
    }

    #[test]
    fn bad_ranges_are_refused() {
        for bad in ["", "5-1", "1-9:0", "a-b", "1,,2", "0-4294967295", "0-99999999:2,1-99999999:2"]
        {
            assert!(bad.parse::<TaskSet>().is_err(), "{bad}");
        }
    }
}
