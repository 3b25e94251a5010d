//! The share of an amount: its largest fraction of a capacity, over the three resources.

use rota_model::{Amount, Run};

use crate::time::least_common_multiple;

const RESOURCES: usize = 3;
/// Shares are exact unless the least common multiple of the capacity's parts is past this.
const LARGEST_DENOMINATOR: u128 = 1 << 56;

/// Measures shares of one capacity, as numerators over a common denominator.
#[derive(Clone, Copy)]
pub(crate) struct Scale {
    /// The share of one unit of each resource.
    weights: [u64; RESOURCES],
}

impl Scale {
    pub(crate) fn of(capacity: Amount) -> Self {
        let parts = capacity.to_array().map(u128::from);
        let mut denominator = 1;
        for part in parts.into_iter().filter(|&part| part > 0) {
            denominator = least_common_multiple(denominator, part).min(LARGEST_DENOMINATOR);
        }
        Self { weights: parts.map(|part| denominator.checked_div(part).unwrap_or(0) as u64) }
    }

    #[inline]
    pub(crate) fn share(self, amount: Amount) -> u64 {
        self.weigh(amount, 0).max(self.weigh(amount, 1)).max(self.weigh(amount, 2))
    }

    /// The share of a run's amount, times its length.
    #[inline]
    pub(crate) fn cost(self, run: Run) -> u128 {
        u128::from(self.share(run.amount)) * u128::from(run.end.abs_diff(run.start))
    }

    /// The least by which adding `amount` to anything can raise its share.
    pub(crate) fn least_rise(self, amount: Amount) -> u64 {
        let offered = (0..RESOURCES).filter(|&resource| self.weights[resource] > 0);
        offered.map(|resource| self.weigh(amount, resource)).min().unwrap_or(0)
    }

    /// By how much `extra` raises the share of every amount from `low` to `peak`, if that is one
    /// figure. It is when the same resource is the largest throughout, with `extra` and without.
    pub(crate) fn uniform_rise(self, low: Amount, peak: Amount, extra: Amount) -> Option<u64> {
        let dominant = (0..RESOURCES).find(|&resource| {
            self.dominates(resource, low, peak)
                && self.dominates(resource, low + extra, peak + extra)
        })?;
        let overflows = self.share(peak + extra) == u64::MAX;
        (!overflows).then(|| self.weigh(extra, dominant))
    }

    fn dominates(self, resource: usize, low: Amount, peak: Amount) -> bool {
        let mut others = (0..RESOURCES).filter(|&other| other != resource);
        others.all(|other| self.weigh(peak, other) <= self.weigh(low, resource))
    }

    #[inline]
    fn weigh(self, amount: Amount, resource: usize) -> u64 {
        amount.to_array()[resource].saturating_mul(self.weights[resource])
    }
}
