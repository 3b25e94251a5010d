//! Fair shares of a tree of pools, by dominant resource fairness (Ghodsi et al., NSDI 2011).
//!
//! Each contender has a *want*, and its share is a fraction of that. Siblings start at their
//! minimums, and then rise together, so that each has the same dominant share for its weight, until
//! a resource runs out.
//!
//! A parent wants what its children would take if they had the cluster to themselves. Their plain
//! sum would not do: one child's endless demand for CPUs would drown another's for a few GPUs.

use std::array;

pub use crate::load::Load;
use crate::load::RESOURCES;

/// A resource counts as used up when no more than this fraction of it is left.
const EXHAUSTED_WITHIN: f64 = 1e-12;
/// A share is raised by these before it is rounded down, so that one which is whole in exact
/// arithmetic stays whole.
const RELATIVE_NUDGE: f64 = 1e-11;
const ABSOLUTE_NUDGE: f64 = 1e-6;

/// A pool, or a user within one, that wants a share.
#[derive(Clone, Debug)]
pub struct Contender {
    /// The position of its parent, which must come earlier in the list.
    pub parent: Option<usize>,
    pub weight: f64,
    pub priority: i16,
    pub min: Load,
    pub max: Load,
    /// Its own demand, apart from its children's.
    pub demand: Load,
}

/// A [`Load`] that can hold fractions.
type Vector = [f64; RESOURCES];

const NOTHING: Vector = [0.0; RESOURCES];

/// Each contender's share of `total`.
pub fn shares(total: Load, contenders: &[Contender]) -> Vec<Load> {
    let mut division = Division::new(vector(total), contenders);
    for position in (0..contenders.len()).rev() {
        division.work_out_want(position);
    }
    division.share_out_top_level();
    for position in 0..contenders.len() {
        division.share_out_below(position);
    }
    let round_down = |part: f64| (part * (1.0 + RELATIVE_NUDGE) + ABSOLUTE_NUDGE) as u64;
    division.shares.into_iter().map(|share| Load::from_array(share.map(round_down))).collect()
}

/// The work of [`shares`]. Wants go up the tree, and then shares come down it.
struct Division<'a> {
    total: Vector,
    contenders: &'a [Contender],
    top_level: Vec<usize>,
    children: Vec<Vec<usize>>,
    wants: Vec<Vector>,
    shares: Vec<Vector>,
    /// What is in nobody's share so far.
    unassigned: Vector,
}

impl<'a> Division<'a> {
    fn new(total: Vector, contenders: &'a [Contender]) -> Self {
        let mut top_level = Vec::new();
        let mut children = vec![Vec::new(); contenders.len()];
        for (position, contender) in contenders.iter().enumerate() {
            match contender.parent {
                Some(parent) => children[parent].push(position),
                None => top_level.push(position),
            }
        }
        let zeros = vec![NOTHING; contenders.len()];
        Self {
            total,
            contenders,
            top_level,
            children,
            wants: zeros.clone(),
            shares: zeros,
            unassigned: total,
        }
    }

    /// Sets a contender's want. Its children's must have been set.
    fn work_out_want(&mut self, position: usize) {
        let contender = &self.contenders[position];
        let max = vector(contender.max);
        let if_alone = self.divided(least(self.total, max), &self.children[position]);
        let demand = if_alone.into_iter().fold(vector(contender.demand), added);
        let want = scaled(demand, largest_fraction(demand, max));
        let is_only_min = contender.weight == 0.0;
        let fraction = if is_only_min { fraction_at_min(want, contender, self.total) } else { 1.0 };
        self.wants[position] = scaled(want, fraction);
    }

    fn share_out_top_level(&mut self) {
        for (&position, share) in
            self.top_level.iter().zip(self.divided(self.total, &self.top_level))
        {
            self.shares[position] = share;
            self.unassigned = less(self.unassigned, share);
        }
    }

    /// Divides a parent's share among its children.
    ///
    /// At this size they may want the resources in other proportions than they would alone. So they
    /// may also take what is unassigned, and the parent's share becomes the sum of theirs.
    fn share_out_below(&mut self, parent: usize) {
        if self.children[parent].is_empty() {
            return;
        }
        let before = self.shares[parent];
        let mut extra = self.unassigned;
        for position in self.lineage(parent) {
            let contender = &self.contenders[position];
            let headroom = less(vector(contender.max), self.shares[position]);
            extra = if contender.weight == 0.0 { NOTHING } else { least(extra, headroom) };
        }
        let mut after = NOTHING;
        let family = &self.children[parent];
        for (&child, share) in family.iter().zip(self.divided(added(before, extra), family)) {
            self.shares[child] = share;
            after = added(after, share);
        }

        // A parent that has a demand of its own keeps what its children leave.
        if self.contenders[parent].demand != Load::ZERO {
            after = added(after, less(before, after));
        }
        self.unassigned = less(added(self.unassigned, before), after);
        for position in self.lineage(parent) {
            self.shares[position] = less(added(self.shares[position], after), before);
        }
    }

    /// The contender, then its ancestors.
    fn lineage(&self, position: usize) -> impl Iterator<Item = usize> + use<'a> {
        let contenders = self.contenders;
        std::iter::successors(Some(position), move |&child| contenders[child].parent)
    }

    /// The share of `room` that each of a family gets.
    fn divided(&self, room: Vector, family: &[usize]) -> Vec<Vector> {
        let sibling = |&position: &usize| {
            Sibling::new(&self.contenders[position], self.wants[position], self.total)
        };
        let mut siblings: Vec<_> = family.iter().map(sibling).collect();
        divide(room, &mut siblings);
        siblings.iter().map(|sibling| scaled(sibling.want, sibling.fraction)).collect()
    }
}

