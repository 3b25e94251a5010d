//! `rota down`: stopping what runs in this home.

use std::fs;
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

use super::files;
use crate::output;

/// How long the command waits for the daemons to be gone.
const EXIT_TIME: Duration = Duration::from_secs(5);
const POLL_PERIOD: Duration = Duration::from_millis(5);

/// The arguments of `rota down`.
#[derive(clap::Args)]
pub(crate) struct Down {
    /// Cancel the jobs that are running
    #[arg(long)]
    kill: bool,
}

impl Down {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let home = Home::from_env()?;
        if files::uses_etcd(&home) {
            self.stop_own_manager(&home).await
        } else {
            self.stop_cluster(&home).await
        }
    }

    async fn stop_cluster(self, home: &Home) -> anyhow::Result<()> {
        let is_supervised = files::supervisor_pid(home).is_some();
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
        let Some(pid) = files::manager_pid(home) else {
            output::note("no manager runs here");
            return Ok(());
        };
        kill(Pid::from_raw(pid as i32), Signal::SIGTERM)?;
        wait_while(|| files::manager_pid(home).is_some()).await;
        output::note("stopped this home's manager; tasks and the other managers go on");
        Ok(())
    }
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

/// A process that has ended has no program, even before it is reaped.
fn is_alive(pid: u32) -> bool {
    fs::read_link(format!("/proc/{pid}/exe")).is_ok()
}

fn has_other_daemons(home: &Home) -> bool {
    let locks = [files::supervisor_lock(home), files::agent_lock(home), files::keeper_lock(home)];
    locks.iter().any(|lock| Lock::holder(lock).is_some())
}

async fn wait_while(is_running: impl Fn() -> bool) {
    let began = Instant::now();
    while is_running() && began.elapsed() < EXIT_TIME {
        sleep(POLL_PERIOD).await;
    }
}
