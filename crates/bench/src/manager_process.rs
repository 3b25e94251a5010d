//! A `rota manager` in a process of its own, which simulated agents join over TLS on loopback.

use std::time::Duration;

use anyhow::ensure;
use rota_client::Client;
use rota_protocol::endpoint::Endpoint;
use tempfile::TempDir;
use tokio::process::{Child, Command};

use crate::process::free_address;

const POLL_PERIOD: Duration = Duration::from_millis(20);

/// A running manager with a temporary home. Both go when it is dropped.
pub(crate) struct ManagerProcess {
    /// Its owner's client.
    pub(crate) client: Client,
    command: Command,
    process: Child,
    _home: TempDir,
}

impl ManagerProcess {
    /// Returns once the manager's socket is there.
    pub(crate) async fn start() -> anyhow::Result<Self> {
        let home = tempfile::tempdir()?;
        let mut command = Command::new("/proc/self/exe");
        command.arg("manager").arg(format!("--listen={}", free_address()?));
        command.env("ROTA_HOME", home.path()).env("ROTA_LOG", "warn").kill_on_drop(true);
        let mut process = command.spawn()?;
        let socket = home.path().join("manager.sock");
        while !socket.exists() {
            ensure!(process.try_wait()?.is_none(), "the manager could not start");
            tokio::time::sleep(POLL_PERIOD).await;
        }
        let client = Client::at(Endpoint::Local(socket));
        Ok(Self { client, command, process, _home: home })
    }

    pub(crate) fn pid(&self) -> u32 {
        self.process.id().unwrap_or_default()
    }

    /// Kills the manager, and starts another with the same home and address.
    pub(crate) async fn restart(&mut self) -> std::io::Result<()> {
        self.process.kill().await?;
        self.process = self.command.spawn()?;
        Ok(())
    }
}
