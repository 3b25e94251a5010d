//! Nodes from any command. It may run the agent itself, as `ssh` does, or hand it on and return, as
//! `qsub` does.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::process::Stdio;

use anyhow::Context;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use rota_model::Name;
use rota_model::provider::{OuterJob, OuterState};
use tokio::process::{Child, Command};

use crate::program::{run, tail, with_last_lines};
use crate::provider::{NewNode, Provider, TICKET_VARIABLE};

const LONGEST_ID_BYTES: usize = 256;

/// The `start` commands that this process has run, by node. Those of an earlier manager may still
/// run, and nothing is known of them.
#[derive(Default)]
pub(crate) struct Started(HashMap<Name, StartCommand>);

/// One run of `start`. Its output goes to files, since a pipe would break with the manager.
pub(crate) struct StartCommand {
    child: Child,
    stdout: File,
    stderr: File,
}

impl Started {
    /// Returns as soon as the command runs.
    pub(crate) fn start(&mut self, provider: Provider<'_>, node: &NewNode) -> anyhow::Result<()> {
        let stdout = tempfile::tempfile()?;
        let stderr = tempfile::tempfile()?;
        let mut command = command_for(provider, &provider.config.start, &node.name)?;
        command.args(provider.agent_command(node)).env(TICKET_VARIABLE, node.ticket.to_string());
        command.stdin(Stdio::null()).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
        let program = &provider.config.start[0];
        let child =
            command.process_group(0).spawn().with_context(|| format!("cannot run {program}"))?;
        self.0.insert(node.name.clone(), StartCommand { child, stdout, stderr });
        Ok(())
    }

    /// Reports on each node. It counts as alive unless its `start` command has failed.
    pub(crate) fn list(&mut self, submitted: &[Name]) -> Vec<OuterJob> {
        let job = |node: &Name| {
            let mut job = OuterJob {
                node: node.clone(),
                id: None,
                state: OuterState::Alive { reason: None },
            };
            if let Some(command) = self.0.get_mut(node) {
                job.id = command.first_line();
                if let Some(cause) = command.failure() {
                    job.state = OuterState::Ended { cause };
                }
            }
            job
        };
        submitted.iter().map(job).collect()
    }

    pub(crate) fn take(&mut self, node: &Name) -> Option<StartCommand> {
        self.0.remove(node)
    }
}

/// Ends the `start` command if it still runs, and then runs `stop`.
pub(crate) async fn stop(
    provider: Provider<'_>,
    node: &Name,
    mut id: Option<String>,
    started: Option<StartCommand>,
) -> anyhow::Result<()> {
    if let Some(mut started) = started {
        id = id.or_else(|| started.first_line());
        // Until it has been waited for, its pid is nobody else's.
        if let (Ok(None), Some(pid)) = (started.child.try_wait(), started.child.id()) {
            killpg(Pid::from_raw(pid as i32), Signal::SIGTERM)?;
        }
    }
    if !provider.config.stop.is_empty() {
        let mut command = command_for(provider, &provider.config.stop, node)?;
        run(command.env("ROTA_OUTER_ID", id.unwrap_or_default()), "").await?;
    }
    Ok(())
}

/// The `start` or `stop` command, with the node's name and size in its environment.
fn command_for(provider: Provider<'_>, words: &[String], node: &Name) -> anyhow::Result<Command> {
    let config = provider.config;
    let (program, arguments) = words.split_first().context("the command is empty")?;
    let mut command = Command::new(program);
    command.args(arguments).env_remove("ROTA_HOME").env_remove(TICKET_VARIABLE);
    command.env("ROTA_PROVIDER", provider.name.as_str()).env("ROTA_NODE", node.as_str());
    command
        .env("ROTA_NODE_CPUS", config.cpus.to_string())
        .env("ROTA_NODE_GPUS", config.gpus.to_string());
    command.envs(config.memory.map(|memory| ("ROTA_NODE_MEMORY_MIB", memory.0.to_string())));
    command.envs(
        config.time_limit.map(|limit| ("ROTA_NODE_TIME_LIMIT_S", limit.0.as_secs().to_string())),
    );
    Ok(command)
}

impl StartCommand {
    /// The first line of its stdout, once that is whole.
    fn first_line(&mut self) -> Option<String> {
        let has_ended = matches!(self.child.try_wait(), Ok(Some(_)));
        let mut bytes = [0; LONGEST_ID_BYTES];
        let count = self.stdout.read_at(&mut bytes, 0).ok()?;
        let text = String::from_utf8_lossy(&bytes[..count]);
        let line = text.split_once('\n').map(|(line, _)| line).or(has_ended.then_some(&text))?;
        Some(line.trim().to_owned()).filter(|line| !line.is_empty())
    }

    fn failure(&mut self) -> Option<String> {
        let status = self.child.try_wait().ok()?.filter(|status| !status.success())?;
        let said = [tail(&self.stdout), tail(&self.stderr)].join(&b'\n');
        Some(with_last_lines(format!("its start command failed ({status})"), &said))
    }
}
