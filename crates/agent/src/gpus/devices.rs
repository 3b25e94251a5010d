//! The GPUs that a node offers.

use std::path::PathBuf;

use rota_model::Name;
use serde::{Deserialize, Serialize};

/// The GPUs that a node offers. A grant names some of them by a mask of their places in the list.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Gpus {
    pub offered: Vec<Gpu>,
    /// The device files of every GPU in the machine, offered or not.
    pub(crate) all_files: Vec<PathBuf>,
}

/// What a task can be granted as one GPU: a whole card, or one MIG instance of a card.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Gpu {
    /// As `CUDA_VISIBLE_DEVICES` names it. This is its UUID if `nvidia-smi` lists it, since
    /// numbers depend on `CUDA_DEVICE_ORDER` and on which devices a process may open.
    pub(crate) id: String,
    pub(crate) model: Option<Name>,
    /// The device files that a process must open to use it.
    pub(crate) files: Vec<PathBuf>,
    /// The CPUs of its NUMA node.
    pub(crate) near_cpus: Vec<usize>,
}

impl Gpus {
    /// The value of the node's `gpu` label: the model, or if they differ, each device's in order.
    pub fn label(&self) -> Option<Name> {
        let first = &self.offered.first()?.model;
        if self.offered.iter().all(|gpu| gpu.model == *first) {
            return first.clone();
        }
        let models = self.offered.iter().map(|gpu| gpu.model.as_deref().unwrap_or("unknown"));
        Some(models.collect::<Vec<_>>().join(",").into())
    }

    pub(crate) fn ids(&self) -> Vec<String> {
        self.offered.iter().map(|gpu| gpu.id.clone()).collect()
    }

    /// The devices of a grant, each with its place in the list.
    pub(crate) fn granted(&self, mask: u64) -> impl Iterator<Item = (u32, &Gpu)> {
        (0..u64::BITS).zip(&self.offered).filter(move |(place, _)| mask >> place & 1 == 1)
    }

    /// The device files that a grant must not open. MIG instances share their card's own file.
    pub(crate) fn forbidden_files(&self, mask: u64) -> Vec<PathBuf> {
        let is_granted = |file| self.granted(mask).any(|(_, gpu)| gpu.files.contains(file));
        self.all_files.iter().filter(|file| !is_granted(file)).cloned().collect()
    }
}
