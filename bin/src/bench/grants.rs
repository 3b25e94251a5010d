//! The manager's side of `rota bench grants`: real actors and a real store, with scripted nodes.

use std::cell::RefCell;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use futures_util::future::try_join_all;
use rota_manager::service::Serve;
use rota_manager::{AgentLink, Cluster, Disk, Setup, server};
use rota_model::Resources;
use rota_model::config::{Config, Order, PoolConfig};
use rota_model::node::NodeSpec;
use rota_protocol::agent::{FromAgent, Report, ToAgent};
use rota_protocol::calls::GetStatus;
use rota_store::SqliteStore;
use serde::Serialize;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::Instant;
use uuid::Uuid;

use super::sessions::{self, NODE, OWNER, SLOTS, Tally, Workload, node_name};
use crate::output::{self, Format, table};

const PROBE_PERIOD: Duration = Duration::from_millis(5);

#[derive(clap::Args)]
pub(crate) struct Grants {
    #[command(flatten)]
    workload: Workload,
    /// Run the sessions in another process, behind real sockets
    #[arg(long)]
    wire: bool,
    /// Keep this many web pages open meanwhile
    #[arg(long, value_name = "N", default_value_t = 0)]
    browsers: usize,
    /// Be that other process
    #[arg(long, hide = true)]
    sessions_of: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Figures {
    grants: u64,
    seconds: f64,
    grants_per_s: f64,
    peak_rss_mib: u64,
    node_local_percent: f64,
    heartbeats: usize,
    heartbeat_p99_ms: f64,
    status_p99_ms: f64,
}

type Samples = Rc<RefCell<Vec<Duration>>>;

impl Grants {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let workload = self.workload;
        if let Some(socket) = self.sessions_of {
            return output::json(&sessions::over_sockets(socket, workload).await?);
        }
        let folder = tempfile::tempdir()?;
        let fifo = PoolConfig { order: Some(Order::Fifo), ..PoolConfig::default() };
        let pools =
            (0..workload.pools).map(|pool| (workload.pool_of(pool), fifo.clone())).collect();
        let cluster = start_manager(&folder, Config { pools, ..Config::default() }).await?;
        let nodes = try_join_all((0..workload.nodes).map(|node| join(&cluster, node))).await?;
        // Every actor has taken in the nodes before anything is timed.
        let owner = cluster.caller(OWNER.into());
        ensure!(
            GetStatus {}.serve(&cluster, &owner).await?.nodes.ready == u64::from(workload.nodes),
            "some nodes did not join"
        );
        rota_protocol::calls::ListPools {}.serve(&cluster, &owner).await?;
        let site =
            if self.browsers > 0 { Some(super::web::Site::open(&cluster).await?) } else { None };
        let browse = |site: &super::web::Site| {
            Vec::from_iter((0..self.browsers).map(|it| actix_rt::spawn(site.clone().browse(it))))
        };
        let browsers = site.as_ref().map(browse).unwrap_or_default();
        let (beats, queries) = (Samples::default(), Samples::default());
        // One task stands in for every node's connection, so it must not be held to one task's budget.
        let period = cluster.config().node_timeout.0 / 10;
        actix_rt::spawn(tokio::task::coop::unconstrained(heartbeat(nodes, period, beats.clone())));
        actix_rt::spawn(query_status(cluster.clone(), queries.clone()));

