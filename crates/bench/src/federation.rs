//! One mixed workload on three members behind a router, and on one cluster of the same nodes.
//!
//! Each node also has work of its own, of unequal length. The tasks sleep, so what is timed is where
//! and when they start.

use std::time::{Duration, Instant};

use anyhow::ensure;
use rota_client::State;
use rota_protocol::calls::GetStatus;

use crate::figure::Figure;
use crate::process::free_address;
use crate::samples::milliseconds;
use crate::sandbox::Sandbox;
use crate::setups::Setup;

/// Each node's name and CPUs, and for how many units of time its own work fills it.
const NODES: [(&str, u32, f64); 3] = [("east", 8, 12.0), ("west", 4, 4.0), ("south", 4, 0.5)];
/// Each kind of job: how many, its options, and how many units of time its tasks take.
const JOBS: [(u32, &str, f64); 5] = [
    (2, "--array 1-40", 1.0),
    (40, "--cpus 1", 0.7),
    (10, "--cpus 2", 1.5),
    (4, "--gang 3", 1.0),
    (1, "--array 1-200", 0.3),
];
const POLL_PERIOD: Duration = Duration::from_millis(20);

/// The options of `rota bench federation`.
#[derive(clap::Args)]
pub struct Options {
    /// The unit of the tasks' lengths. The whole takes about 25 of them, twice.
    #[arg(long, value_name = "DURATION", default_value = "1s")]
    unit: rota_model::units::Span,
}

/// Fails unless every job succeeds.
pub async fn run(options: Options) -> anyhow::Result<Vec<Figure>> {
    let unit_s = options.unit.0.as_secs_f64();
    let one_ms = milliseconds(on_one_cluster(unit_s).await?);
    let routed_ms = milliseconds(through_a_router(unit_s).await?);
    Ok(vec![
        Figure::beside("one cluster", one_ms, one_ms),
        Figure::beside("three members", routed_ms, one_ms),
    ])
}

async fn on_one_cluster(unit_s: f64) -> anyhow::Result<Duration> {
    let home = Sandbox::new()?;
    let [(name, cpus, _), others @ ..] = NODES;
    home.run(&format!("up --detach --name {name} --cpus {cpus} --listen {}", free_address()?))?;
    let mut agents = Vec::new();
    for (name, cpus, _) in others {
        let ticket = home.ticket("--agent")?;
        let own = Sandbox::new()?;
        let options = format!("--name {name} --cpus {cpus} --allow-root --join {ticket}");
        agents.push((own.spawn(&format!("agent {options}"))?, own));
    }
    await_nodes(&home).await?;
    let elapsed = run_workload(&home, &home, [&home; 3], unit_s).await;
    home.run("down --kill")?;
    elapsed
}

async fn through_a_router(unit_s: f64) -> anyhow::Result<Duration> {
    let setup = Setup::behind_router(&NODES.map(|(name, cpus, _)| (name, cpus)))?;
    await_nodes(setup.server_home()).await?;
    let members = std::array::from_fn(|index| &setup.members[index]);
    run_workload(&setup.front, setup.server_home(), members, unit_s).await
}

async fn await_nodes(home: &Sandbox) -> anyhow::Result<()> {
    while home.client().call(GetStatus {}).await?.nodes.ready < NODES.len() as u64 {
        tokio::time::sleep(POLL_PERIOD).await;
    }
    Ok(())
}

/// The jobs are submitted in `front`, to the manager or router of `server`. Each node's own work is
/// submitted in its home among `owners`.
async fn run_workload(
    front: &Sandbox,
    server: &Sandbox,
    owners: [&Sandbox; 3],
    unit_s: f64,
) -> anyhow::Result<Duration> {
    let began = Instant::now();
    for ((name, cpus, units), owner) in NODES.into_iter().zip(owners) {
        let options = format!("--require node={name} --array 1-{cpus} --chdir /");
        owner.run(&format!("submit {options} -- sleep {}", units * unit_s))?;
    }
    let most = JOBS.iter().map(|&(count, ..)| count).max().unwrap_or(0);
    for round in 0..most {
        for (_, options, units) in JOBS.into_iter().filter(|&(count, ..)| round < count) {
            front.run(&format!("submit {options} --chdir / -- sleep {}", units * unit_s))?;
        }
    }
    for home in owners.into_iter().chain([server]) {
        while !home.client().jobs(&[State::Pending, State::Running], 1).await?.is_empty() {
            tokio::time::sleep(POLL_PERIOD).await;
        }
    }
    let elapsed = began.elapsed();
    let jobs = server.client().call(GetStatus {}).await?.jobs;
    ensure!(jobs.failed + jobs.cancelled == 0, "some jobs did not succeed");
    Ok(elapsed)
}
