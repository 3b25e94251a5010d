//! A node's NVIDIA GPUs, as `nvidia-smi` tells of them.

mod devices;
mod inventory;
mod readings;
mod visible;

pub use devices::{Gpu, Gpus};
pub(crate) use readings::Readings;
pub use visible::find;
