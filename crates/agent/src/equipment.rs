//! What an agent finds on its node for tasks to use, and passes on to its keeper.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::container::Runtimes;
use crate::gpus::Gpus;

/// The parts of a node that the keeper hands out.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Equipment {
    /// The CPUs that the node offers, which may be more than it has.
    pub cpu_milli: u64,
    pub gpus: Gpus,
    pub runtimes: Runtimes,
    /// Where scratch folders are made, if not in the temporary folder.
    pub scratch_folder: Option<PathBuf>,
}
