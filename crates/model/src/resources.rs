//! Quantities of CPU, memory, GPUs and named resources.

use std::collections::BTreeMap;
use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Sub, SubAssign};

use serde::{Deserialize, Serialize};

use crate::Name;
use crate::units::{MIB_PER_GIB, MILLI_PER_UNIT, Mib, Milli};

/// A quantity of the three built-in resources.
///
/// The operators saturate, since amounts come from users.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Amount {
    pub cpu_milli: u64,
    pub memory_mib: u64,
    /// In a request: under 1000 is a share of one device, and more is whole devices.
    pub gpu_milli: u64,
}

impl Amount {
    pub const ZERO: Self = Self::from_array([0; 3]);
    pub const UNBOUNDED: Self = Self::from_array([u64::MAX; 3]);

    /// So many whole CPUs, and nothing else.
    pub const fn cpus(cpus: u64) -> Self {
        Self::from_array([cpus.saturating_mul(MILLI_PER_UNIT), 0, 0])
    }

    pub const fn with_memory_mib(self, memory_mib: u64) -> Self {
        Self { memory_mib, ..self }
    }

    /// From CPU, memory and GPU, in that order.
    pub const fn from_array([cpu_milli, memory_mib, gpu_milli]: [u64; 3]) -> Self {
        Self { cpu_milli, memory_mib, gpu_milli }
    }

    /// CPU, memory and GPU, in that order.
    #[inline]
    pub const fn to_array(self) -> [u64; 3] {
        [self.cpu_milli, self.memory_mib, self.gpu_milli]
    }

    #[inline]
    pub fn is_zero(self) -> bool {
        self == Self::ZERO
    }

    /// Whether `room` has enough of every resource.
    #[inline]
    pub fn fits_in(self, room: Self) -> bool {
        self.cpu_milli <= room.cpu_milli
            && self.memory_mib <= room.memory_mib
            && self.gpu_milli <= room.gpu_milli
    }

    #[inline]
    pub fn times(self, count: u64) -> Self {
        Self::from_array(self.to_array().map(|part| part.saturating_mul(count)))
    }

    /// How many of this amount fit in `room`; `u64::MAX` if it is zero.
    #[inline]
    pub fn copies_in(self, room: Self) -> u64 {
        let copies = room.zip(self, |room, each| room.checked_div(each).unwrap_or(u64::MAX));
        copies.cpu_milli.min(copies.memory_mib).min(copies.gpu_milli)
    }

    /// Rounds down for people to read: to tenths of a CPU or GPU, and past 10 GiB to whole GiB.
    #[doc(hidden)]
    pub fn rounded(self) -> Self {
        let unit = Self {
            cpu_milli: MILLI_PER_UNIT / 10,
            memory_mib: if self.memory_mib > 10 * MIB_PER_GIB { MIB_PER_GIB } else { 1 },
            gpu_milli: MILLI_PER_UNIT / 10,
        };
        self.zip(unit, |part, unit| part / unit * unit)
    }

    /// Combines two amounts resource by resource.
    #[inline]
    pub fn zip(self, other: Self, combine: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            cpu_milli: combine(self.cpu_milli, other.cpu_milli),
            memory_mib: combine(self.memory_mib, other.memory_mib),
            gpu_milli: combine(self.gpu_milli, other.gpu_milli),
        }
    }
}

impl Add for Amount {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        self.zip(other, u64::saturating_add)
    }
}

impl Sub for Amount {
    type Output = Self;

    #[inline]
    fn sub(self, other: Self) -> Self {
        self.zip(other, u64::saturating_sub)
    }
}

impl AddAssign for Amount {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Amount {
    #[inline]
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

impl Sum for Amount {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::ZERO, Add::add)
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plural = |milli| if milli == MILLI_PER_UNIT { "" } else { "s" };
        write!(f, "{} CPU{}", Milli(self.cpu_milli), plural(self.cpu_milli))?;
        if self.memory_mib > 0 {
            write!(f, ", {}", Mib(self.memory_mib))?;
        }
        if self.gpu_milli > 0 {
            write!(f, ", {} GPU{}", Milli(self.gpu_milli), plural(self.gpu_milli))?;
        }
        Ok(())
    }
}

/// The built-in resources, and any named counters such as licences or `map` slots.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Resources {
    pub amount: Amount,
    pub named: BTreeMap<Name, u64>,
}

impl From<Amount> for Resources {
    fn from(amount: Amount) -> Self {
        Self { amount, named: BTreeMap::new() }
    }
}

impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.amount.fmt(f)?;
        for (name, count) in &self.named {
            write!(f, ", {count} {name}")?;
        }
        Ok(())
    }
}