/// One of the contenders among whom a parent's share is being divided.
struct Sibling {
    want: Vector,
    /// The fraction of its want that it has been given so far.
    fraction: f64,
    /// The fraction that each unit of the siblings' common level gives it.
    rate: f64,
    priority: i16,
}

impl Sibling {
    fn new(contender: &Contender, want: Vector, total: Vector) -> Self {
        let resource = dominant_resource(want, total);
        let dominant = want[resource] / total[resource];
        Self {
            want,
            fraction: fraction_at_min(want, contender, total),
            rate: if dominant > 0.0 { contender.weight / dominant } else { 0.0 },
            priority: contender.priority,
        }
    }

    fn fraction_at(&self, level: f64) -> f64 {
        (level * self.rate).clamp(self.fraction, 1.0)
    }

    /// Whether it wants more, and wants none of the resources that are `exhausted`.
    fn can_rise(&self, exhausted: [bool; RESOURCES]) -> bool {
        let is_stopped = (0..RESOURCES).any(|part| exhausted[part] && self.want[part] > 0.0);
        self.rate > 0.0 && self.fraction < 1.0 && !is_stopped
    }
}

fn divide(room: Vector, siblings: &mut [Sibling]) {
    // Minimums that do not all fit shrink by one factor.
    let shrink = largest_fraction(sum(siblings, |sibling| sibling.fraction), room);
    for sibling in siblings.iter_mut() {
        sibling.fraction *= shrink;
    }

    let mut priorities: Vec<_> = siblings.iter().map(|sibling| sibling.priority).collect();
    priorities.sort_unstable();
    priorities.dedup();
    for &priority in priorities.iter().rev() {
        // Each round runs one resource out, or satisfies everyone.
        for _ in 0..=RESOURCES {
            let used = sum(siblings, |sibling| sibling.fraction);
            let exhausted =
                array::from_fn(|part| used[part] >= room[part] * (1.0 - EXHAUSTED_WITHIN));
            raise(room, siblings, |sibling| {
                sibling.priority == priority && sibling.can_rise(exhausted)
            });
        }
    }
}

/// Lifts the siblings that are rising to the highest common level that fits in `room`.
fn raise(room: Vector, siblings: &mut [Sibling], is_rising: impl Fn(&Sibling) -> bool) {
    let rising = siblings.iter().filter(|sibling| is_rising(sibling));
    let Some(all_satisfied_at) = rising.map(|sibling| 1.0 / sibling.rate).reduce(f64::max) else {
        return;
    };
    let before = sum(siblings, |sibling| sibling.fraction);
    let fits = |level| {
        let used = sum(siblings, |sibling| {
            if is_rising(sibling) { sibling.fraction_at(level) } else { sibling.fraction }
        });
        (0..RESOURCES).all(|part| used[part] <= room[part].max(before[part]))
    };

    // Positive floats sort as their bits do, so this finds the level to the last place.
    let mut low = 0;
    let mut high = (2.0 * all_satisfied_at).to_bits();
    if fits(f64::from_bits(high)) {
        low = high;
    }
    while low < high {
        let middle = low + (high - low).div_ceil(2);
        if fits(f64::from_bits(middle)) {
            low = middle;
        } else {
            high = middle - 1;
        }
    }
    for sibling in siblings.iter_mut().filter(|sibling| is_rising(sibling)) {
        sibling.fraction = sibling.fraction_at(f64::from_bits(low));
    }
}

/// The fraction of `want` that meets the contender's minimum in its dominant resource.
fn fraction_at_min(want: Vector, contender: &Contender, total: Vector) -> f64 {
    let resource = dominant_resource(want, total);
    if want[resource] == 0.0 {
        return 0.0;
    }
    (vector(contender.min)[resource] / want[resource]).min(1.0)
}

/// The resource of which `want` is the largest part of `total`.
fn dominant_resource(want: Vector, total: Vector) -> usize {
    let share = |part: usize| if total[part] > 0.0 { want[part] / total[part] } else { 0.0 };
    (1..RESOURCES).fold(0, |most, part| if share(part) > share(most) { part } else { most })
}

/// The largest fraction of `want`, up to all of it, that fits in `room`.
fn largest_fraction(want: Vector, room: Vector) -> f64 {
    let wanted = (0..RESOURCES).filter(|&part| want[part] > 0.0);
    wanted.map(|part| room[part] / want[part]).fold(1.0, f64::min)
}

/// What the siblings use together, if each has the given fraction of its want.
fn sum(siblings: &[Sibling], fraction: impl Fn(&Sibling) -> f64) -> Vector {
    let shares = siblings.iter().map(|sibling| scaled(sibling.want, fraction(sibling)));
    shares.fold(NOTHING, added)
}

fn added(first: Vector, second: Vector) -> Vector {
    array::from_fn(|part| first[part] + second[part])
}

/// What `first` has beyond `second`, of each resource.
fn less(first: Vector, second: Vector) -> Vector {
    array::from_fn(|part| (first[part] - second[part]).max(0.0))
}

fn least(first: Vector, second: Vector) -> Vector {
    array::from_fn(|part| first[part].min(second[part]))
}

fn scaled(vector: Vector, by: f64) -> Vector {
    vector.map(|part| part * by)
}

fn vector(load: Load) -> Vector {
    load.to_array().map(|part| part as f64)
}
