//! One user does their worst within the limits, while another times `rota run -- true`.
//!
//! The first user has a queue that is nearly full, of jobs that all differ in size. On top of that
//! comes each flood by itself, and then all of them together.

mod floods;

use std::cell::Cell;
use std::fs;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use futures_util::future::{try_join, try_join_all};
use rota_client::Client;
use rota_protocol::endpoint::Endpoint;
use rota_protocol::{Login, Ticket};
use serde::Serialize;

use self::floods::{FLOODS, Flood};
use crate::process::{free_address, peak_rss_mib};
use crate::samples::Samples;
use crate::sandbox::Sandbox;

/// The flooding user may have one of the node's two CPUs, so that the other's task always has room.
const CONFIG: &str = "users.flooder.max = { cpus = 1 }";
/// The pause between timed runs, which spreads them over many of a flood's rounds.
const PAUSE: Duration = Duration::from_millis(20);

/// The options of `rota bench neighbours`.
#[derive(clap::Args)]
pub struct Options {
    /// How many jobs the flooding user keeps waiting
    #[arg(long, value_name = "N", default_value_t = 90_000, value_parser = clap::value_parser!(u32).range(1..=90_000))]
    waiting: u32,
    /// How often `rota run` is timed beside each flood
    #[arg(long, value_name = "N", default_value_t = 200, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Only the floods whose name has this in it
    #[arg(long, value_name = "TEXT", default_value = "")]
    only: String,
}

/// The time of `rota run` beside one kind of flood.
#[derive(Serialize)]
pub struct Row {
    pub flood: &'static str,
    /// How many rounds of the flood the manager has taken.
    pub rounds: u64,
    pub median_ms: f64,
    pub p90_ms: f64,
    /// Of the median, to that on the quiet cluster.
    pub ratio: f64,
    pub manager_peak_mib: f64,
}

pub async fn run(options: Options) -> anyhow::Result<Vec<Row>> {
    let sandbox = Arc::new(Sandbox::new()?);
    fs::write(sandbox.path().join("rota.toml"), CONFIG)?;
    sandbox.run(&format!("up --detach --cpus 2 --trust-all-users --listen {}", free_address()?))?;
    let ticket: Ticket = sandbox.ticket("--user flooder")?.parse()?;
    let flooder = Endpoint::Remote(Login::from(ticket));
    let trial = Trial { sandbox, flooder, runs: options.runs };

    let mut rows = vec![trial.measure("none", &[]).await?];
    floods::fill_queue(&trial.flooder, options.waiting).await?;
    rows.push(trial.measure("a full queue", &[]).await?);
    let chosen: Vec<_> = FLOODS.iter().filter(|flood| flood.name.contains(&options.only)).collect();
    for &flood in &chosen {
        rows.push(trial.measure(flood.name, &[flood]).await.context(flood.name)?);
    }
    if chosen.len() > 1 {
        rows.push(trial.measure("all together", &chosen).await?);
    }
    let quiet_ms = rows[0].median_ms;
    for row in &mut rows {
        row.ratio = row.median_ms / quiet_ms;
    }
    Ok(rows)
}

/// The cluster, and its two users.
struct Trial {
    sandbox: Arc<Sandbox>,
    flooder: Endpoint,
    runs: u32,
}

impl Trial {
    /// Each connection of a flood ends the round that it is in, so the next flood starts afresh.
    async fn measure(&self, name: &'static str, floods: &[&Flood]) -> anyhow::Result<Row> {
        let rounds = Cell::new(0);
        let is_timing = Cell::new(true);
        let pour = async |flood: &Flood| {
            let mut client = Client::at(self.flooder.clone());
            loop {
                (flood.round)(&mut client).await.context(flood.name)?;
                rounds.set(rounds.get() + 1);
                if !is_timing.get() {
                    return anyhow::Ok(());
                }
            }
        };
        let connections =
            floods.iter().flat_map(|flood| (0..flood.connections).map(|_| pour(flood)));
        let timed = async {
            let samples = self.time_runs().await;
            is_timing.set(false);
            samples
        };
        let (mut samples, _) = try_join(timed, try_join_all(connections)).await?;
        ensure!(floods.is_empty() || rounds.get() > 0, "the flood never began");
        Ok(Row {
            flood: name,
            rounds: rounds.get(),
            median_ms: samples.median_ms(),
            p90_ms: samples.percentile_ms(90),
            ratio: 1.0,
            manager_peak_mib: peak_rss_mib(self.sandbox.manager_pid().await?)?,
        })
    }

    async fn time_runs(&self) -> anyhow::Result<Samples> {
        let sandbox = self.sandbox.clone();
        let runs = self.runs;
        let timing = move || {
            let mut samples = Samples::default();
            for _ in 0..runs {
                std::thread::sleep(PAUSE);
                samples.add(sandbox.run("run -- true")?);
            }
            Ok(samples)
        };
        tokio::task::spawn_blocking(timing).await?
    }
}
