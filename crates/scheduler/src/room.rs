//! What one grant needs, and the room that one node has for it.

use std::collections::BTreeMap;
use std::sync::Arc;

use rota_model::node::{GPU_MODEL_LABEL, NodeSpec};
use rota_model::{Amount, Name, Resources};
use smallvec::SmallVec;

use crate::gpu_models::suitable_devices;
use crate::keys::CounterId;
use crate::load::Load;

/// One GPU device, in the thousandths in which GPUs are counted.
pub(crate) const WHOLE_GPU: i64 = 1000;

/// The most of any resource on one node or in one grant. A million of these cannot overflow.
const LARGEST_QUANTITY: u64 = 1 << 42;

/// A quantity that a user gave, cut down to the largest that the scheduler counts.
pub(crate) fn quantity(value: u64) -> i64 {
    value.min(LARGEST_QUANTITY) as i64
}

/// How many there are of each of some named resources.
pub(crate) type Counters = SmallVec<[(CounterId, i64); 2]>;

/// Some of one node's GPU devices: a bit for each, by its position in the agent's list.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GpuSet(pub u64);

impl GpuSet {
    pub(crate) fn only(device: usize) -> Self {
        Self(1 << device)
    }

    /// The positions of the devices, lowest first.
    pub fn iter(self) -> impl Iterator<Item = usize> {
        let end = (u64::BITS - self.0.leading_zeros()) as usize;
        (0..end).filter(move |device| self.0 >> device & 1 == 1)
    }
}

/// What one grant takes from its node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Need {
    pub(crate) cpu_milli: i64,
    pub(crate) memory_mib: i64,
    /// Under [`WHOLE_GPU`] it is a part of one device. Otherwise it is whole devices.
    pub(crate) gpu_milli: i64,
    /// The models of GPU that will do, if not all will.
    pub(crate) gpu_models: Option<Arc<Name>>,
    pub(crate) counters: Counters,
}

impl Need {
    /// `labels` are those that its node must have. `counter_id` gives the number of each named
    /// resource.
    pub fn new(
        resources: &Resources,
        labels: &BTreeMap<Name, Name>,
        mut counter_id: impl FnMut(&Name) -> CounterId,
    ) -> Self {
        let named = resources.named.iter().filter(|&(_, &count)| count > 0);
        Self {
            cpu_milli: quantity(resources.amount.cpu_milli),
            memory_mib: quantity(resources.amount.memory_mib),
            gpu_milli: quantity(resources.amount.gpu_milli),
            gpu_models: labels.get(GPU_MODEL_LABEL).cloned().map(Arc::new),
            counters: named.map(|(name, &count)| (counter_id(name), quantity(count))).collect(),
        }
    }

    pub(crate) fn load(&self) -> Load {
        Load {
            cpu_milli: self.cpu_milli as u64,
            memory_mib: self.memory_mib as u64,
            gpu_milli: self.gpu_milli as u64,
            named: named_total(&self.counters),
        }
    }

    /// What it takes of each GPU device that it uses.
    pub(crate) fn gpu_milli_per_device(&self) -> i64 {
        self.gpu_milli.min(WHOLE_GPU)
    }
}

/// The resources of one node: all that it offers, or what it has free.
///
/// Free room is negative while a node that has shrunk still runs more than it now offers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Room {
    pub(crate) cpu_milli: i64,
    pub(crate) memory_mib: i64,
    pub(crate) counters: Counters,
    /// Thousandths of each GPU device.
    pub(crate) devices: SmallVec<[i32; 4]>,
    /// The model of each device, on a node where they differ. On any other, its label says all.
    pub(crate) gpu_models: Option<Arc<Name>>,
}

impl Room {
    /// The same room, as a part of this node.
    pub fn on_node(self, node: &NodeSpec) -> Self {
        let label = node.labels.get(GPU_MODEL_LABEL).filter(|label| label.contains(','));
        Self { gpu_models: label.cloned().map(Arc::new), ..self }
    }

    #[inline]
    pub fn fits(&self, need: &Need) -> bool {
        need.cpu_milli <= self.cpu_milli.max(0)
            && need.memory_mib <= self.memory_mib.max(0)
            && need.counters.iter().all(|&(id, count)| count <= self.counter(id))
            && (need.gpu_milli == 0 || need.gpu_milli <= self.largest_gpu_ask_like(need))
    }

    /// How many grants of `need` would fit side by side.
    pub fn copies(&self, need: &Need) -> u64 {
        let within = |room: i64, each: i64| room.max(0).checked_div(each).unwrap_or(i64::MAX);
        let by_gpus = match need.gpu_milli {
            0 => i64::MAX,
            part @ ..WHOLE_GPU => self.devices_for(need).map(|(free, _)| within(free, part)).sum(),
            whole => whole_devices(self.devices_for(need)) * WHOLE_GPU / whole,
        };
        let mut copies = within(self.cpu_milli, need.cpu_milli)
            .min(within(self.memory_mib, need.memory_mib))
            .min(by_gpus);
        for &(id, each) in &need.counters {
            copies = copies.min(within(self.counter(id), each));
        }
        copies as u64
    }

