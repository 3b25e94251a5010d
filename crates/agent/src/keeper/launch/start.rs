//! One launch, from the manager's order to a running program. It runs on a launching thread.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::lchown;
use std::path::Path;
use std::sync::Arc;

use nix::unistd::Pid;
use rota_model::job::Command;
use rota_protocol::agent::Launch;

use super::account::Accounts;
use super::environment::{self, FolderVariable};
use super::error::LaunchError;
use super::exec::{Exec, Failure};
use super::invocation;
use super::output_files::{OutputFiles, Writers};
use super::progress::{JobPaths, Progress, Purpose};
use super::scripts::{Script, Scripts};
use super::settings::NodeSettings;
use super::streams::{KeeperEnds, Streams};
use crate::keeper::containment::Mark;
use crate::keeper::holdings::Confinement;
use crate::keeper::input::Input;
use crate::keeper_link::Greeting;
use crate::logs::{Logs, log_name, task_number};

/// What a launching thread is given for one launch.
pub(crate) struct Request {
    pub(crate) launch: Launch,
    /// Its place in its allocation, or why the node could not make that.
    pub(crate) confinement: io::Result<Confinement>,
    pub(crate) progress: Arc<Progress>,
    pub(crate) node: Arc<Greeting>,
    pub(crate) logs: Logs,
}

/// What all the launching threads share.
pub(super) struct Shared {
    pub(super) scripts: Scripts,
    settings: NodeSettings,
    writers: Writers,
}

impl Shared {
    pub(super) fn new(folder: &Path) -> io::Result<Self> {
        Ok(Self {
            scripts: Scripts::take_over(folder),
            settings: NodeSettings::adopt()?,
            writers: Writers::default(),
        })
    }
}

/// A program that has begun to run, and what the keeper must hold for it.
pub(crate) struct Started {
    pub(crate) pid: Pid,
    pub(crate) mark: Mark,
    pub(crate) input: Option<Input>,
    /// The keeper's end of each stream that the agent keeps.
    pub(crate) stdout: Option<OwnedFd>,
    pub(crate) stderr: Option<OwnedFd>,
    pub(crate) files: OutputFiles,
    pub(crate) script: Option<Arc<Script>>,
    pub(crate) has_terminal: bool,
    pub(crate) signals_main_only: bool,
    /// Something for the task's message, however it ends.
    pub(crate) note: Option<String>,
    /// Which of its submitter's settings it could not be given. That is said only if it fails.
    pub(crate) shortfall: Option<String>,
}

pub(super) fn start(
    request: &Request,
    shared: &Shared,
    accounts: &mut Accounts,
) -> Result<Started, LaunchError> {
    let Request { launch, confinement, progress, node, logs } = request;
    let confinement = confinement.as_ref().map_err(|error| LaunchError {
        node_at_fault: true,
        ..LaunchError::of_job(error.to_string())
    })?;
    let command = read_command(launch).map_err(LaunchError::of_job)?;
    let account = accounts.for_task(&launch.user, node.allow_root).map_err(LaunchError::of_job)?;
    let mark = Mark {
        job: command.alias.unwrap_or(launch.tag.job),
        task: task_number(&launch.tag),
        has_image: launch.sandbox.as_ref().is_some_and(|sandbox| sandbox.image.is_some()),
    };
    if let (Some(scratch), Some(account)) = (&confinement.scratch, &account) {
        lchown(scratch, Some(account.uid.as_raw()), Some(account.gid.as_raw()))
            .map_err(|error| LaunchError::of_node("cannot give it its scratch folder", &error))?;
    }

    let script = invocation::script_text(&command)
        .map(|text| shared.scripts.file(launch.tag.job, &command.argv[0], text, account.as_ref()))
        .transpose()
        .map_err(|error| LaunchError::of_node("cannot write its script", &error))?;
    let script_path = script.as_deref().map(Script::path);
    let arguments = invocation::arguments(&command, launch, script_path);
    let arguments = invocation::in_image(arguments, launch, node, script_path);

    let mut paths = JobPaths::default();
    let mut files = OutputFiles::new(&shared.writers, account.clone());
    let folder = paths.add(Purpose::WorkingFolder, &command.cwd[..]);
    let programs = invocation::search_path(arguments[0].as_bytes(), &command);
    let programs = programs.into_iter().map(|path| paths.add(Purpose::Program, path)).collect();
    let scratch = confinement.scratch.as_deref();
    let environment = environment::build(&command, launch, node, mark, scratch, &mut paths);
    let input_path = || logs.input_path(log_name(&launch.tag, false));
    let open_file = |pattern: &[u8]| files.add(pattern, &command, launch, &mut paths);
    let (streams, KeeperEnds { input, stdout, stderr }) =
        Streams::open(&command, account.as_ref(), input_path, open_file)
            .map_err(|error| LaunchError::of_node("cannot connect its input and output", &error))?;
    let (settings, shortfall) =
        shared.settings.for_task(command.process.as_ref(), account.is_some());
    progress.set_paths(paths);

    let has_terminal = streams.has_terminal;
    let exec =
        Exec { confinement, account, settings, streams, folder, environment, programs, arguments };
    match exec.spawn(progress) {
        Ok(spawned) => Ok(Started {
            pid: spawned.pid,
            mark,
            input,
            stdout,
            stderr,
            files,
            script,
            has_terminal,
            signals_main_only: command.signals_main_only,
            note: spawned.replaced.and_then(FolderVariable::describe_replacement),
            shortfall,
        }),
        Err(failure) => {
            let program = exec.arguments[0].to_string_lossy();
            Err(LaunchError { files: Box::new(files), ..explain(&failure, &program, progress) })
        }
    }
}

