//! The programs that can run an image.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use rota_model::node::{ANY_IMAGE, FOLDER_IMAGE};
use serde::{Deserialize, Serialize};

/// The processes that stand beside a container's command: they wait for it, or serve its files.
const RUNTIME_PROCESSES: [&str; 10] = [
    "bwrap",
    "apptainer",
    "singularity",
    "starter",
    "starter-suid",
    "squashfuse",
    "squashfuse_ll",
    "fuse-overlayfs",
    "fuse2fs",
    "gocryptfs",
];

/// Where this node has them.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Runtimes {
    pub apptainer: Option<PathBuf>,
    pub bubblewrap: Option<PathBuf>,
}

impl Runtimes {
    /// Looks in this process's `PATH`. A task's own has no say.
    pub fn find() -> Self {
        Self { apptainer: find_program("apptainer"), bubblewrap: find_program("bwrap") }
    }

    /// Which images the node can run.
    pub(crate) fn offer(&self) -> Option<&'static str> {
        match self {
            Self { apptainer: Some(_), .. } => Some(ANY_IMAGE),
            Self { bubblewrap: Some(_), .. } => Some(FOLDER_IMAGE),
            _ => None,
        }
    }
}

/// Whether a process of this name, in a task with an image, is the runtime's and not the user's.
pub(crate) fn is_runtime_process(name: &str) -> bool {
    RUNTIME_PROCESSES.contains(&name)
}

pub(super) fn find_program(name: &str) -> Option<PathBuf> {
    let is_program = |path: &PathBuf| {
        path.metadata()
            .is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o111 != 0)
    };
    let folders = std::env::var_os("PATH")?;
    let absolute = std::env::split_paths(&folders).filter(|folder| folder.is_absolute());
    absolute.map(|folder| folder.join(name)).find(is_program)
}
