//! This process's stdin and terminal, as a task should have them.

use std::convert::Infallible;
use std::io::{self, IsTerminal, stdin};
use std::time::Duration;

use nix::libc;
use rota_client::attach::{
    RawMode, can_read_stdin, feed_stdin, is_ignored, patient_client, terminal_size,
};
use rota_model::job::{Command, Output};
use rota_model::{Invalid, JobId, TaskIndex, invalid};
use rota_protocol::agent::InputChange;
use rota_protocol::calls::GetAllocation;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::output;

const START_POLL_PERIOD: Duration = Duration::from_millis(20);

/// The process that reads this one's stdin: one rank of one step of a task.
pub(super) struct Reader {
    pub(super) job: JobId,
    pub(super) task: TaskIndex,
    pub(super) rank: usize,
    pub(super) step: u32,
}

/// Says in the command whether it gets this process's stdin, and a terminal.
pub(super) fn attach(command: &mut Command, wants_terminal: bool) -> Result<(), Invalid> {
    if wants_terminal && !stdin().is_terminal() {
        return Err(invalid!("--pty needs a terminal on stdin; leave it out"));
    }
    if wants_terminal && command.stdout != Output::Keep {
        output::note("--output is ignored, since --pty shows the output here");
        command.stdout = Output::Keep;
    }
    command.streams_input = wants_terminal || can_read_stdin();
    command.terminal = wants_terminal.then(terminal_size);
    Ok(())
}

/// Sends stdin to the reader, and ends only if that fails. With a terminal, every key goes to the
/// reader until this future is dropped.
pub(super) async fn feed(reader: Reader, command: &Command) -> anyhow::Result<Infallible> {
    if !command.streams_input {
        return std::future::pending().await;
    }
    let Reader { job, task, rank, step } = reader;
    let mut window_changes = signal(SignalKind::window_change())?;
    let _raw_mode = match command.terminal {
        Some(_) => {
            // Until the task runs, Ctrl-C must still cancel it.
            wait_until_running(job, task).await?;
            Some(RawMode::enter()?)
        }
        None => None,
    };
    let next_resize = async || {
        window_changes.recv().await;
        InputChange::Resize(terminal_size())
    };
    Ok(feed_stdin(job, task, &[(rank, step)], next_resize).await?)
}

async fn wait_until_running(job: JobId, task: TaskIndex) -> anyhow::Result<()> {
    let mut client = patient_client()?;
    loop {
        match client.call(GetAllocation { job, task }).await {
            Ok(_) => return Ok(()),
            Err(_) => tokio::time::sleep(START_POLL_PERIOD).await,
        }
    }
}

/// Listens for the closing of this process's terminal, which then no longer ends the process.
pub(super) struct Hangup(Option<Signal>);

impl Hangup {
    /// Under `nohup` it never comes.
    pub(super) fn listen() -> io::Result<Self> {
        Ok(Self(if is_ignored(libc::SIGHUP) { None } else { Some(signal(SignalKind::hangup())?) }))
    }

    pub(super) async fn wait(&mut self) {
        match &mut self.0 {
            Some(hangups) => hangups.recv().await,
            None => std::future::pending().await,
        };
    }

    /// Whether this is what using a closed terminal gives. That can come before the signal does.
    pub(super) fn explains(&self, error: &anyhow::Error) -> bool {
        let code = error.downcast_ref::<io::Error>().and_then(io::Error::raw_os_error);
        self.0.is_some() && code == Some(libc::EIO)
    }
}
