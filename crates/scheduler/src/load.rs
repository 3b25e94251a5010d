//! The measure in which use, shares and limits are counted.

use std::ops::{Add, AddAssign, Sub, SubAssign};

use rota_model::Amount;

/// How many resources a [`Load`] has.
pub(crate) const RESOURCES: usize = 4;

/// An [`Amount`], with all named resources together as a fourth resource.
///
/// Sums stop at `u64::MAX`, which stands for "no bound". Subtracting more than there is panics,
/// since it means that something was freed twice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    pub cpu_milli: u64,
    pub memory_mib: u64,
    pub gpu_milli: u64,
    pub named: u64,
}

impl Load {
    pub const ZERO: Self = Self::from_array([0; RESOURCES]);
    pub const UNBOUNDED: Self = Self::from_array([u64::MAX; RESOURCES]);

    pub fn new(amount: Amount, named: u64) -> Self {
        let Amount { cpu_milli, memory_mib, gpu_milli } = amount;
        Self { cpu_milli, memory_mib, gpu_milli, named }
    }

    /// The three built-in resources.
    pub fn amount(self) -> Amount {
        let Self { cpu_milli, memory_mib, gpu_milli, named: _ } = self;
        Amount { cpu_milli, memory_mib, gpu_milli }
    }

    pub(crate) const fn from_array(parts: [u64; RESOURCES]) -> Self {
        let [cpu_milli, memory_mib, gpu_milli, named] = parts;
        Self { cpu_milli, memory_mib, gpu_milli, named }
    }

    #[inline]
    pub(crate) fn to_array(self) -> [u64; RESOURCES] {
        [self.cpu_milli, self.memory_mib, self.gpu_milli, self.named]
    }

    /// Combines two loads resource by resource.
    #[inline]
    pub(crate) fn zip(self, other: Self, combine: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            cpu_milli: combine(self.cpu_milli, other.cpu_milli),
            memory_mib: combine(self.memory_mib, other.memory_mib),
            gpu_milli: combine(self.gpu_milli, other.gpu_milli),
            named: combine(self.named, other.named),
        }
    }

    pub(crate) fn times(self, count: u64) -> Self {
        Self::from_array(self.to_array().map(|part| part.saturating_mul(count)))
    }

    #[inline]
    pub(crate) fn fits_in(self, room: Self) -> bool {
        self.cpu_milli <= room.cpu_milli
            && self.memory_mib <= room.memory_mib
            && self.gpu_milli <= room.gpu_milli
            && self.named <= room.named
    }

    /// By how much each resource passes `room`. A resource that fits counts as zero.
    pub(crate) fn excess_over(self, room: Self) -> Self {
        self.zip(room, u64::saturating_sub)
    }
}

impl Add for Load {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        self.zip(other, u64::saturating_add)
    }
}

impl Sub for Load {
    type Output = Self;

    #[inline]
    fn sub(self, other: Self) -> Self {
        self.zip(other, |total, part| total.checked_sub(part).expect("a load went below zero"))
    }
}

impl AddAssign for Load {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Load {
    #[inline]
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

/// The exact sum of the loads that are waited for.
///
/// Users may wait for more than a [`Load`] can hold, and a sum that had stopped at its top could
/// not be taken apart again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct WaitingLoad([u128; RESOURCES]);

impl WaitingLoad {
    #[inline]
    pub(crate) fn add(&mut self, each: Load, count: u64) {
        for (total, part) in self.0.iter_mut().zip(each.to_array()) {
            *total += u128::from(part) * u128::from(count);
        }
    }

    #[inline]
    pub(crate) fn subtract(&mut self, each: Load, count: u64) {
        for (total, part) in self.0.iter_mut().zip(each.to_array()) {
            let less = u128::from(part) * u128::from(count);
            *total = total.checked_sub(less).expect("a waiting load went below zero");
        }
    }

    /// The sum, with a resource that is too large given as "no bound".
    pub(crate) fn load(self) -> Load {
        Load::from_array(self.0.map(|total| u64::try_from(total).unwrap_or(u64::MAX)))
    }
}

/// Measures loads against one total, such as the cluster's capacity.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Scale {
    /// One over each resource of the total, or zero for a resource that the total lacks.
    reciprocals: [f64; RESOURCES],
}

impl Scale {
    pub(crate) fn of(total: Load) -> Self {
        let reciprocal = |part: u64| if part == 0 { 0.0 } else { 1.0 / part as f64 };
        Self { reciprocals: total.to_array().map(reciprocal) }
    }

    /// The load's dominant share: the largest fraction that it is of any resource of the total.
    #[inline]
    pub(crate) fn dominant(&self, load: Load) -> f64 {
        let mut largest = 0.0;
        for (part, reciprocal) in load.to_array().into_iter().zip(self.reciprocals) {
            // Through `i64`, the conversion is one instruction.
            let fraction = part.min(i64::MAX as u64) as i64 as f64 * reciprocal;
            if fraction > largest {
                largest = fraction;
            }
        }
        largest
    }
}
