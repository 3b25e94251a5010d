//! `rota agent --detach`: an agent in a session of its own, which says when it has joined.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::process::Stdio;
use std::time::Duration;

use anyhow::bail;
use rota_agent::inheritance;
use rota_agent::lock::Lock;
use rota_client::home::Home;
use rota_protocol::{Ticket, failure};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;
use tokio::time::timeout;

use super::agent_folder::{AgentFolder, already_runs};
use crate::output;

/// How long the command waits before it says what for.
const QUIET_TIME: Duration = Duration::from_secs(2);
/// How much longer it waits for a manager to take the node.
const JOIN_TIME: Duration = Duration::from_secs(30);

/// Starts an agent with just these options, and returns once a manager has taken its node.
pub(super) async fn start(
    home: &Home,
    folder: &AgentFolder,
    options: &[OsString],
    ticket: Option<&Ticket>,
) -> anyhow::Result<()> {
    if Lock::is_held(&folder.agent_lock()) {
        bail!(already_runs(home));
    }
    let log_file = folder.log();
    let log = File::options().create(true).append(true).open(&log_file)?;
    let old_log_bytes = log.metadata()?.len() as usize;
    let new_lines = || {
        let log = fs::read(&log_file).unwrap_or_default();
        String::from_utf8_lossy(log.get(old_log_bytes..).unwrap_or(&log)).into_owned()
    };

    let mut command = Command::new(std::env::current_exe()?);
    command.args(["agent", "--announce", "--reset"]).args(options).env("ROTA_HOME", &home.0);
    if let Some(ticket) = ticket {
        command.env("ROTA_JOIN", ticket.to_string());
    }
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(log);
    let leave_starter = || {
        nix::unistd::setsid()?;
        inheritance::detach()
    };
    // SAFETY: that makes system calls, and neither allocates nor takes a lock.
    let mut agent = unsafe { command.pre_exec(leave_starter) }.spawn()?;

    let mut lines = BufReader::new(agent.stdout.take().expect("it is piped")).lines();
    let mut announcement = timeout(QUIET_TIME, lines.next_line()).await;
    if announcement.is_err() {
        output::note("waiting for the manager to take this node");
        announcement = timeout(JOIN_TIME, lines.next_line()).await;
    }
    let Ok(announcement) = announcement else {
        agent.kill().await?;
        let log = new_lines();
        return Err(failure!(
            Unreachable,
            "no manager took the node, so its agent was stopped:\n{log}"
        )
        .into());
    };
    let Some(name) = announcement? else {
        agent.wait().await?;
        bail!("the agent did not start:\n{}", new_lines());
    };
    output::note(format_args!(
        "{name} has joined; its log is {}, and `rota down` stops it",
        log_file.display()
    ));
    Ok(())
}

/// In the agent: tells the command that waits in [`start`], which then no longer reads.
pub(super) fn announce(name: &str) {
    // That command may have been interrupted.
    _ = writeln!(io::stdout(), "{name}");
    _ = nix::unistd::dup2_stdout(io::stderr());
}
