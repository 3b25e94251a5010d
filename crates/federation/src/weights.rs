//! Members' weights, as whole numbers, and choosing by them.

use rota_model::config::Weights;

use crate::Member;

/// Fractions are counted in thousandths, so that tenths add up exactly. This is 1.
pub(crate) const ONE: u64 = 1000;

pub(crate) fn thousandths(number: f64) -> u64 {
    (number * ONE as f64).round() as u64
}

/// A member's weight, in thousandths. With no weights, each has 1; one that is left out has 0.
pub(crate) fn weight(weights: Option<&Weights>, member: &Member) -> u64 {
    let Some(weights) = weights else { return ONE };
    weights.get(&member.name).copied().map_or(0, thousandths)
}

/// A random index, with odds in proportion to its weight. `None` if all are 0.
pub(crate) fn draw(weights: &[u64], rng: &mut fastrand::Rng) -> Option<usize> {
    let total: u64 = weights.iter().sum();
    let mut point = rng.u64(..total.max(1));
    for (index, &weight) in weights.iter().enumerate() {
        if point < weight {
            return Some(index);
        }
        point -= weight;
    }
    None
}
