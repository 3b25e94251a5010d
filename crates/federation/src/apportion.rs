//! Dividing a whole number, by the method of the largest remainder.

use std::cmp::Reverse;

/// Divides `count` in these proportions, whose sum must be below 2^96. Each gets the floor of its
/// part, and the leftovers go one each to the largest remainders, the earliest first.
pub fn apportion(count: u32, proportions: &[u128]) -> Vec<u32> {
    let sum: u128 = proportions.iter().sum();
    if sum == 0 {
        return vec![0; proportions.len()];
    }
    let mut parts = Vec::with_capacity(proportions.len());
    let mut by_remainder = Vec::with_capacity(proportions.len());
    for (index, proportion) in proportions.iter().enumerate() {
        let numerator = u128::from(count) * proportion;
        let floor = numerator / sum;
        parts.push(floor as u32);
        by_remainder.push((Reverse(numerator - floor * sum), index));
    }
    by_remainder.sort_unstable();
    let leftovers = count - parts.iter().sum::<u32>();
    for &(_, index) in &by_remainder[..leftovers as usize] {
        parts[index] += 1;
    }
    parts
}
