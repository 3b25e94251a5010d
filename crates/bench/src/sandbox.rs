//! A home of a benchmark's own, whose processes end with it.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, ensure};
use rota_client::Client;
use rota_protocol::calls::GetStatus;
use rota_protocol::endpoint::Endpoint;
use tokio::process::Child;

use crate::process::{run_timed, shell};

/// A temporary folder that is the `ROTA_HOME` and the working folder of its commands.
pub(crate) struct Sandbox(tempfile::TempDir);

impl Sandbox {
    pub(crate) fn new() -> std::io::Result<Self> {
        tempfile::tempdir().map(Self)
    }

    pub(crate) fn path(&self) -> &Path {
        self.0.path()
    }

    /// A `rota` command, whose `arguments` are split as a shell would split them.
    pub(crate) fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(std::env::current_exe().unwrap_or_default());
        command.args(shlex::split(arguments).unwrap_or_default());
        self.enclose(command)
    }

    /// Makes `rota` and Slurm's commands, for [`Self::shell`].
    pub(crate) fn install_links(&self) -> anyhow::Result<()> {
        self.run("slurm install links")?;
        Ok(std::os::unix::fs::symlink(std::env::current_exe()?, self.path().join("links/rota"))?)
    }

    /// A line of shell, with this home's links first on its path.
    pub(crate) fn shell(&self, line: &str) -> Command {
        self.enclose(shell(&format!("PATH=$PWD/links:$PATH; {line}")))
    }

    fn enclose(&self, mut command: Command) -> Command {
        command.current_dir(self.path());
        command.env("ROTA_HOME", self.path()).env("TMPDIR", self.path()).env_remove("ROTA_SOCKET");
        command
    }

    /// Runs a `rota` command that must succeed, and returns how long it took.
    pub(crate) fn run(&self, arguments: &str) -> anyhow::Result<Duration> {
        run_timed(&mut self.command(arguments))
            .with_context(|| format!("`rota {arguments}` failed"))
    }

    /// Starts a daemon, which is killed when its handle is dropped.
    pub(crate) fn spawn(&self, arguments: &str) -> std::io::Result<Child> {
        let mut command = tokio::process::Command::from(self.command(arguments));
        command.stderr(Stdio::null()).kill_on_drop(true).spawn()
    }

    /// What `rota invite` prints with these options.
    pub(crate) fn ticket(&self, options: &str) -> anyhow::Result<String> {
        let ran = self.command(&format!("invite {options}")).output()?;
        ensure!(ran.status.success(), "no ticket: {}", String::from_utf8_lossy(&ran.stderr));
        Ok(String::from_utf8(ran.stdout)?.trim().to_owned())
    }

    pub(crate) fn client(&self) -> Client {
        Client::at(Endpoint::Local(self.path().join("manager.sock")))
    }

    pub(crate) async fn manager_pid(&self) -> anyhow::Result<u32> {
        Ok(self.client().call(GetStatus {}).await?.manager.pid)
    }

    /// The pid of each process that was started with this home.
    pub(crate) fn processes(&self) -> Vec<u32> {
        let own_home = [b"ROTA_HOME=", self.path().as_os_str().as_encoded_bytes()].concat();
        let has_own_home = |pid: &u32| {
            let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
            environment.split(|&byte| byte == 0).any(|variable| variable == own_home)
        };
        let Ok(entries) = fs::read_dir("/proc") else { return Vec::new() };
        let pids = entries.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        pids.filter(has_own_home).collect()
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        // It fails where the manager is gone already, and then there is nothing to stop.
        _ = self.run("down --kill");
    }
}
