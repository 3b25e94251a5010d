//! Rota's one binary stands in for each Slurm command, through a link with that command's name.

use std::path::Path;
use std::process::ExitCode;
use std::{env, fs};

use anyhow::{Context, bail};

use crate::commands::{
    sacct, sacctmgr, salloc, sbatch, scancel, scontrol, seff, sinfo, squeue, srun, sshare, sstat,
};
use crate::settings::SHIM_COMMAND;
use crate::shim;

#[rustfmt::skip]
const COMMANDS: [&str; 12] = [
    "sbatch", "srun", "salloc", "squeue", "sacct", "scancel", "scontrol", "sinfo",
    "sstat", "seff", "sshare", "sacctmgr",
];

/// The Slurm command that this process was started as, if it was.
pub fn invoked() -> Option<&'static str> {
    let mut arguments = env::args_os();
    let program = arguments.next()?;
    let name = Path::new(&program).file_name()?;
    if let Some(command) = COMMANDS.into_iter().find(|&command| name == command) {
        return Some(command);
    }
    (arguments.next()? == SHIM_COMMAND).then_some(SHIM_COMMAND)
}

/// Runs the command that [`invoked`] named, with this process's arguments.
pub async fn run(command: &str) -> anyhow::Result<ExitCode> {
    match command {
        "srun" => return srun::run().await,
        "sbatch" => return sbatch::run().await,
        "salloc" => return salloc::run().await,
        "sstat" => sstat::run().await?,
        "seff" => seff::run().await?,
        "sshare" => sshare::run().await?,
        "sacctmgr" => sacctmgr::run().await?,
        "squeue" => squeue::run().await?,
        "sacct" => sacct::run().await?,
        "sinfo" => sinfo::run().await?,
        "scancel" => scancel::run().await?,
        "scontrol" => scontrol::run().await?,
        _ => match shim::run()? {},
    }
    Ok(ExitCode::SUCCESS)
}

/// Links each command in `folder` to this program. It replaces links, and never a real program.
pub fn install(folder: &Path) -> anyhow::Result<()> {
    let program = env::current_exe()?;
    let links = COMMANDS.map(|command| folder.join(command));
    if let Some(taken) = links.iter().find(|link| link.exists() && !link.is_symlink()) {
        bail!(
            "{} is in the way; choose another folder, and put that first on PATH",
            taken.display()
        );
    }
    fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    for link in links {
        // There may be no old link. If one stays, making the new one fails and says so.
        _ = fs::remove_file(&link);
        std::os::unix::fs::symlink(&program, &link)
            .with_context(|| format!("cannot make {}", link.display()))?;
    }
    Ok(())
}
