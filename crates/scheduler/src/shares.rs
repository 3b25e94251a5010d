//! Fair shares of a tree of claims, by dominant resource fairness (Ghodsi et al., NSDI 2011).

use std::array;

pub use crate::load::Load;

/// A pool, or a user within one.
#[derive(Clone, Debug)]
pub struct Claim {
    /// The index of an earlier claim.
    pub parent: Option<usize>,
    pub weight: f64,
    pub priority: i16,
    pub min: Load,
    pub max: Load,
    /// Its own, beside its children's.
    pub demand: Load,
}

type Vector = [f64; 4];

/// Each claim's share of `total`.
pub fn shares(total: Load, claims: &[Claim]) -> Vec<Load> {
    let total = vector(total);
    let mut wants: Vec<_> = claims.iter().map(|claim| vector(claim.demand)).collect();
    let mut children = vec![Vec::new(); claims.len() + 1];
    for (at, claim) in claims.iter().enumerate().rev() {
        wants[at] = scaled(wants[at], largest_fraction(wants[at], vector(claim.max)));
        if claim.weight == 0.0 {
            wants[at] = scaled(wants[at], fraction_at_min(wants[at], claim, total));
        }
        if let Some(parent) = claim.parent {
            wants[parent] = array::from_fn(|part| wants[parent][part] + wants[at][part]);
        }
        children[claim.parent.map_or(0, |parent| parent + 1)].push(at);
    }

    let mut shares = vec![[0.0; 4]; claims.len()];
    for (family, members) in children.iter().enumerate() {
        let room = family.checked_sub(1).map_or(total, |parent| shares[parent]);
        let mut siblings: Vec<_> =
            members.iter().map(|&at| Sibling::new(&claims[at], wants[at], total)).collect();
        divide(room, &mut siblings);
        for (&at, sibling) in members.iter().zip(siblings) {
            shares[at] = scaled(sibling.want, sibling.fraction);
        }
    }
    // The nudge keeps a share that is whole in exact arithmetic from rounding down.
    let round = |part: f64| (part * (1.0 + 1e-11) + 1e-6) as u64;
    shares.into_iter().map(|share| Load(share.map(round))).collect()
}

struct Sibling {
    want: Vector,
    /// Of its want.
    fraction: f64,
    /// The fraction that each unit of the common level gives it.
    rate: f64,
    priority: i16,
}

impl Sibling {
    fn new(claim: &Claim, want: Vector, total: Vector) -> Self {
        let part = dominant_part(want, total);
        let dominant = want[part] / total[part];
        let rate = if dominant > 0.0 { claim.weight / dominant } else { 0.0 };
        Self { want, fraction: fraction_at_min(want, claim, total), rate, priority: claim.priority }
    }

    fn fraction_at(&self, level: f64) -> f64 {
        (level * self.rate).clamp(self.fraction, 1.0)
    }
}

fn divide(room: Vector, siblings: &mut [Sibling]) {
    let squeeze = largest_fraction(sum(siblings, |sibling| sibling.fraction), room);
    siblings.iter_mut().for_each(|sibling| sibling.fraction *= squeeze);

    let mut priorities: Vec<_> = siblings.iter().map(|sibling| sibling.priority).collect();
    priorities.sort_unstable();
    priorities.dedup();
    for &priority in priorities.iter().rev() {
        // Each round runs one resource out, or satisfies everyone.
        for _ in 0..=room.len() {
            let used = sum(siblings, |sibling| sibling.fraction);
            let gone: [bool; 4] = array::from_fn(|part| used[part] >= room[part] * (1.0 - 1e-12));
            raise(room, siblings, |sibling| {
                sibling.priority == priority
                    && sibling.rate > 0.0
                    && sibling.fraction < 1.0
                    && (0..4).all(|part| !gone[part] || sibling.want[part] == 0.0)
            });
        }
    }
}

/// Lifts the siblings that are `rising` to the highest common level that fits in `room`.
fn raise(room: Vector, siblings: &mut [Sibling], rising: impl Fn(&Sibling) -> bool) {
    let satisfied_at = siblings.iter().filter(|it| rising(it)).map(|it| 1.0 / it.rate);
    let Some(top) = satisfied_at.reduce(f64::max) else { return };
    let before = sum(siblings, |sibling| sibling.fraction);
    let fits = |level| {
        let used = sum(siblings, |it| if rising(it) { it.fraction_at(level) } else { it.fraction });
        (0..4).all(|part| used[part] <= room[part].max(before[part]))
    };
    // Positive floats sort as their bits do, so this finds the level to the last place.
    let (mut low, mut high) = (0, (2.0 * top).to_bits());
    while low < high {
        let middle = low + (high - low).div_ceil(2);
        (low, high) = if fits(f64::from_bits(middle)) { (middle, high) } else { (low, middle - 1) };
    }
    for sibling in siblings.iter_mut().filter(|it| rising(it)) {
        sibling.fraction = sibling.fraction_at(f64::from_bits(low));
    }
}

fn fraction_at_min(want: Vector, claim: &Claim, total: Vector) -> f64 {
    let part = dominant_part(want, total);
    if want[part] == 0.0 { 0.0 } else { (claim.min.0[part] as f64 / want[part]).min(1.0) }
}

fn dominant_part(want: Vector, total: Vector) -> usize {
    let share = |part: usize| if total[part] > 0.0 { want[part] / total[part] } else { 0.0 };
    (1..4).fold(0, |most, part| if share(part) > share(most) { part } else { most })
}

/// The largest fraction of `want`, up to all of it, that fits in `room`.
fn largest_fraction(want: Vector, room: Vector) -> f64 {
    (0..4)
        .filter(|&part| want[part] > 0.0)
        .fold(1.0, |most, part| most.min(room[part] / want[part]))
}

fn sum(siblings: &[Sibling], fraction: impl Fn(&Sibling) -> f64) -> Vector {
    siblings.iter().fold([0.0; 4], |sum, sibling| {
        let share = scaled(sibling.want, fraction(sibling));
        array::from_fn(|part| sum[part] + share[part])
    })
}

fn scaled(vector: Vector, by: f64) -> Vector {
    vector.map(|part| part * by)
}

fn vector(load: Load) -> Vector {
    load.0.map(|part| part as f64)
}
