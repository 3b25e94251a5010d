//! What runs on the node just before a Slurm script or step.
//!
//! It is the keeper's own binary, already running as the job's owner, and it does what can be done
//! only there: it sets the `SLURM_*` variables, and opens the files that Slurm's patterns name.

mod output;
mod variables;

use std::convert::Infallible;
use std::ffi::OsStr;
use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::Context;
use nix::sys::memfd::{MFdFlags, memfd_create};

use crate::process::own_arguments;
use crate::settings::{STEP_FLAG, Settings};

/// Becomes the script or the step that this process's arguments name.
pub(crate) fn run() -> anyhow::Result<Infallible> {
    let settings =
        Settings::inherited().context("this runs only inside a job that sbatch submitted")?;
    let mut words = own_arguments().skip(1);
    let first = words.next().context("there is no script")?;
    let is_step = first == STEP_FLAG;
    // It must stay open until the interpreter starts.
    let script_file;
    let mut command;
    if is_step {
        command = Command::new(words.next().context("there is no command")?);
    } else {
        let script = read_original_script(&first)?;
        script_file = file_in_memory(&script)?;
        command = interpreter_for(&script, &script_file);
        variables::set_for_script(&mut command, &settings)?;
    }
    output::redirect(&settings, is_step)?;
    let error = command.args(words).exec();
    Err(error).with_context(|| format!("cannot run {}", command.get_program().display()))
}

/// The script at `path`, less the first line, which led here.
fn read_original_script(path: &OsStr) -> anyhow::Result<Vec<u8>> {
    let wrapped = std::fs::read(path)?;
    Ok(wrapped.splitn(2, |&byte| byte == b'\n').nth(1).unwrap_or_default().to_vec())
}

fn file_in_memory(content: &[u8]) -> anyhow::Result<File> {
    let mut file = File::from(memfd_create("script", MFdFlags::empty())?);
    file.write_all(content)?;
    Ok(file)
}

/// The command that runs `script`, which `file` holds, under its own interpreter.
fn interpreter_for(script: &[u8], file: &File) -> Command {
    let mut words = rota_model::text::interpreter(script).map(OsStr::from_bytes);
    let mut command = Command::new(words.next().unwrap_or_default());
    command.args(words).arg(format!("/proc/self/fd/{}", file.as_raw_fd()));
    command
}