/// The checked command, with the folder that it really runs in.
fn read_command(launch: &Launch) -> Result<Command, String> {
    let document = launch.command.as_ref().ok_or("there is no command")?;
    let mut command = document.read().map_err(|failure| failure.message)?;
    if let Some(copy) = launch.copy.clone().transpose()? {
        let is_within_copy = command.cwd.as_path().is_relative() && !command.cwd.is_empty();
        command.cwd =
            if is_within_copy { copy.as_path().join(command.cwd.as_path()).into() } else { copy };
    }
    if command.cwd.is_empty() {
        command.cwd = "/".into();
    }
    command.validate().map_err(|invalid| invalid.0)?;
    Ok(command)
}

/// Whatever goes wrong with a path that the job names is the job's fault, even an I/O error.
fn explain(failure: &Failure, program: &str, progress: &Progress) -> LaunchError {
    let error = match failure {
        Failure::Call(errno) => io::Error::from(*errno),
        Failure::NoInterpreter => {
            let error = io::Error::from_raw_os_error(libc::ENOENT);
            return LaunchError::of_job(format!(
                "cannot run the interpreter that {program} names (check its #! line, and its line ends): {error}"
            ));
        }
        Failure::Interrupted => {
            return LaunchError::of_job(format!("a signal ended it before {program} could run"));
        }
    };
    let Some((purpose, path)) = progress.current_path() else {
        return LaunchError::of_node(&format!("cannot make a process for {program}"), &error);
    };
    let path = path.to_string_lossy();
    LaunchError::of_job(match purpose {
        Purpose::WorkingFolder => {
            format!("cannot enter the working folder {path} (see --send and --chdir): {error}")
        }
        Purpose::Output => format!("cannot write to {path}: {error}"),
        Purpose::Variable(_) | Purpose::Program => format!("cannot run {program}: {error}"),
    })
}

#[cfg(test)]
mod tests {
    use nix::errno::Errno;

    use super::*;

    #[test]
    fn an_error_on_a_path_of_the_jobs_is_never_the_nodes_fault() {
        let progress = Progress::default();
        let mut paths = JobPaths::default();
        let ids = [Purpose::WorkingFolder, Purpose::Output, Purpose::Program]
            .map(|purpose| paths.add(purpose, "/dead/mount"));
        progress.set_paths(paths);
        assert!(explain(&Errno::ENOMEM.into(), "true", &progress).node_at_fault);
        for id in ids {
            progress.visit(id);
            for errno in [Errno::EIO, Errno::ENOMEM, Errno::EMFILE] {
                assert!(!explain(&errno.into(), "true", &progress).node_at_fault);
            }
        }
    }
}
