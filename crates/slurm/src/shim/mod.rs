//! What runs on the node just before a Slurm script or step.
//!
//! It is the keeper's own binary, already running as the job's owner, and it does what can be done
//! only there: it sets the `SLURM_*` variables, and opens the files that Slurm's patterns name.

mod login;
mod output;
mod variables;

use std::convert::Infallible;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::Context;

use crate::process::own_arguments;
use crate::settings::{STEP_FLAG, Settings};

/// Becomes the script or the step that this process's arguments name.
pub(crate) fn run() -> anyhow::Result<Infallible> {
    let settings =
        Settings::inherited().context("this runs only inside a job that sbatch submitted")?;
    let mut words = own_arguments().skip(1);
    let first = words.next().context("there is no script")?;
    let is_step = first == STEP_FLAG;
    let mut command;
    if is_step {
        command = Command::new(words.next().context("there is no command")?);
    } else {
        command = interpreter_for(&first)?;
    }
    output::redirect(&settings, is_step)?;
    if !is_step {
        variables::set_for_script(&mut command, &settings)?;
    }
    let error = command.args(words).exec();
    Err(error).with_context(|| format!("cannot run {}", command.get_program().display()))
}

/// The command that runs the script at `path` under its own interpreter. The keeper has left the
/// line that led here out of that file.
fn interpreter_for(path: &OsStr) -> anyhow::Result<Command> {
    let script = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let mut words = rota_model::text::interpreter(&script).map(OsStr::from_bytes);
    let mut command = Command::new(words.next().unwrap_or_default());
    command.args(words).arg(path);
    Ok(command)
}
