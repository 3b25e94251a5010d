use std::ffi::OsString;
use std::process::ExitCode;

use rota_client::Client;
use rota_client::attach::Relay;
use rota_model::view::State;
use rota_model::{JobId, TaskIndex};
use rota_protocol::agent::LogName;
use rota_protocol::calls::{GetAllocation, ListTasks};

use super::{Target, terminal};
use crate::output;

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
        let (mut client, mut command) = (Client::from_env()?, rota_client::command(self.command));
        terminal::attach(&mut command, self.pty)?;
        let (job, task) = find_running(&mut client, self.target).await?;
        let (attempt, nodes) = client.call(GetAllocation { job, task }).await?;
        // A gang's tasks are its members, in order.
        let member =
            if nodes.len() > 1 && client.job(job).await?.tasks.total() == nodes.len() as u64 {
                task
            } else {
                0
            };
        let log =
            LogName { job, task: task.into(), attempt, step: fastrand::u32(1..), stderr: false };
        let relay = Relay::new(log, nodes[member as usize % nodes.len()].clone(), None);
        let exit = tokio::select! {
            exit = relay.run_step(member, command.clone()) => exit?,
            Err(error) = terminal::feed(job, task, (member as usize % nodes.len(), log.step), &command) => return Err(error),
        };
        exit.message.iter().for_each(output::note);
        Ok(ExitCode::from(exit.code.map_or(1, |code| code as u8)))
    }
}

/// The task that the target names, or the first of its job that runs.
pub(super) async fn find_running(
    client: &mut Client,
    target: Target,
) -> anyhow::Result<(JobId, TaskIndex)> {
    let job = target.job(client).await?;
    let (mut running, mut next) = (None, Some(target.task.unwrap_or(0)));
    while let Some(from) = next.filter(|_| running.is_none()) {
        let page = client
            .call(ListTasks { job, from, limit: usize::MAX, states: vec![State::Running] })
            .await?;
        (running, next) = (page.tasks.first().map(|task| task.index), page.next);
    }
    let running = running.filter(|&found| target.task.is_none_or(|index| index == found));
    Ok((job, running.ok_or_else(|| rota_protocol::not_running(job, target.task))?))
}
