//! Running one of the node's scripts to its end.

use std::io;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use rota_model::limits;
use rota_model::units::Span;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::process::{Child, Command};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, timeout_at};

/// The scripts that an agent was started with.
#[derive(Clone, Default)]
pub struct NodeScripts {
    pub health_check: Option<PathBuf>,
    pub health_every: Duration,
    pub prolog: Option<PathBuf>,
    pub epilog: Option<PathBuf>,
    /// How long each may run before it is killed, and counts as failed.
    pub time_limit: Duration,
}

/// Variables that a script is given on top of the agent's own.
pub(super) type Variables = Vec<(String, String)>;

/// Runs a script. A failure is its first line of output, or else how it ended.
pub(super) async fn run(
    program: &Path,
    variables: Variables,
    time_limit: Duration,
) -> Result<(), String> {
    let deadline = Instant::now() + time_limit;
    let too_slow = || format!("{} took more than {}", program.display(), Span(time_limit));
    let cannot_run = |error: io::Error| format!("cannot run {}: {error}", program.display());

    let started = timeout_at(deadline, start(program.to_owned(), variables)).await;
    let (mut child, mut pipe) = started.map_err(|_| too_slow())?.map_err(cannot_run)?;
    let mut output = Vec::new();
    let Ok(ended) = timeout_at(deadline, wait(&mut child, &mut pipe, &mut output)).await else {
        if let Some(pid) = child.id() {
            // It fails only if they have all just ended.
            _ = killpg(Pid::from_raw(pid as i32), Signal::SIGKILL);
        }
        return Err(too_slow());
    };
    let status = ended.map_err(cannot_run)?;
    if status.success() {
        return Ok(());
    }
    let output = String::from_utf8_lossy(&output);
    let first_line = output.lines().map(str::trim).find(|line| !line.is_empty());
    Err(first_line.map_or_else(|| format!("{} ended with {status}", program.display()), Into::into))
}

/// Starts it in a process group of its own, with stdout and stderr on one pipe.
async fn start(program: PathBuf, variables: Variables) -> io::Result<(Child, pipe::Receiver)> {
    let (reader, writer) = io::pipe()?;
    let mut command = Command::new(program);
    command.envs(variables).env_remove("ROTA_JOIN").current_dir("/");
    command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
    command.process_group(0).kill_on_drop(true);
    // The program may be on a file server that hangs, which must not stop the heartbeat.
    let child = spawn_blocking(move || command.spawn()).await??;
    Ok((child, pipe::Receiver::from_owned_fd(reader.into())?))
}

/// Keeps the start of the output, and waits for the script alone: what it has left running in the
/// background may hold the pipe open.
async fn wait(
    child: &mut Child,
    pipe: &mut pipe::Receiver,
    output: &mut Vec<u8>,
) -> io::Result<ExitStatus> {
    let mut chunk = [0; limits::MESSAGE_BYTES];
    let mut is_open = true;
    loop {
        tokio::select! {
            status = child.wait() => {
                // The pipe does not block, and may hold what was written just before the end.
                let length = nix::unistd::read(&*pipe, &mut chunk).unwrap_or(0);
                output.extend(&chunk[..length]);
                return status;
            }
            length = pipe.read(&mut chunk), if is_open => {
                let length = length?;
                is_open = length > 0;
                output.extend(&chunk[..length]);
                output.truncate(limits::MESSAGE_BYTES);
            }
        }
    }
}
