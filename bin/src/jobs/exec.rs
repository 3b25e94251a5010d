//! `rota exec`: a step within a running task's allocation.

use std::ffi::OsString;
use std::process::ExitCode;

use nix::sys::signal::Signal;
use rota_client::Client;
use rota_client::attach::Relay;
use rota_protocol::agent::{InputChange, LogName};
use rota_protocol::calls::{GetAllocation, SendInput};
use rota_submit::Target;

use super::tasks::find_running;
use super::terminal::{self, Hangup, Reader};
use crate::{exit, output};

// The arguments of `rota exec`.
#[derive(clap::Args)]
pub(crate) struct Exec {
    /// Give the command a terminal
    #[arg(long)]
    pty: bool,
    /// A job, for its first running task, or ID.INDEX
    #[arg(value_name = "ID")]
    target: Target,
    /// The command; it runs in this folder and environment, and ends at the latest when the task does
    #[arg(required = true, last = true)]
    command: Vec<OsString>,
}

impl Exec {
    pub(crate) async fn run(self) -> anyhow::Result<ExitCode> {
        let mut client = Client::from_env()?;
        let mut command = rota_client::command(self.command);
        terminal::attach(&mut command, self.pty)?;
        let (job, task) = find_running(&mut client, self.target).await?;
        let (attempt, nodes) = client.call(GetAllocation { job, task }).await?;
        // In a gang, each task is the rank of the same number.
        let is_gang = nodes.len() > 1 && client.job(job).await?.tasks.total() == nodes.len() as u64;
        let rank = if is_gang { task } else { 0 };

        // Step 0 is the task itself.
        let step = fastrand::u32(1..);
        let reader = Reader { job, task, rank: rank as usize % nodes.len(), step };
        let log = LogName { job, task: task.into(), attempt, step, stderr: false };
        let node = nodes[reader.rank].clone();
        let relay = Relay::new(log, node.clone(), None);
        let mut hangup = Hangup::listen()?;
        let ended = tokio::select! {
            exit = relay.run_step(rank, command.clone()) => exit.map(Some).map_err(Into::into),
            Err(error) = terminal::feed(reader, &command) => Err(error),
            () = hangup.wait() => Ok(None),
        };
        if !matches!(ended, Ok(Some(_))) {
            // Nothing more will be typed. That ends a command with a terminal, if it still runs.
            let end =
                SendInput { log, node, data: Default::default(), change: Some(InputChange::End) };
            _ = client.call(end).await;
        }
        let Some(exit) = ended? else { return Ok(exit::for_signal(Signal::SIGHUP)) };
        output::notes(&exit.message);
        Ok(exit.code.map_or(ExitCode::FAILURE, |code| ExitCode::from(code as u8)))
    }
}
