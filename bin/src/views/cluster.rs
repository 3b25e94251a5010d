use std::time::Duration;

use rota_client::Client;
use rota_client::home::Home;
use rota_model::units::Mib;
use rota_model::view::{BoundView, NodeView, PoolView, ResourcesView};
use rota_protocol::calls::{self, Event, GetStatus, ListPools};

use crate::daemons;
use crate::output::{self, Format, Listing, local_time, or_dash, plain, table};

#[derive(clap::Args)]
pub(crate) struct Status {
    #[command(flatten)]
    format: Format,
}

impl Status {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let status = Client::from_env()?.call(GetStatus {}).await?;
        let home = Home::from_env()?;
        let (agent, standby) = (daemons::agent_pid(&home), daemons::standby_pid(&home));
        let mut document = serde_json::to_value(&status)?;
        document["agent"] = serde_json::json!({ "pid": agent });
        document["standby"] = serde_json::json!({ "pid": standby });
        let calls::Status { manager, nodes, jobs, .. } = status;
        let mode = match (manager.recovering, manager.safe_mode) {
            (true, _) => ", waiting for its nodes to report",
            (_, true) => ", in safe mode",
            _ => "",
        };
        let facts = [
            ("manager", format!("pid {}, version {}{mode}", manager.pid, manager.version)),
            ("address", or_dash(Some(manager.addresses.join(", ")).filter(|it| !it.is_empty()))),
            ("agent", or_dash(agent.map(|pid| format!("pid {pid}")))),
            (
                "nodes",
                format!(
                    "{} up, {} draining, {} lost, {} banned",
                    nodes.up, nodes.draining, nodes.lost, nodes.banned
                ),
            ),
            (
                "jobs",
                format!(
                    "{} running, {} pending, {} ended",
                    jobs.running,
                    jobs.pending,
                    jobs.finished()
                ),
            ),
        ];
        let facts = facts
            .into_iter()
            .chain(standby.map(|pid| ("standby", format!("pid {pid}, in this home"))));
        self.format.print(&document, |_| {
            table(None, facts.map(|(label, value)| [label.to_owned(), value]))
        })
    }
}

#[derive(clap::Args)]
pub(crate) struct Nodes {
    #[command(flatten)]
    listing: Listing,
}

impl Nodes {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let mut client = Client::from_env()?;
        let header = ["NAME", "STATE", "RACK", "CPUS", "MEMORY", "GPUS", "OTHER"];
        self.listing
            .show(
                async || Ok(client.nodes().await?),
                |all| table(Some(header), all.iter().map(node_row)),
            )
            .await
    }
}

fn node_row(node: &NodeView) -> [String; 7] {
    let NodeView { used, total, .. } = node;
    let named = total
        .named
        .iter()
        .map(|(name, count)| format!("{name} {}/{count}", used.named.get(name).unwrap_or(&0)));
    let labels = node.labels.iter().map(|(key, value)| format!("{key}={value}"));
    [
        node.name.to_string(),
        node.state.to_string(),
        node.rack.to_string(),
        format!("{}/{}", used.cpus, total.cpus),
        format!("{}/{}", Mib(used.memory_mib), Mib(total.memory_mib)),
        format!("{}/{}", used.gpus, total.gpus),
        node.reason.iter().cloned().chain(named).chain(labels).collect::<Vec<_>>().join(", "),
    ]
}

#[derive(clap::Args)]
pub(crate) struct Pools {
    #[command(flatten)]
    listing: Listing,
}

impl Pools {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let mut client = Client::from_env()?;
        let header = ["NAME", "WEIGHT", "MIN", "MAX", "SHARE", "USED", "DEMAND"];
        let fetch = async || Ok(client.call(ListPools {}).await?);
        self.listing.show(fetch, |pools| table(Some(header), pools.iter().map(pool_row))).await
    }
}

fn pool_row(pool: &PoolView) -> [String; 7] {
    let bound = |bound: Option<BoundView>| {
        or_dash(bound.map(|BoundView { cpus, memory_mib, gpus }| {
            let (cpus, gpus) =
                (cpus.map(|it| format!("{it} CPUs")), gpus.map(|it| format!("{it} GPUs")));
            [cpus, memory_mib.map(|it| Mib(it).to_string()), gpus]
                .into_iter()
                .flatten()
                .collect::<Vec<_>>()
                .join(", ")
        }))
    };
    let amount = |resources: &ResourcesView| resources.amount().to_string();
    let (name, weight) = (pool.name.to_string(), pool.weight.to_string());
    [
        name,
        weight,
        bound(pool.min),
        bound(pool.max),
        pool.share.amount().rounded().to_string(),
        amount(&pool.used),
        amount(&pool.demand),
    ]
}

#[derive(clap::Args)]
pub(crate) struct Members {
    #[command(flatten)]
    listing: Listing,
}

impl Members {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let mut client = Client::from_env()?;
        let header = ["NAME", "STATE", "NODES", "CAPACITY", "USED", "WAITING", "DETAIL"];
        let row = |member: &calls::MemberView| {
            [
                member.name.to_string(),
                format!("{:?}", member.state).to_lowercase(),
                member.nodes.to_string(),
                member.capacity.amount().rounded().to_string(),
                member.used.amount().to_string(),
                member.pending_tasks.to_string(),
                member.message.clone().unwrap_or_default(),
            ]
        };
        let fetch = async || Ok(client.call(calls::ListMembers {}).await?);
        self.listing.show(fetch, |members| table(Some(header), members.iter().map(row))).await
    }
}

#[derive(clap::Args)]
pub(crate) struct Events {
    /// Go on until interrupted, and not only until the next event
    #[arg(short, long)]
    follow: bool,
    /// Print one JSON document a line
    #[arg(long)]
    json: bool,
}

impl Events {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let (mut client, mut after) = (Client::from_env()?, None);
        loop {
            let page = client
                .call(calls::Events { after, job: None, timeout: Duration::from_secs(30) })
                .await?;
            if page.missed {
                output::note("some events were missed");
            }
            for event in &page.events {
                output::line(if self.json {
                    serde_json::to_string(event)?
                } else {
                    describe(event)
                })?;
            }
            if !self.follow && !page.events.is_empty() {
                return Ok(());
            }
            after = Some(page.cursor);
        }
    }
}

fn describe(event: &Event) -> String {
    let what = match event {
        Event::Job { job } => {
            format!("job {} {} {}/{}", job.id, job.state, job.tasks.finished(), job.tasks.total())
        }
        Event::Task { job, task } => {
            format!("task {job}.{} {} on {}", task.index, task.state, or_dash(task.node.as_ref()))
        }
        Event::Node { node, state } => format!("node {node} {state}"),
        _ => "something that this version does not know".to_owned(),
    };
    format!("{} {}", local_time(output::now()), plain(&what))
}
