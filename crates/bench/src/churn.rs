//! Transient nodes that join a real manager over TLS and leave again, to show that none costs memory
//! afterwards. Each has a name, a rack, a label and a credential of its own.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use futures_util::future::try_join_all;
use rota_client::Client;
use rota_model::Amount;
use rota_model::node::NodeSpec;
use rota_protocol::agent::{FromAgent, Report, Stay, ToAgent};
use rota_protocol::calls::{Invite, ListCredentials};
use rota_protocol::endpoint::Endpoint;
use rota_protocol::handshake::Purpose;
use rota_protocol::{Document, Ticket};
use serde::Serialize;
use tokio::time::sleep;
use uuid::Uuid;

use crate::manager_process::ManagerProcess;
use crate::process::rss_mib;

/// How many nodes are in the cluster at once.
const AT_ONCE: usize = 50;
/// How many times the manager's memory is read.
const SAMPLES: u32 = 10;
const POLL_PERIOD: Duration = Duration::from_millis(20);
const PATIENCE: Duration = Duration::from_secs(30);
const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// The options of `rota bench churn`.
#[derive(clap::Args)]
pub struct Options {
    /// How many nodes join and leave in all
    #[arg(long, value_name = "N", default_value_t = 100_000, value_parser = clap::value_parser!(u32).range(10..))]
    nodes: u32,
}

/// The manager after so many nodes have come and gone.
#[derive(Serialize)]
pub struct Sample {
    pub nodes: u32,
    pub seconds: f64,
    pub memory_mib: f64,
}

/// Fails if any node, or any node's credential, is still listed after it has left.
pub async fn run(options: Options) -> anyhow::Result<Vec<Sample>> {
    let mut manager = ManagerProcess::start().await?;
    let invite = Invite { uses: u32::MAX, expires: DAY, ..Invite::default() };
    let ticket = manager.client.call(invite).await?;

    let began = Instant::now();
    let next_node = Cell::new(0);
    let mut samples = Vec::new();
    for sample in 1..=SAMPLES {
        let nodes = options.nodes / SAMPLES * sample;
        let one_after_another = async || {
            while next_node.get() < nodes {
                come_and_go(&ticket, next_node.replace(next_node.get() + 1)).await?;
            }
            anyhow::Ok(())
        };
        try_join_all((0..AT_ONCE).map(|_| one_after_another())).await?;
        wait_until_forgotten(&mut manager.client).await?;
        let memory_mib = rss_mib(manager.pid())?;
        samples.push(Sample { nodes, seconds: began.elapsed().as_secs_f64(), memory_mib });
    }
    Ok(samples)
}

async fn come_and_go(ticket: &Ticket, number: u32) -> anyhow::Result<()> {
    let spec = NodeSpec {
        name: format!("a-node-with-a-name-of-some-length-{number}").into(),
        rack: Some(format!("rack-{number}").into()),
        resources: Amount::cpus(8).into(),
        labels: [("serial".into(), number.to_string().into())].into(),
        ..NodeSpec::default()
    };
    let manager = Endpoint::Remote(ticket.clone().into());
    let (mut wire, _) =
        manager.connect(Purpose::Agent { node: spec.name.clone() }, PATIENCE).await?;
    let ToAgent::Settings(_) = wire.reader.receive().await? else { bail!("turned away") };
    let stay = Some(Stay { time_left: Some(DAY), may_end_early: true });
    let report =
        Report { spec, stay, agent: Uuid::new_v4(), keeper: Uuid::new_v4(), ..Report::default() };
    wire.writer.send(&FromAgent::Report(Document::new(&report))).await?;
    wire.writer.send(&FromAgent::Leaving("it was idle".to_owned())).await?;
    loop {
        match wire.reader.receive().await? {
            ToAgent::Left => return Ok(()),
            ToAgent::Refused(failure) => return Err(failure.into()),
            _ => {}
        }
    }
}

async fn wait_until_forgotten(client: &mut Client) -> anyhow::Result<()> {
    let began = Instant::now();
    loop {
        let nodes = client.nodes().await?.len();
        // The ticket itself stays.
        let credentials = client.call(ListCredentials {}).await?.len() - 1;
        if nodes + credentials == 0 {
            return Ok(());
        }
        ensure!(began.elapsed() < PATIENCE, "{nodes} nodes and {credentials} credentials are left");
        sleep(POLL_PERIOD).await;
    }
}
