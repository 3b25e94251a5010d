//! Running, signalling and measuring processes.

use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signal::Signal;
use nix::unistd::Pid;

/// Runs a command with its output discarded, and returns how long it took. It must succeed.
pub(crate) fn run_timed(command: &mut Command) -> anyhow::Result<Duration> {
    let began = Instant::now();
    let status = command.stdout(Stdio::null()).stderr(Stdio::null()).status()?;
    ensure!(status.success(), "it ended with {status}");
    Ok(began.elapsed())
}

pub(crate) fn shell(script: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", script]);
    command
}

pub(crate) fn kill(pid: u32, signal: Signal) -> nix::Result<()> {
    nix::sys::signal::kill(Pid::from_raw(pid as i32), signal)
}

/// An address on loopback that a daemon can listen on.
pub(crate) fn free_address() -> std::io::Result<SocketAddr> {
    TcpListener::bind("127.0.0.1:0")?.local_addr()
}

pub(crate) fn rss_mib(pid: u32) -> anyhow::Result<f64> {
    status_mib(pid, "VmRSS:")
}

pub(crate) fn peak_rss_mib(pid: u32) -> anyhow::Result<f64> {
    status_mib(pid, "VmHWM:")
}

pub(crate) fn own_peak_rss_mib() -> u64 {
    let peak_kib = getrusage(UsageWho::RUSAGE_SELF).map_or(0, |usage| usage.max_rss());
    peak_kib as u64 / 1024
}

/// Reads a line such as `VmRSS:   5120 kB`.
fn status_mib(pid: u32, label: &str) -> anyhow::Result<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let value = status.lines().find_map(|line| line.strip_prefix(label));
    let kib = value.and_then(|value| value.split_whitespace().next()?.parse::<f64>().ok());
    Ok(kib.context("the process has ended")? / 1024.0)
}

pub(crate) fn open_descriptors(pid: u32) -> usize {
    fs::read_dir(format!("/proc/{pid}/fd")).map_or(0, Iterator::count)
}

/// The CPU time of the threads that a process has now. It falls when one of them ends.
pub(crate) fn cpu_time(pid: u32) -> Duration {
    let of_thread = |thread: fs::DirEntry| {
        let schedstat = fs::read_to_string(thread.path().join("schedstat")).ok()?;
        let nanoseconds = schedstat.split(' ').next()?.parse().ok()?;
        Some(Duration::from_nanos(nanoseconds))
    };
    let Ok(threads) = fs::read_dir(format!("/proc/{pid}/task")) else { return Duration::ZERO };
    threads.flatten().filter_map(of_thread).sum()
}

/// Waits for `period`, and returns the share of one CPU that these processes used meanwhile.
pub(crate) async fn cpu_percent(pids: &[u32], period: Duration) -> f64 {
    let used = || pids.iter().copied().map(cpu_time).sum::<Duration>();
    let before = used();
    tokio::time::sleep(period).await;
    // A thread that ended meanwhile takes its time out of the sum.
    100.0 * used().saturating_sub(before).div_duration_f64(period)
}
