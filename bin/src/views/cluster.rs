//! `rota status`, `nodes`, `pools` and `members`.

use std::time::Duration;

use rota_client::Client;
use rota_client::home::Home;
use rota_model::units::{Mib, Span};
use rota_model::view::{BoundView, NodeView, PoolUserView, PoolView};
use rota_protocol::calls::{self, GetStatus, ListMembers, ListPools, MemberView};
use serde_json::json;

use crate::daemons;
use crate::output::{Facts, Format, Listing, or_dash, table};

// The arguments of `rota status`.
#[derive(clap::Args)]
pub(crate) struct Status {
    #[command(flatten)]
    format: Format,
}

impl Status {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let status = Client::from_env()?.call(GetStatus {}).await?;
        let home = Home::from_env()?;
        let agent = daemons::agent_pid(&home);
        let standby = daemons::standby_pid(&home);
        let mut document = serde_json::to_value(&status)?;
        document["agent"] = json!({ "pid": agent });
        document["standby"] = json!({ "pid": standby });
        self.format.print(&document, |_| describe(&status, agent, standby))
    }
}

/// `agent` and `standby` are the pids of this home's own.
fn describe(status: &calls::Status, agent: Option<u32>, standby: Option<u32>) -> String {
    let calls::Status { manager, nodes, jobs, .. } = status;
    let mode = if manager.recovering {
        ", waiting for its nodes to report"
    } else if manager.safe_mode {
        ", in safe mode"
    } else {
        ""
    };
    let addresses = (!manager.addresses.is_empty()).then(|| manager.addresses.join(", "));
    let calls::NodeCounts { up, draining, lost, banned, .. } = nodes;
    let ended = jobs.finished();

    let mut facts = Facts::default();
    facts.add("manager", format!("pid {}, version {}{mode}", manager.pid, manager.version));
    facts.add("address", or_dash(addresses));
    facts.add("agent", or_dash(agent.map(|pid| format!("pid {pid}"))));
    facts.add("nodes", format!("{up} up, {draining} draining, {lost} lost, {banned} banned"));
    facts.add("jobs", format!("{} running, {} pending, {ended} ended", jobs.running, jobs.pending));
    facts.add_if_some("standby", standby.map(|pid| format!("pid {pid}, in this home")));
    facts.into_table()
}

// The arguments of `rota nodes`.
#[derive(clap::Args)]
pub(crate) struct Nodes {
    #[command(flatten)]
    listing: Listing,
}

impl Nodes {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let mut client = Client::from_env()?;
        let header = ["NAME", "STATE", "RACK", "CPUS", "MEMORY", "GPUS", "VERSION", "OTHER"];
        let fetch = async || Ok(client.nodes().await?);
        self.listing.show(fetch, |nodes| table(header, nodes.iter().map(node_row))).await
    }
}

fn node_row(node: &NodeView) -> [String; 8] {
    let NodeView { used, total, .. } = node;
    let mut other = Vec::from_iter(node.reason.iter().chain(&node.warning).cloned());
    for (name, count) in &total.named {
        other.push(format!("{name} {}/{count}", used.named.get(name).unwrap_or(&0)));
    }
    for (key, value) in &node.labels {
        other.push(format!("{key}={value}"));
    }
    [
        node.name.to_string(),
        node.state.to_string(),
        node.rack.to_string(),
        format!("{}/{}", used.cpus, total.cpus),
        format!("{}/{}", Mib(used.memory_mib), Mib(total.memory_mib)),
        format!("{}/{}", used.gpus, total.gpus),
        or_dash(node.version.as_ref()),
        other.join(", "),
    ]
}

// The arguments of `rota pools`.
#[derive(clap::Args)]
pub(crate) struct Pools {
    #[command(flatten)]
    listing: Listing,
}

impl Pools {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let mut client = Client::from_env()?;
        let fetch = async || Ok(client.call(ListPools {}).await?);
        self.listing.show(fetch, |pools| pool_tables(pools)).await
    }
}

