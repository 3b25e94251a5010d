use std::cmp::Reverse;

/// Divides `count` in these proportions, whose sum must be below 2^96. Each gets the floor of its
/// part, and the leftovers go one each to the largest fractions, the earliest first.
pub fn apportion(count: u32, proportions: &[u128]) -> Vec<u32> {
    let (count, sum) = (u128::from(count), proportions.iter().sum::<u128>());
    if sum == 0 {
        return vec![0; proportions.len()];
    }
    let mut parts: Vec<_> = proportions.iter().map(|it| (count * it / sum) as u32).collect();
    let fraction = |at: usize| count * proportions[at] - u128::from(parts[at]) * sum;
    let mut by_fraction: Vec<_> = (0..parts.len()).map(|at| (Reverse(fraction(at)), at)).collect();
    by_fraction.sort_unstable();
    let leftovers = count as u32 - parts.iter().sum::<u32>();
    by_fraction.into_iter().take(leftovers as usize).for_each(|(_, at)| parts[at] += 1);
    parts
}
