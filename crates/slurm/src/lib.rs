//! Slurm's commands, as clients of a Rota cluster. The manager knows nothing of them.
//!
//! Internal to Rota, with no stable API.

mod control;
mod format;
mod listing;
mod options;
mod sbatch;
mod shim;
mod srun;
mod units;

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, bail};

pub use sbatch::from_script;
pub use units::{signal, warning};

const COMMANDS: [&str; 7] = ["sbatch", "srun", "squeue", "sacct", "scancel", "scontrol", "sinfo"];

/// The Slurm command that this process was started as, if it was.
pub fn invoked() -> Option<&'static str> {
    let mut arguments = std::env::args_os();
    let (program, first) = (arguments.next()?, arguments.next());
    let name = Path::new(&program).file_name()?;
    COMMANDS
        .into_iter()
        .find(|&command| name == command)
        .or(first.filter(|it| it == shim::COMMAND).map(|_| shim::COMMAND))
}

pub async fn run(command: &str) -> anyhow::Result<ExitCode> {
    match command {
        "srun" => return srun::run().await,
        "sbatch" => sbatch::run().await,
        "squeue" => listing::squeue().await,
        "sacct" => listing::sacct().await,
        "sinfo" => listing::sinfo().await,
        "scancel" => control::scancel().await,
        "scontrol" => control::scontrol().await,
        _ => shim::run().map(|never| match never {}),
    }
    .map(|()| ExitCode::SUCCESS)
}

/// Replaces links, and never a real program.
pub fn install(folder: &Path) -> anyhow::Result<()> {
    let (program, links) = (std::env::current_exe()?, COMMANDS.map(|command| folder.join(command)));
    if let Some(taken) = links.iter().find(|link| link.exists() && !link.is_symlink()) {
        bail!(
            "{} is in the way; choose another folder, and put that first on PATH",
            taken.display()
        );
    }
    std::fs::create_dir_all(folder)
        .with_context(|| format!("cannot create {}", folder.display()))?;
    links.iter().try_for_each(|link| {
        _ = std::fs::remove_file(link);
        std::os::unix::fs::symlink(&program, link)
            .with_context(|| format!("cannot make {}", link.display()))
    })
}

fn print(text: impl std::fmt::Display) -> anyhow::Result<()> {
    Ok(std::io::Write::write_fmt(&mut std::io::stdout(), format_args!("{text}\n"))?)
}

fn own_user() -> String {
    let uid = nix::unistd::geteuid();
    nix::unistd::User::from_uid(uid)
        .ok()
        .flatten()
        .map_or_else(|| uid.to_string(), |user| user.name)
}
