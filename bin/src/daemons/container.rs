//! `rota container`, which the keeper runs in place of a task's command if its job has an image.

use std::ffi::OsString;
use std::path::PathBuf;

use rota_agent::container::{Entry, Runtimes};
use rota_model::job::Mount;

// The arguments of `rota container`. See `Entry`.
#[derive(clap::Args)]
pub(crate) struct Container {
    #[arg(long)]
    image: String,
    #[arg(long)]
    mount: Vec<Mount>,
    #[arg(long)]
    apptainer: Option<PathBuf>,
    #[arg(long)]
    bubblewrap: Option<PathBuf>,
    #[arg(long)]
    script: Option<PathBuf>,
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

impl Container {
    /// Returns only if the container cannot be started.
    pub(crate) fn run(self) -> anyhow::Result<()> {
        let Self { image, mount: mounts, apptainer, bubblewrap, script, command } = self;
        let runtimes = Runtimes { apptainer, bubblewrap };
        match (Entry { image, mounts, runtimes, script, command }).run()? {}
    }
}
