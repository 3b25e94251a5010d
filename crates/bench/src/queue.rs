//! A long queue of separate jobs: the memory of each, and how fast they start when all are alike and
//! when each asks for another amount of memory.

use std::time::{Duration, Instant};

use anyhow::ensure;
use futures_util::future::try_join_all;
use rota_client::Submission;
use rota_protocol::calls::GetStatus;

use crate::figure::Figure;
use crate::process::rss_mib;
use crate::sandbox::Sandbox;

const SUBMITTING_CLIENTS: u32 = 32;
/// No job waits for memory, so both queues keep two CPUs busy.
const NODE: &str = "--cpus 2 --mem 100T --name only";
const POLL_PERIOD: Duration = Duration::from_millis(20);
const MOST_TIME: Duration = Duration::from_secs(600);

/// The options of `rota bench queue`.
#[derive(clap::Args)]
pub struct Options {
    /// How many jobs wait
    #[arg(long, value_name = "N", default_value_t = 50_000, value_parser = clap::value_parser!(u32).range(10..=1_000_000))]
    jobs: u32,
    /// How many of them are timed
    #[arg(long, value_name = "N", default_value_t = 4000, value_parser = clap::value_parser!(u32).range(1..))]
    timed: u32,
}

/// Fails if any job does.
pub async fn run(options: Options) -> anyhow::Result<Vec<Figure>> {
    let alike = measure(&options, |_| 100).await?;
    let distinct = measure(&options, |number| 100 + u64::from(number)).await?;
    Ok(vec![
        Figure::new("memory for a job, all alike", alike.kib_per_job, "KiB"),
        Figure::new("memory for a job, each --mem different", distinct.kib_per_job, "KiB"),
        Figure::new("dispatch, all alike", alike.jobs_per_s, "jobs/s"),
        Figure {
            ratio: Some(distinct.jobs_per_s / alike.jobs_per_s),
            ..Figure::new("dispatch, each --mem different", distinct.jobs_per_s, "jobs/s")
        },
    ])
}

struct Measured {
    kib_per_job: f64,
    jobs_per_s: f64,
}

async fn measure(options: &Options, memory_mib: fn(u32) -> u64) -> anyhow::Result<Measured> {
    let home = Sandbox::new()?;
    home.run(&format!("up --detach {NODE}"))?;
    home.run("run -- /bin/true")?;
    home.run("node drain only")?;
    let manager = home.manager_pid().await?;
    let empty_mib = rss_mib(manager)?;
    submit_jobs(&home, options.jobs, |number, job| {
        job.spec.shape.resources.amount.memory_mib = memory_mib(number);
    })
    .await?;
    let kib_per_job = (rss_mib(manager)? - empty_mib) * 1024.0 / f64::from(options.jobs);

    let mut client = home.client();
    let began = Instant::now();
    home.run("node resume only")?;
    loop {
        tokio::time::sleep(POLL_PERIOD).await;
        let jobs = client.call(GetStatus {}).await?.jobs;
        ensure!(jobs.failed == 0, "{} jobs failed", jobs.failed);
        // One job ran before the queue was made.
        let done = jobs.succeeded - 1;
        if done >= options.timed.min(options.jobs).into() || began.elapsed() > MOST_TIME {
            let jobs_per_s = done as f64 / began.elapsed().as_secs_f64();
            return Ok(Measured { kib_per_job, jobs_per_s });
        }
    }
}

/// Submits `count` jobs of `/bin/true` from many clients at once. `adjust` is given each one's number.
pub(crate) async fn submit_jobs(
    home: &Sandbox,
    count: u32,
    adjust: impl Fn(u32, &mut Submission),
) -> anyhow::Result<()> {
    let command = rota_client::command(["/bin/true"]);
    let mut plain = Submission { command, ..Submission::default() };
    plain.spec.wait_for_node = true;
    let submit_share = async |first: u32| {
        let mut client = home.client();
        for number in (first..count).step_by(SUBMITTING_CLIENTS as usize) {
            let mut job = plain.clone();
            adjust(number, &mut job);
            client.submit(job).await?;
        }
        anyhow::Ok(())
    };
    try_join_all((0..SUBMITTING_CLIENTS).map(submit_share)).await?;
    Ok(())
}