    /// How many there are of one named resource.
    #[inline]
    pub(crate) fn counter(&self, id: CounterId) -> i64 {
        let found = self.counters.iter().find(|&&(other, _)| other == id);
        found.map_or(0, |&(_, count)| count)
    }

    /// The thousandths and the place of each device that is of a model that will do.
    #[inline]
    pub(crate) fn devices_for(&self, need: &Need) -> impl Iterator<Item = (i64, usize)> + Clone {
        let suitable = match (&self.gpu_models, &need.gpu_models) {
            (Some(label), Some(required)) => suitable_devices(label, required),
            _ => u64::MAX,
        };
        self.all_devices().filter(move |&(_, device)| suitable >> device & 1 == 1)
    }

    fn all_devices(&self) -> impl Iterator<Item = (i64, usize)> + Clone {
        self.devices.iter().map(|&free| i64::from(free)).zip(0..u64::BITS as usize)
    }

    /// The largest GPU request that fits, if any model will do.
    pub(crate) fn largest_gpu_ask(&self) -> i64 {
        largest_ask(self.all_devices())
    }

    /// The same, for the models that will do for `need`.
    pub(crate) fn largest_gpu_ask_like(&self, need: &Need) -> i64 {
        largest_ask(self.devices_for(need))
    }

    /// Whole devices from the front, or for a part of one the fullest device that has room for it.
    pub fn pick_devices(&self, need: &Need) -> GpuSet {
        if need.gpu_milli == 0 {
            return GpuSet::default();
        }
        let each = need.gpu_milli_per_device();
        let usable = self.devices_for(need).filter(|&(free, _)| each <= free);
        if need.gpu_milli < WHOLE_GPU {
            return usable.min().map(|(_, device)| GpuSet::only(device)).unwrap_or_default();
        }
        let count = (need.gpu_milli / WHOLE_GPU) as usize;
        GpuSet(usable.take(count).map(|(_, device)| 1 << device).sum())
    }

    #[inline]
    pub fn take(&mut self, need: &Need, gpus: GpuSet) {
        self.adjust(need, gpus, -1);
    }

    #[inline]
    pub fn give(&mut self, need: &Need, gpus: GpuSet) {
        self.adjust(need, gpus, 1);
    }

    /// Takes `need` on whichever devices suit it.
    pub(crate) fn take_any(&mut self, need: &Need) {
        let gpus = self.pick_devices(need);
        self.take(need, gpus);
    }

    pub fn add(&mut self, other: &Self) {
        self.merge(other, 1);
    }

    pub fn subtract(&mut self, other: &Self) {
        self.merge(other, -1);
    }

    /// Whether both have the same of everything. A resource that one does not list counts as zero.
    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        let mut difference = self.clone();
        difference.subtract(other);
        difference.is_nothing()
    }

    /// Whether every resource is zero.
    pub(crate) fn is_nothing(&self) -> bool {
        self.cpu_milli == 0
            && self.memory_mib == 0
            && self.counters.iter().all(|&(_, count)| count == 0)
            && self.devices.iter().all(|&part| part == 0)
    }

    /// The built-in resources, with any that is negative given as zero.
    pub fn amount(&self) -> Amount {
        Amount {
            cpu_milli: self.cpu_milli.max(0) as u64,
            memory_mib: self.memory_mib.max(0) as u64,
            gpu_milli: self.devices.iter().map(|&free| free.max(0) as u64).sum(),
        }
    }

    pub(crate) fn load(&self) -> Load {
        Load::new(self.amount(), named_total(&self.counters))
    }

    #[inline]
    fn adjust(&mut self, need: &Need, gpus: GpuSet, sign: i64) {
        self.cpu_milli += sign * need.cpu_milli;
        self.memory_mib += sign * need.memory_mib;
        for &(id, count) in &need.counters {
            self.adjust_counter(id, sign * count);
        }
        for device in gpus.iter() {
            self.adjust_device(device, (sign * need.gpu_milli_per_device()) as i32);
        }
    }

    fn merge(&mut self, other: &Self, sign: i64) {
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
        match self.counters.iter_mut().find(|(other, _)| *other == id) {
            Some((_, count)) => *count += by,
            None => self.counters.push((id, by)),
        }
    }

    fn adjust_device(&mut self, device: usize, by: i32) {
        if self.devices.len() <= device {
            self.devices.resize(device + 1, 0);
        }
        self.devices[device] += by;
    }
}

fn whole_devices(devices: impl Iterator<Item = (i64, usize)>) -> i64 {
    devices.filter(|&(free, _)| free == WHOLE_GPU).count() as i64
}

/// Every whole device, or else the largest remainder.
fn largest_ask(devices: impl Iterator<Item = (i64, usize)> + Clone) -> i64 {
    match whole_devices(devices.clone()) {
        0 => devices.fold(0, |most, (free, _)| most.max(free)),
        whole => whole * WHOLE_GPU,
    }
}

/// All the named resources as one number.
fn named_total(counters: &Counters) -> u64 {
    let total: u64 = counters.iter().map(|&(_, count)| count.max(0) as u64).sum();
    total.min(LARGEST_QUANTITY)
}