/// The pools, and below them their users, if there are any.
fn pool_tables(pools: &[PoolView]) -> String {
    let header = ["NAME", "WEIGHT", "MIN", "MAX", "SHARE", "USED", "DEMAND", "OTHER LIMITS"];
    let of_pools = table(header, pools.iter().map(pool_row));
    let mut users = Vec::new();
    for pool in pools {
        users.extend(pool.users.iter().map(|user| user_row(pool, user)));
    }
    if users.is_empty() {
        return of_pools;
    }
    let of_users = table(["USER", "POOL", "WEIGHT", "MAX IN ALL POOLS", "SHARE", "USED"], users);
    format!("{}\n\n{of_users}", of_pools.trim_end())
}

fn user_row(pool: &PoolView, user: &PoolUserView) -> [String; 6] {
    [
        user.name.to_string(),
        pool.name.to_string(),
        user.weight.to_string(),
        or_dash(user.max.map(describe_bound)),
        user.share.amount().rounded().to_string(),
        user.used.amount().to_string(),
    ]
}

fn other_limits(pool: &PoolView) -> Option<String> {
    let mut limits = Vec::new();
    if pool.priority != 0 {
        limits.push(format!("priority {}", pool.priority));
    }
    limits.extend(pool.max_per_user.map(|max| format!("{} a user", describe_bound(max))));
    limits.extend(pool.max_running_per_user.map(|jobs| format!("{jobs} running job(s) a user")));
    let span = |seconds: f64| Duration::try_from_secs_f64(seconds).ok().map(Span);
    limits.extend(pool.max_time_s.and_then(span).map(|time| format!("{time} a task")));
    limits.extend(pool.max_grace_s.and_then(span).map(|grace| format!("{grace} of grace")));
    limits.extend(pool.max_memory_mib.map(|memory| format!("{} of memory a task", Mib(memory))));
    limits.extend(pool.require.iter().map(|(label, value)| format!("nodes with {label}={value}")));
    limits.extend(pool.open_to.as_deref().map(|users| match users {
        [] => "only for admins".to_owned(),
        users => format!("only for {}", users.join(", ")),
    }));
    (!limits.is_empty()).then(|| limits.join("; "))
}

fn pool_row(pool: &PoolView) -> [String; 8] {
    [
        pool.name.to_string(),
        pool.weight.to_string(),
        or_dash(pool.min.map(describe_bound)),
        or_dash(pool.max.map(describe_bound)),
        pool.share.amount().rounded().to_string(),
        pool.used.amount().to_string(),
        pool.demand.amount().to_string(),
        or_dash(other_limits(pool)),
    ]
}

fn describe_bound(bound: BoundView) -> String {
    let mut parts = Vec::new();
    parts.extend(bound.cpus.map(|cpus| format!("{cpus} CPUs")));
    parts.extend(bound.memory_mib.map(|memory| Mib(memory).to_string()));
    parts.extend(bound.gpus.map(|gpus| format!("{gpus} GPUs")));
    parts.join(", ")
}

// The arguments of `rota members`.
#[derive(clap::Args)]
pub(crate) struct Members {
    #[command(flatten)]
    listing: Listing,
}

impl Members {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let mut client = Client::from_env()?;
        let header = ["NAME", "STATE", "NODES", "CAPACITY", "USED", "WAITING", "DETAIL"];
        let fetch = async || Ok(client.call(ListMembers {}).await?);
        self.listing.show(fetch, |members| table(header, members.iter().map(member_row))).await
    }
}

fn member_row(member: &MemberView) -> [String; 7] {
    [
        member.name.to_string(),
        format!("{:?}", member.state).to_lowercase(),
        member.nodes.to_string(),
        member.capacity.amount().rounded().to_string(),
        member.used.amount().to_string(),
        member.pending_tasks.to_string(),
        member.message.clone().unwrap_or_default(),
    ]
}
