//! A home of a benchmark's own, whose processes end with it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use rota_client::Client;
use rota_protocol::calls::GetStatus;
use rota_protocol::endpoint::Endpoint;

pub(super) struct Sandbox(tempfile::TempDir);

impl Sandbox {
    pub(super) fn new() -> std::io::Result<Self> {
        tempfile::tempdir().map(Self)
    }

    pub(super) fn path(&self) -> &Path {
        self.0.path()
    }

    /// `arguments` are split as a shell would.
    pub(super) fn rota(&self, arguments: &str) -> Command {
        let mut command = Command::new(std::env::current_exe().unwrap_or_default());
        command.args(shlex::split(arguments).unwrap_or_default()).current_dir(self.path());
        command.env("ROTA_HOME", self.path()).env("TMPDIR", self.path()).env_remove("ROTA_SOCKET");
        command
    }

    pub(super) fn ticket(&self, options: &str) -> anyhow::Result<String> {
        let ran = self.rota(&format!("invite {options}")).output()?;
        ensure!(ran.status.success(), "no ticket: {}", String::from_utf8_lossy(&ran.stderr));
        Ok(String::from_utf8(ran.stdout)?.trim().to_owned())
    }

    pub(super) fn client(&self) -> Client {
        Client::at(Endpoint::Local(self.path().join("manager.sock")))
    }

    pub(super) async fn manager(&self) -> anyhow::Result<u32> {
        Ok(self.client().call(GetStatus {}).await?.manager.pid)
    }

    /// The folder in `/proc` of each process that was started with this home.
    pub(super) fn processes(&self) -> Vec<PathBuf> {
        let mark = [b"ROTA_HOME=", self.path().as_os_str().as_encoded_bytes()].concat();
        let is_ours = |process: &PathBuf| {
            fs::read(process.join("environ"))
                .is_ok_and(|all| all.split(|&byte| byte == 0).any(|it| it == mark))
        };
        fs::read_dir("/proc")
            .into_iter()
            .flatten()
            .flatten()
            .map(|it| it.path())
            .filter(is_ours)
            .collect()
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        _ = time(&mut self.rota("down --kill"));
    }
}

/// `field` is `VmRSS`, or for the peak, `VmHWM`.
pub(super) fn memory_mib(pid: impl std::fmt::Display, field: &str) -> anyhow::Result<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let kib = status
        .lines()
        .find_map(|line| line.strip_prefix(field)?.split_whitespace().nth(1)?.parse::<f64>().ok());
    Ok(kib.context("the process has ended")? / 1024.0)
}

/// Of the threads that the process has now.
pub(super) fn cpu_time(pid: impl std::fmt::Display) -> Duration {
    let of_thread = |thread: fs::DirEntry| {
        fs::read_to_string(thread.path().join("schedstat")).ok()?.split(' ').next()?.parse().ok()
    };
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    threads.filter_map(of_thread).map(Duration::from_nanos).sum()
}

pub(super) fn free_address() -> std::io::Result<std::net::SocketAddr> {
    std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()
}

pub(super) fn kill(pid: u32, signal: nix::sys::signal::Signal) -> nix::Result<()> {
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid as i32), signal)
}

pub(super) fn time(command: &mut Command) -> anyhow::Result<Duration> {
    let began = Instant::now();
    let status = command.stdout(Stdio::null()).stderr(Stdio::null()).status()?;
    ensure!(status.success(), "it ended with {status}");
    Ok(began.elapsed())
}
