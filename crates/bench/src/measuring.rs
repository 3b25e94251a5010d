//! What it costs a node to measure many running tasks, beside a floor that reads `/proc` once a
//! second.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use rota_protocol::calls::ListUse;

use crate::figure::Figure;
use crate::process::{cpu_percent, cpu_time, rss_mib};
use crate::sandbox::Sandbox;

const START_TIME: Duration = Duration::from_secs(300);
/// New tasks are measured more often than those that have run for this long.
const SETTLING_TIME: Duration = Duration::from_secs(12);
const POLL_PERIOD: Duration = Duration::from_secs(1);

/// Each task is a shell that starts a new process now and then, so its memory must be read afresh.
const TASK: &str = "sh -c 'while :; do sleep 7; done'";

/// The options of `rota bench measuring`.
#[derive(clap::Args)]
pub struct Options {
    /// Running tasks, of two processes each
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..))]
    tasks: u32,
    /// How long each figure is taken over
    #[arg(long, value_name = "N", default_value_t = 60, value_parser = clap::value_parser!(u64).range(1..))]
    seconds: u64,
}

/// Fails unless every task has figures, and one more that is above its memory is killed.
pub async fn run(options: Options) -> anyhow::Result<Vec<Figure>> {
    let home = Sandbox::new()?;
    let count = u64::from(options.tasks);
    home.run(&format!("up --detach --cpus {} --mem {}G", count + 1, count + 1))?;
    home.run(&format!("submit --array 1-{count} --mem 100M -- {TASK}"))?;
    let began = Instant::now();
    while measured_tasks(&home).await? < count {
        ensure!(began.elapsed() < START_TIME, "not every task has figures");
        tokio::time::sleep(POLL_PERIOD).await;
    }
    tokio::time::sleep(SETTLING_TIME).await;

    let keeper = pid_of(&home, "keeper")?;
    let agent = pid_of(&home, "agent")?;
    let percent = cpu_percent(&[keeper, agent], Duration::from_secs(options.seconds)).await;
    let floor = floor_percent(&home.processes());

    let began = Instant::now();
    ensure!(measured_tasks(&home).await? == count, "a task has lost its figures");
    let listing = began.elapsed();

    let began = Instant::now();
    let hog = "run --mem 50M --time 2m -- sh -c 'dd if=/dev/zero bs=80M count=1 | sleep 600'";
    let ran = home.command(hog).output()?;
    ensure!(
        String::from_utf8_lossy(&ran.stderr).contains("out-of-memory"),
        "the hog was not killed"
    );
    let killing = began.elapsed();

    Ok(vec![
        Figure::new("reading each process once a second", floor, "% of a CPU"),
        Figure {
            ratio: Some(percent / floor),
            ..Figure::new("keeper and agent", percent, "% of a CPU")
        },
        Figure::new("keeper's memory", rss_mib(keeper)?, "MiB"),
        Figure::new("rota top ID", listing.as_secs_f64() * 1e3, "ms"),
        Figure::new("killing a task above its memory", killing.as_secs_f64(), "s"),
    ])
}

async fn measured_tasks(home: &Sandbox) -> anyhow::Result<u64> {
    let mut client = home.client();
    let job = Some(client.call(rota_protocol::calls::LastJob {}).await?);
    let jobs = client.call(ListUse { job }).await?;
    Ok(jobs.iter().flat_map(|job| &job.tasks).filter(|task| task.used.rss_mib > 0).count() as u64)
}

fn pid_of(home: &Sandbox, daemon: &str) -> anyhow::Result<u32> {
    let is_it = |pid: &u32| {
        let line = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        line.split(|&byte| byte == 0).nth(1) == Some(daemon.as_bytes())
    };
    home.processes().into_iter().find(is_it).with_context(|| format!("there is no {daemon}"))
}

/// The share of a CPU that it takes only to read the cheapest file of each process every second.
fn floor_percent(pids: &[u32]) -> f64 {
    const ROUNDS: u32 = 10;
    let before = cpu_time(std::process::id());
    for _ in 0..ROUNDS {
        for pid in pids {
            // It may have ended.
            _ = fs::read(format!("/proc/{pid}/stat"));
        }
    }
    let used = cpu_time(std::process::id()).saturating_sub(before);
    100.0 * used.as_secs_f64() / f64::from(ROUNDS)
}
