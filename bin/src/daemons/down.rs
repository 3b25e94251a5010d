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

use super::{AGENT_FOLDER, POLL_PERIOD, supervisor_lock};
use crate::output;

#[derive(clap::Args)]
pub(crate) struct Down {
    /// Cancel the jobs that are running
    #[arg(long)]
    kill: bool,
}

impl Down {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let home = Home::from_env()?;
        if super::etcd_mark(&home).exists() {
            return self.stop_own_manager(&home).await;
        }
        let is_supervised = Lock::holder(&supervisor_lock(&home)).is_some();
        if !is_supervised && !home.socket().exists() {
            output::note("no cluster is up here");
            return Ok(());
        }
        let mut client = Client::at(Endpoint::Local(home.socket()));
        let manager = client.call(GetStatus {}).await?.manager.pid;
        let schedules = client.call(ListSchedules {}).await?;
        match client.call(Shutdown { kill: self.kill }).await {
            Err(failure) if failure.code != Code::Unreachable => return Err(failure.into()),
            _ => {}
        }
        if schedules.iter().any(|it| !it.paused) {
            output::note("its schedules start nothing until it is up again");
        }
        let locks = [
            supervisor_lock(&home),
            super::agent_lock(&home),
            home.0.join(AGENT_FOLDER).join("keeper.lock"),
        ];
        until_gone(|| {
            is_supervised && locks.iter().any(|lock| Lock::holder(lock).is_some())
                || fs::read_link(format!("/proc/{manager}/exe")).is_ok()
        })
        .await;
        Ok(())
    }

    /// By a signal, since a standby would pass a call on to the leader.
    async fn stop_own_manager(self, home: &Home) -> anyhow::Result<()> {
        if self.kill {
            bail!(
                "with etcd, this stops one manager and no job; use `rota cancel`, and leave out --kill"
            );
        }
        let lock = super::manager_lock(home);
        let Some(pid) = Lock::holder(&lock) else {
            output::note("no manager runs here");
            return Ok(());
        };
        kill(Pid::from_raw(pid as i32), Signal::SIGTERM)?;
        until_gone(|| Lock::holder(&lock).is_some()).await;
        output::note("stopped this home's manager; tasks and the other managers go on");
        Ok(())
    }
}

async fn until_gone(is_alive: impl Fn() -> bool) {
    let began = Instant::now();
    while is_alive() && began.elapsed() < Duration::from_secs(5) {
        sleep(POLL_PERIOD).await;
    }
}
