//! `rota exec`: a step within a running task's allocation.

use std::ffi::OsString;
use std::process::ExitCode;

use rota_client::Client;
use rota_client::attach::Relay;
use rota_protocol::agent::LogName;
use rota_protocol::calls::GetAllocation;
use rota_submit::Target;

use super::tasks::find_running;
use super::terminal::{self, Reader};
use crate::output;

/// The arguments of `rota exec`.
#[derive(clap::Args)]
pub(crate) struct Exec {
    /// Give it a terminal
    #[arg(long)]
    pty: bool,
    /// A job, for its first running task, or ID.INDEX
    #[arg(value_name = "ID")]
    target: Target,
    /// It runs in this folder and environment, and ends at the latest when the task does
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
        let relay = Relay::new(log, nodes[reader.rank].clone(), None);
        let exit = tokio::select! {
            exit = relay.run_step(rank, command.clone()) => exit?,
            Err(error) = terminal::feed(reader, &command) => return Err(error),
        };
        output::notes(&exit.message);
        Ok(exit.code.map_or(ExitCode::FAILURE, |code| ExitCode::from(code as u8)))
    }
}
