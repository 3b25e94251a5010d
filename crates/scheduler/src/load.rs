//! The measure of fairness: an [`Amount`], with all named resources together as a fourth part.

use std::array;
use std::ops::{Add, AddAssign, Sub, SubAssign};

use rota_model::Amount;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load(pub [u64; 4]);

impl Load {
    pub const ZERO: Self = Self([0; 4]);
    pub const UNBOUNDED: Self = Self([u64::MAX; 4]);

    pub fn new(amount: Amount, named: u64) -> Self {
        Self([amount.cpu_milli, amount.memory_mib, amount.gpu_milli, named])
    }

    pub fn amount(self) -> Amount {
        Amount::from_array([self.0[0], self.0[1], self.0[2]])
    }

    pub(crate) fn times(self, count: u64) -> Self {
        Self(self.0.map(|part| part.saturating_mul(count)))
    }

    pub(crate) fn fits_in(self, room: Self) -> bool {
        (0..4).all(|part| self.0[part] <= room.0[part])
    }
}

impl Add for Load {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(array::from_fn(|part| self.0[part].saturating_add(other.0[part])))
    }
}

impl Sub for Load {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(array::from_fn(|part| self.0[part].saturating_sub(other.0[part])))
    }
}

impl AddAssign for Load {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Load {
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

/// Turns a load into its largest fraction of some total. A part that the total lacks is left out.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Scale([f64; 4]);

impl Scale {
    pub(crate) fn of(total: Load) -> Self {
        Self(total.0.map(|part| if part == 0 { 0.0 } else { 1.0 / part as f64 }))
    }

    #[inline]
    pub(crate) fn dominant(&self, load: Load) -> f64 {
        // Through `i64`, the conversion is one instruction.
        let fraction = |part: usize| load.0[part].min(i64::MAX as u64) as i64 as f64 * self.0[part];
        (0..4).map(fraction).fold(0.0, |most, next| if next > most { next } else { most })
    }
}
