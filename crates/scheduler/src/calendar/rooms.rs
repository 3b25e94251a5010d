//! The arithmetic on rooms that calendars need. A resource that a room does not list counts as zero.

use rota_model::{Amount, Name, Resources};
use smallvec::{SmallVec, smallvec};

use crate::keys::CounterId;
use crate::room::{Room, quantity};

/// A ceiling limits the sum of GPUs and knows no devices, so that sum is its one counter.
const GPU_SUM: CounterId = 0;

impl Room {
    /// `count` times `resources` on one node, whose GPUs are the given thousandths of its devices.
    pub fn of(
        resources: &Resources,
        count: u64,
        devices: &[i32],
        mut counter_id: impl FnMut(&Name) -> CounterId,
    ) -> Self {
        let amount = resources.amount.times(count);
        let named = resources.named.iter().filter(|&(_, &each)| each > 0);
        let counter =
            |(name, each): (&Name, &u64)| (counter_id(name), quantity(each.saturating_mul(count)));
        Self {
            cpu_milli: quantity(amount.cpu_milli),
            memory_mib: quantity(amount.memory_mib),
            counters: named.map(counter).collect(),
            devices: devices.into(),
            gpu_models: None,
        }
    }

    /// An amount as a ceiling's calendar counts it.
    pub fn under_ceiling(amount: Amount) -> Self {
        Self {
            cpu_milli: quantity(amount.cpu_milli),
            memory_mib: quantity(amount.memory_mib),
            counters: smallvec![(GPU_SUM, quantity(amount.gpu_milli))],
            devices: SmallVec::new(),
            gpu_models: None,
        }
    }

    /// How many times `amount` fits in this room under a ceiling.
    pub fn copies_under_ceiling(&self, amount: Amount) -> u64 {
        let gpu_milli = self.counter(GPU_SUM).max(0) as u64;
        amount.copies_in(Amount { gpu_milli, ..self.amount() })
    }

    /// The thousandths of each GPU device.
    pub fn devices(&self) -> &[i32] {
        &self.devices
    }

    /// Whether it has as much as `wanted` of each resource that is wanted at all.
    pub fn covers(&self, wanted: &Self) -> bool {
        !self.lacks_some_of(wanted, wanted)
    }

    /// Whether it has less than `wanted` of some resource that `other` has some of.
    pub(crate) fn lacks_some_of(&self, wanted: &Self, other: &Self) -> bool {
        let lacks = |have: i64, want: i64, others: i64| want > 0 && others > 0 && have < want;
        let lacks_counter =
            |&(id, want): &(CounterId, i64)| lacks(self.counter(id), want, other.counter(id));
        let lacks_device =
            |device| lacks(self.device(device), wanted.device(device), other.device(device));
        lacks(self.cpu_milli, wanted.cpu_milli, other.cpu_milli)
            || lacks(self.memory_mib, wanted.memory_mib, other.memory_mib)
            || wanted.counters.iter().any(lacks_counter)
            || (0..wanted.devices.len()).any(lacks_device)
    }

    /// Takes the larger of the two in each resource.
    pub(crate) fn raise_to(&mut self, other: &Self) {
        self.combine(other, i64::max);
    }

    /// Takes the smaller of the two in each resource.
    pub(crate) fn lower_to(&mut self, other: &Self) {
        self.combine(other, i64::min);
    }

    #[inline]
    fn combine(&mut self, other: &Self, choose: fn(i64, i64) -> i64) {
        self.cpu_milli = choose(self.cpu_milli, other.cpu_milli);
        self.memory_mib = choose(self.memory_mib, other.memory_mib);
        for &(id, _) in &other.counters {
            if self.counters.iter().all(|&(own, _)| own != id) {
                self.counters.push((id, 0));
            }
        }
        for (id, count) in &mut self.counters {
            *count = choose(*count, other.counter(*id));
        }
        if self.devices.len() < other.devices.len() {
            self.devices.resize(other.devices.len(), 0);
        }
        for (device, part) in self.devices.iter_mut().enumerate() {
            *part = choose((*part).into(), other.device(device)) as i32;
        }
    }

    fn device(&self, device: usize) -> i64 {
        self.devices.get(device).map_or(0, |&part| part.into())
    }
}
