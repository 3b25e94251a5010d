//! `rota down`: stopping what runs in this home, on this machine.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::bail;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use rota_agent::lock::Lock;
use rota_client::Client;
use rota_client::home::Home;
use rota_protocol::Code;
use rota_protocol::calls::{GetStatus, ListSchedules, Shutdown};
use rota_protocol::endpoint::Endpoint;
use tokio::time::{Instant, sleep};

use super::agent_folder::AgentFolder;
use super::supervisor::answering_manager;
use super::{files, seat};
use crate::output;

/// How long the command waits for the daemons to be gone.
const EXIT_TIME: Duration = Duration::from_secs(5);
const POLL_PERIOD: Duration = Duration::from_millis(5);

// The arguments of `rota down`.
#[derive(clap::Args)]
pub(crate) struct Down {
    /// Cancel the jobs that are running
    #[arg(long)]
    kill: bool,
}

impl Down {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let home = Home::from_env()?;
        let folder = AgentFolder::find(&home);
        if let Some(host) = seat::other_host(&home)? {
            if let Some(folder) = folder.filter(AgentFolder::is_known_as_own) {
                return self.stop_agent(&folder).await;
            }
            // The name may be one that this machine had.
            if files::uses_etcd(&home) || answering_manager(&home).await.is_none() {
                bail!("this home's manager is on {}; run `rota down` there", host.name);
            }
            self.stop_cluster(&home).await
        } else if let Some(folder) = folder.filter(|folder| has_agent_alone(&home, folder)) {
            self.stop_agent(&folder).await
        } else if files::uses_etcd(&home) {
            self.stop_own_manager(&home).await
        } else {
            self.stop_cluster(&home).await
        }
    }

    async fn stop_cluster(self, home: &Home) -> anyhow::Result<()> {
        let is_supervised = files::is_supervised(home);
        if !is_supervised && !home.socket().exists() {
            output::note("no cluster is up here");
            return Ok(());
        }
        let mut client = Client::at(Endpoint::Local(home.socket()));
        let manager = client.call(GetStatus {}).await?.manager.pid;
        let schedules = client.call(ListSchedules {}).await?;
        match client.call(Shutdown { kill: self.kill }).await {
            Ok(()) => {}
            // The manager stopped before its answer was out.
            Err(failure) if failure.code == Code::Unreachable => {}
            Err(refusal) => return Err(refusal.into()),
        }
        if schedules.iter().any(|schedule| !schedule.paused) {
            output::note("its schedules start nothing until it is up again");
        }
        wait_while(|| is_alive(manager) || (is_supervised && has_other_daemons(home))).await;
        Ok(())
    }

    /// Stops it by a signal, since a standby would pass a call on to the leader.
    async fn stop_own_manager(self, home: &Home) -> anyhow::Result<()> {
        if self.kill {
            bail!(
                "with etcd, this stops one manager and no job; use `rota cancel`, and leave out --kill"
            );
        }
        if terminate_holder(&files::manager_lock(home), "manager").await? {
            output::note("stopped this home's manager; tasks and the other managers go on");
        }
        Ok(())
    }

    async fn stop_agent(self, folder: &AgentFolder) -> anyhow::Result<()> {
        if self.kill {
            bail!(
                "here this stops one agent and no job; use `rota cancel` or `rota node ban`, and leave out --kill"
            );
        }
        if !terminate_holder(&folder.agent_lock(), "agent").await? {
            return Ok(());
        }
        let has_keeper = || Lock::is_held(&folder.keeper_lock());
        wait_while(has_keeper).await;
        output::note(if has_keeper() {
            "stopped this machine's agent; its tasks go on, and run again elsewhere unless it is back within node_timeout"
        } else {
            "stopped this machine's agent"
        });
        Ok(())
    }
}

fn has_agent_alone(home: &Home, folder: &AgentFolder) -> bool {
    let has_manager = files::is_supervised(home) || Lock::is_held(&files::manager_lock(home));
    !has_manager && Lock::is_held(&folder.agent_lock())
}

/// Sends SIGTERM to the daemon that has a lock, and waits for its end. Says whether there was one.
async fn terminate_holder(lock: &Path, daemon: &str) -> anyhow::Result<bool> {
    let Some(pid) = Lock::holder(lock) else {
        if Lock::is_held(lock) {
            bail!(
                "this home's {daemon} runs on another machine, or in a container; run `rota down` there"
            );
        }
        output::note(format_args!("no {daemon} runs here"));
        return Ok(false);
    };
    kill(Pid::from_raw(pid as i32), Signal::SIGTERM)?;
    wait_while(|| Lock::holder(lock) == Some(pid)).await;
    Ok(true)
}

/// Stops this home's supervised cluster, unless a job is running, and says whether it did.
pub(super) async fn stop_if_idle(home: &Home) -> bool {
    let mut client = Client::at(Endpoint::Local(home.socket()));
    client.set_patience(Duration::ZERO);
    let answer = client.call(Shutdown { kill: false }).await;
    // It may have stopped before its answer was out.
    if answer.is_err_and(|failure| failure.code != Code::Unreachable) {
        return false;
    }
    wait_while(|| has_other_daemons(home)).await;
    true
}

/// Whether a process still runs. One that has ended has no program, even before it is reaped.
fn is_alive(pid: u32) -> bool {
    fs::read_link(format!("/proc/{pid}/exe")).is_ok()
}

fn has_other_daemons(home: &Home) -> bool {
    let is_in_use = |folder: AgentFolder| {
        Lock::is_held(&folder.agent_lock()) || Lock::is_held(&folder.keeper_lock())
    };
    files::is_supervised(home) || AgentFolder::find(home).is_some_and(is_in_use)
}

async fn wait_while(is_running: impl Fn() -> bool) {
    let began = Instant::now();
    while is_running() && began.elapsed() < EXIT_TIME {
        sleep(POLL_PERIOD).await;
    }
}
