//! Fair shares of a tree of pools, by dominant resource fairness (Ghodsi et al., NSDI 2011).
//!
//! A contender's *want* is its demand, shrunk in proportion until it is within its maximum. Its
//! share is a fraction of its want. Siblings start at their minimums, and then rise together, so
//! that each has the same dominant share for its weight, until a resource runs out.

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

/// Each contender's share of `total`.
pub fn shares(total: Load, contenders: &[Contender]) -> Vec<Load> {
    let total = vector(total);
    let wants = wants(total, contenders);
    let mut top_level = Vec::new();
    let mut children = vec![Vec::new(); contenders.len()];
    for (position, contender) in contenders.iter().enumerate() {
        match contender.parent {
            Some(parent) => children[parent].push(position),
            None => top_level.push(position),
        }
    }

    let divide_among = |family: &[usize], room: Vector, shares: &mut [Vector]| {
        let sibling =
            |&position: &usize| Sibling::new(&contenders[position], wants[position], total);
        let mut siblings: Vec<_> = family.iter().map(sibling).collect();
        divide(room, &mut siblings);
        for (&position, sibling) in family.iter().zip(siblings) {
            shares[position] = scaled(sibling.want, sibling.fraction);
        }
    };
    let mut shares = vec![[0.0; RESOURCES]; contenders.len()];
    divide_among(&top_level, total, &mut shares);
    for (parent, family) in children.iter().enumerate() {
        divide_among(family, shares[parent], &mut shares);
    }

    let round_down = |part: f64| (part * (1.0 + RELATIVE_NUDGE) + ABSOLUTE_NUDGE) as u64;
    shares.into_iter().map(|share| Load::from_array(share.map(round_down))).collect()
}

/// Each contender's want, its children's included.
fn wants(total: Vector, contenders: &[Contender]) -> Vec<Vector> {
    let mut wants: Vec<_> = contenders.iter().map(|contender| vector(contender.demand)).collect();
    for (position, contender) in contenders.iter().enumerate().rev() {
        let demand = wants[position];
        let mut want = scaled(demand, largest_fraction(demand, vector(contender.max)));
        if contender.weight == 0.0 {
            want = scaled(want, fraction_at_min(want, contender, total));
        }
        wants[position] = want;
        if let Some(parent) = contender.parent {
            wants[parent] = added(wants[parent], want);
        }
    }
    wants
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
    shares.fold([0.0; RESOURCES], added)
}

fn added(first: Vector, second: Vector) -> Vector {
    array::from_fn(|part| first[part] + second[part])
}

fn scaled(vector: Vector, by: f64) -> Vector {
    vector.map(|part| part * by)
}

fn vector(load: Load) -> Vector {
    load.to_array().map(|part| part as f64)
}
