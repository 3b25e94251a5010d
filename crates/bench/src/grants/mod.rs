//! Grants a second through the real actors, on Corona's workload.

mod ledger;
mod sessions;
mod workload;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use rota_protocol::calls::{GetStatus, ListJobs, ListPools, Why};
use serde::Serialize;
use tokio::task::JoinHandle;

use crate::manager::{Manager, SharedSamples};
use crate::process::own_peak_rss_mib;
use crate::site::{PAGES, Site};
pub use ledger::Tally;
use workload::Workload;

const STATUS_PERIOD: Duration = Duration::from_millis(5);
const LISTING_PERIOD: Duration = Duration::from_millis(50);
const LISTED_JOBS: usize = 100;

/// The options of `rota bench grants`.
#[derive(clap::Args)]
pub struct Options {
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
}

/// What one process of the benchmark found.
pub enum Outcome {
    Figures(Figures),
    /// This is the other process of `--wire`. The first reads this as JSON from its stdout.
    SessionsOnly(Tally),
}

/// How fast the grants came, and how promptly the manager answered others meanwhile.
#[derive(Serialize)]
pub struct Figures {
    pub grants: u64,
    pub seconds: f64,
    pub grants_per_s: f64,
    pub peak_rss_mib: u64,
    pub node_local_percent: f64,
    pub heartbeats: usize,
    pub heartbeat_p99_ms: f64,
    pub status_p99_ms: f64,
    /// Of the calls that `rota jobs` and `rota why` make, one after the other.
    pub jobs_and_why_p99_ms: f64,
}

/// Fails unless every ask is granted once, and no node is ever over what it has.
pub async fn run(options: Options) -> anyhow::Result<Outcome> {
    match options.sessions_of {
        Some(socket) => {
            sessions::over_sockets(socket, options.workload).await.map(Outcome::SessionsOnly)
        }
        None => measure(options).await.map(Outcome::Figures),
    }
}

async fn measure(options: Options) -> anyhow::Result<Figures> {
    let workload = options.workload;
    let folder = tempfile::tempdir()?;
    let manager = Manager::start(folder.path(), workload.config()).await?;
    let nodes = manager.join_nodes(workload.nodes).await?;
    // Once these two calls are answered, every actor has taken in the nodes.
    let ready = manager.call(GetStatus {}).await?.nodes.ready;
    ensure!(ready == u64::from(workload.nodes), "some nodes did not join");
    manager.call(ListPools {}).await?;

    let browsers = start_browsers(&manager, options.browsers).await?;
    let heartbeats = manager.start_heartbeats(nodes);
    let status_calls = SharedSamples::default();
    actix_rt::spawn(call_status(manager.clone(), status_calls.clone()));
    let listings = SharedSamples::default();
    let lister = actix_rt::spawn(list_and_ask_why(manager.clone(), listings.clone()));

    let Tally { grants, node_local, seconds } = if options.wire {
        in_another_process(&manager, &folder.path().join("manager.sock")).await?
    } else {
        let on_own_thread =
            move || actix_rt::System::new().block_on(sessions::in_process(manager, workload));
        tokio::task::spawn_blocking(on_own_thread).await??
    };
    ensure!(!browsers.iter().any(JoinHandle::is_finished), "a page failed");
    ensure!(!lister.is_finished(), "a listing failed");

    let mut heartbeats = heartbeats.take();
    Ok(Figures {
        grants,
        seconds,
        grants_per_s: grants as f64 / seconds,
        peak_rss_mib: own_peak_rss_mib(),
        node_local_percent: 100.0 * node_local as f64 / grants as f64,
        heartbeats: heartbeats.count(),
        heartbeat_p99_ms: heartbeats.percentile_ms(99),
        status_p99_ms: status_calls.take().percentile_ms(99),
        jobs_and_why_p99_ms: listings.take().percentile_ms(99),
    })
}

/// A browser's task ends only if its page fails.
async fn start_browsers(
    manager: &Manager,
    count: usize,
) -> anyhow::Result<Vec<JoinHandle<anyhow::Result<()>>>> {
    let mut browsers = Vec::new();
    if count > 0 {
        let site = Site::open(manager).await?;
        for page in PAGES.into_iter().cycle().take(count) {
            browsers.push(actix_rt::spawn(site.clone().browse(page)));
        }
    }
    Ok(browsers)
}

/// Each call is timed from when it was due, and does not wait for the one before.
async fn call_status(manager: Manager, samples: SharedSamples) {
    let mut ticks = tokio::time::interval(STATUS_PERIOD);
    loop {
        let due = ticks.tick().await;
        let manager = manager.clone();
        let samples = samples.clone();
        actix_rt::spawn(async move {
            // Only the time that the answer took matters here.
            _ = manager.call(GetStatus {}).await;
            samples.borrow_mut().add(due.elapsed());
        });
    }
}

/// Both calls need an answer from the scheduler. This ends only if one fails.
async fn list_and_ask_why(manager: Manager, samples: SharedSamples) -> anyhow::Result<()> {
    let mut ticks = tokio::time::interval(LISTING_PERIOD);
    loop {
        let due = ticks.tick().await;
        let jobs = manager.call(ListJobs { limit: LISTED_JOBS, ..ListJobs::default() }).await?;
        if let Some(newest) = jobs.first() {
            manager.call(Why { job: newest.id }).await?;
        }
        samples.borrow_mut().add(due.elapsed());
    }
}

/// Runs this same command again with `--sessions-of`.
async fn in_another_process(manager: &Manager, socket: &Path) -> anyhow::Result<Tally> {
    manager.serve_unix(tokio::net::UnixListener::bind(socket)?);
    let mut sessions = tokio::process::Command::new("/proc/self/exe");
    sessions.args(std::env::args_os().skip(1)).arg("--sessions-of").arg(socket).kill_on_drop(true);
    let output = sessions.output().await?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "the sessions failed: {complaint}");
    serde_json::from_slice(&output.stdout).context("the sessions printed no tally")
}