        let Tally { grants, node_local, seconds } = if self.wire {
            in_another_process(&cluster, folder.path().join("manager.sock")).await?
        } else {
            let run =
                move || actix_rt::System::new().block_on(sessions::in_process(cluster, workload));
            tokio::task::spawn_blocking(run).await??
        };
        ensure!(!browsers.iter().any(|browser| browser.is_finished()), "a page failed");
        let (mut beats, mut queries) = (beats.take(), queries.take());
        let figures = Figures {
            grants,
            seconds,
            grants_per_s: grants as f64 / seconds,
            peak_rss_mib: super::peak_rss_mib(),
            node_local_percent: 100.0 * node_local as f64 / grants as f64,
            heartbeats: beats.len(),
            heartbeat_p99_ms: super::percentile(&mut beats, 99),
            status_p99_ms: super::percentile(&mut queries, 99),
        };
        self.format.print(&figures, |it| {
            let facts = [
                (
                    "grants",
                    format!(
                        "{} in {:.3} s: {:.0} a second",
                        it.grants, it.seconds, it.grants_per_s
                    ),
                ),
                ("node-local", format!("{:.1}%", it.node_local_percent)),
                ("peak memory", format!("{} MiB", it.peak_rss_mib)),
                (
                    "99% within",
                    format!(
                        "{:.1} ms (heartbeats), {:.1} ms (status)",
                        it.heartbeat_p99_ms, it.status_p99_ms
                    ),
                ),
            ];
            table(None, facts.map(|(label, value)| [label.to_owned(), value]))
        })
    }
}

pub(super) async fn start_manager(
    folder: &tempfile::TempDir,
    config: Config,
) -> anyhow::Result<Arc<Cluster>> {
    let disk = Disk::on_thread(SqliteStore::open(&folder.path().join("rota.db"))?)?;
    let planning = Some(actix_rt::Arbiter::new().handle());
    let setup = Setup { config, planning, ..Setup::new(disk, OWNER.into()) };
    Ok(rota_manager::start(setup).await?)
}

pub(super) async fn join(
    cluster: &Cluster,
    node: u32,
) -> anyhow::Result<(AgentLink, UnboundedReceiver<ToAgent>)> {
    let named = [("map".into(), SLOTS), ("reduce".into(), SLOTS)].into();

    let spec = NodeSpec {
        rack: Some(format!("/192.168.{}", node / 40).into()),
        resources: Resources { amount: NODE, named },
        ..NodeSpec::default()
    };
    let report =
        Report { spec, agent: Uuid::new_v4(), keeper: Uuid::new_v4(), ..Report::default() };
    Ok(AgentLink::join(cluster, node_name(node), report).await?)
}

/// Every node beats once a `period`, in turn. A beat is timed from when it was due to its echo.
pub(super) async fn heartbeat(
    mut nodes: Vec<(AgentLink, UnboundedReceiver<ToAgent>)>,
    period: Duration,
    samples: Samples,
) {
    let (began, count) = (Instant::now(), nodes.len());
    let mut sent = 0;
    loop {
        tokio::time::sleep(PROBE_PERIOD).await;
        let due = (began.elapsed().div_duration_f64(period) * count as f64) as usize;
        (sent..due).for_each(|beat| nodes[beat % count].0.deliver(FromAgent::Beat));
        for beat in sent..due {
            while !matches!(nodes[beat % count].1.recv().await, Some(ToAgent::Beat) | None) {}
            samples
                .borrow_mut()
                .push((began + period.mul_f64(beat as f64 / count as f64)).elapsed());
        }
        sent = due;
    }
}

/// Each query is timed from when it was due, and does not wait for the one before.
async fn query_status(cluster: Arc<Cluster>, samples: Samples) {
    let mut ticks = tokio::time::interval(PROBE_PERIOD);
    loop {
        let (due, cluster, samples) = (ticks.tick().await, cluster.clone(), samples.clone());
        actix_rt::spawn(async move {
            _ = GetStatus {}.serve(&cluster, &cluster.caller(OWNER.into())).await;
            samples.borrow_mut().push(due.elapsed());
        });
    }
}

async fn in_another_process(cluster: &Arc<Cluster>, socket: PathBuf) -> anyhow::Result<Tally> {
    let listener = tokio::net::UnixListener::bind(&socket)?;
    actix_rt::spawn(server::serve_unix(cluster.clone(), listener, |_| OWNER.into()));
    let mut sessions = tokio::process::Command::new("/proc/self/exe");
    sessions.args(std::env::args_os().skip(1)).arg("--sessions-of").arg(socket).kill_on_drop(true);
    let output = sessions.output().await?;
    ensure!(
        output.status.success(),
        "the sessions failed: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    serde_json::from_slice(&output.stdout).context("the sessions printed no tally")
}
