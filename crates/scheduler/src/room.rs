//! What one grant needs, and the room that one node has for it.

use rota_model::Amount;
use smallvec::SmallVec;

use crate::load::Load;

/// A named resource, numbered when it is first seen.
pub(crate) type CounterId = u32;
pub(crate) type Counters = SmallVec<[(CounterId, i64); 2]>;

pub(crate) const WHOLE_GPU: i64 = 1000;

/// Clamps a quantity so that the sum over a million nodes, or grants, cannot overflow.
pub(crate) fn quantity(value: u64) -> i64 {
    value.min(1 << 42) as i64
}

/// Devices of one node, by their positions in its agent's list.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GpuSet(pub u64);

impl GpuSet {
    pub fn iter(self) -> impl Iterator<Item = usize> {
        (0..(u64::BITS - self.0.leading_zeros()) as usize).filter(move |at| self.0 >> at & 1 == 1)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Need {
    pub(crate) cpu_milli: i64,
    pub(crate) memory_mib: i64,
    pub(crate) gpu_milli: i64,
    pub(crate) counters: Counters,
}

impl Need {
    pub(crate) fn load(&self) -> Load {
        let named = self.counters.iter().map(|&(_, count)| count).sum();
        Load([self.cpu_milli, self.memory_mib, self.gpu_milli, named].map(|part| part as u64))
    }
}

/// A part is negative while a node that has shrunk still runs more than it now offers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Room {
    pub(crate) cpu_milli: i64,
    pub(crate) memory_mib: i64,
    pub(crate) counters: Counters,
    /// Thousandths of each device.
    pub(crate) devices: SmallVec<[i32; 4]>,
}

impl Room {
    #[inline]
    pub(crate) fn fits(&self, need: &Need) -> bool {
        need.cpu_milli <= self.cpu_milli.max(0)
            && need.memory_mib <= self.memory_mib.max(0)
            && need.counters.iter().all(|&(id, count)| count <= self.counter(id))
            && (need.gpu_milli == 0 || need.gpu_milli <= self.largest_gpu_ask())
    }

    /// How many grants would fit side by side.
    pub(crate) fn copies(&self, need: &Need) -> u64 {
        let within = |room: i64, each: i64| room.max(0).checked_div(each).unwrap_or(i64::MAX);
        let gpus = match need.gpu_milli {
            0 => i64::MAX,
            share @ ..WHOLE_GPU => self.devices.iter().map(|&it| within(it.into(), share)).sum(),
            whole => self.whole_devices() * WHOLE_GPU / whole,
        };
        let counters = need.counters.iter().map(|&(id, each)| within(self.counter(id), each));
        let built_in = within(self.cpu_milli, need.cpu_milli)
            .min(within(self.memory_mib, need.memory_mib))
            .min(gpus);
        counters.fold(built_in, i64::min) as u64
    }

    #[inline]
    pub(crate) fn counter(&self, id: CounterId) -> i64 {
        self.counters.iter().find(|counter| counter.0 == id).map_or(0, |counter| counter.1)
    }

    fn whole_devices(&self) -> i64 {
        self.devices.iter().filter(|&&free| i64::from(free) == WHOLE_GPU).count() as i64
    }

    /// The largest GPU request that fits: every whole device, or else the largest remainder.
    pub(crate) fn largest_gpu_ask(&self) -> i64 {
        match self.whole_devices() {
            0 => self.devices.iter().fold(0, |most, &free| most.max(free.into())),
            whole => whole * WHOLE_GPU,
        }
    }

    /// Whole devices from the front, or for a share the fullest device that holds it.
    pub(crate) fn pick_devices(&self, need: &Need) -> GpuSet {
        let each = need.gpu_milli.min(WHOLE_GPU);
        let usable = self.devices.iter().zip(0..).filter(|&(&free, _)| each <= free.into());
        GpuSet(match need.gpu_milli {
            0 => 0,
            ..WHOLE_GPU => usable.min().map_or(0, |(_, at)| 1 << at),
            whole => usable.take((whole / WHOLE_GPU) as usize).map(|(_, at)| 1 << at).sum(),
        })
    }

    #[inline]
    pub(crate) fn take(&mut self, need: &Need, gpus: GpuSet) {
        self.adjust(need, gpus, -1);
    }

    #[inline]
    pub(crate) fn give(&mut self, need: &Need, gpus: GpuSet) {
        self.adjust(need, gpus, 1);
    }

    /// Takes `need` on whichever devices suit it.
    pub(crate) fn take_any(&mut self, need: &Need) -> GpuSet {
        let gpus = self.pick_devices(need);
        self.take(need, gpus);
        gpus
    }

    #[inline]
    fn adjust(&mut self, need: &Need, gpus: GpuSet, sign: i64) {
        self.cpu_milli += sign * need.cpu_milli;
        self.memory_mib += sign * need.memory_mib;
        for &(id, count) in &need.counters {
            self.adjust_counter(id, sign * count);
        }
        for device in gpus.iter() {
            self.adjust_device(device, (sign * need.gpu_milli.min(WHOLE_GPU)) as i32);
        }
    }

    /// Adds all of `other`, times `sign`.
    pub(crate) fn merge(&mut self, other: &Self, sign: i64) {
        self.cpu_milli += sign * other.cpu_milli;
        self.memory_mib += sign * other.memory_mib;
        for &(id, count) in &other.counters {
            self.adjust_counter(id, sign * count);
        }
        for (device, &free) in other.devices.iter().enumerate() {
            self.adjust_device(device, sign as i32 * free);
        }
    }

    #[inline]
    fn adjust_counter(&mut self, id: CounterId, by: i64) {
        match self.counters.iter_mut().find(|counter| counter.0 == id) {
            Some(counter) => counter.1 += by,
            None => self.counters.push((id, by)),
        }
    }

    fn adjust_device(&mut self, device: usize, by: i32) {
        if self.devices.len() <= device {
            self.devices.resize(device + 1, 0);
        }
        self.devices[device] += by;
    }

    pub(crate) fn amount(&self) -> Amount {
        let gpu_milli = self.devices.iter().map(|&free| i64::from(free.max(0))).sum();
        Amount::from_array([self.cpu_milli, self.memory_mib, gpu_milli].map(|it| it.max(0) as u64))
    }

    pub(crate) fn load(&self) -> Load {
        Load::new(self.amount(), self.counters.iter().map(|&(_, count)| count.max(0) as u64).sum())
    }
}
