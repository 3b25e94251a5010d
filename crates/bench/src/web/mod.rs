//! The pages and the API on a large cluster.

mod agent;
mod cluster;

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::ensure;
use rota_model::config::Config;
use rota_model::units::Span;

use crate::manager::Manager;
use crate::samples::Samples;
use crate::site::Site;
use cluster::Landmarks;

/// The options of `rota bench web`.
#[derive(clap::Args)]
pub struct Options {
    /// How many simulated nodes the cluster has
    #[arg(long, value_name = "N", default_value_t = 10_000)]
    nodes: u32,
    /// Each fills a node, as far as there are nodes, and the rest wait
    #[arg(long, value_name = "N", default_value_t = 100_000, value_parser = clap::value_parser!(u32).range(1..))]
    jobs: u32,
    /// How often each path is fetched
    #[arg(long, value_name = "N", default_value_t = 9, value_parser = clap::value_parser!(u32).range(1..))]
    fetches: u32,
    /// The wait before each fetch; after a second, the manager has forgotten its forecasts
    #[arg(long, value_name = "DURATION", default_value = "0s")]
    pause: Span,
}

/// Returns the median time of each path, in milliseconds.
pub async fn run(options: Options) -> anyhow::Result<BTreeMap<String, f64>> {
    let node_count = options.nodes.max(1);
    ensure!(options.jobs > node_count, "some jobs must wait; give more --jobs than --nodes");
    let folder = tempfile::tempdir()?;
    let manager = Manager::start(folder.path(), Config::default()).await?;
    let landmarks = cluster::fill(&manager, node_count, options.jobs).await?;

    let site = Site::open(&manager).await?;
    let mut medians = BTreeMap::new();
    for (path, expected) in paths(&landmarks) {
        let mut samples = Samples::default();
        for _ in 0..options.fetches {
            tokio::time::sleep(options.pause.0).await;
            let began = Instant::now();
            let response = site.fetch(&path).await?;
            samples.add(began.elapsed());
            ensure!(response.contains(expected), "{path} lacks {expected:?}");
        }
        medians.insert(path, samples.median_ms());
    }
    Ok(medians)
}

/// Every page and the main calls, each with some text that shows it was drawn in full.
fn paths(landmarks: &Landmarks) -> Vec<(String, &'static str)> {
    let Landmarks { failed, running, in_pipeline, waiting, node, reservation } = landmarks;
    let fixed = [
        ("/", "100%"),
        ("/jobs", "Older"),
        ("/jobs?search=nothing", "No job matches"),
        ("/jobs?state=running", "badge running"),
        ("/jobs/new", "Commands"),
        ("/nodes", "badge up"),
        ("/nodes?state=lost", "No node matches"),
        ("/pools", "100% against 100%"),
        ("/usage", "<rect"),
        ("/usage?by=user&days=91", "<rect"),
        ("/reservations", "badge planned"),
        ("/reservations/new", "Preview"),
        ("/reservations/new?duration=1h&by=%2B12h", "Book it"),
        ("/reservations/maintenance", "Reason"),
        ("/api/v1/jobs", "pending"),
        ("/api/v1/jobs?search=nothing", "[]"),
        ("/api/v1/jobs?state=running", "running"),
        ("/api/v1/nodes", "rack"),
        ("/api/v1/pools", "share"),
        ("/api/v1/usage", "cpu_requested_s"),
        ("/metrics", "rota_jobs"),
    ];
    let mut paths = Vec::from(fixed.map(|(path, expected)| (path.to_owned(), expected)));
    paths.extend([
        (format!("/jobs/{failed}"), "failed with exit-code 1"),
        (format!("/jobs/{failed}/retry"), "exit-code"),
        (format!("/jobs/{failed}/use"), "Peak memory"),
        (format!("/jobs/{running}"), agent::LOG_WORDS),
        (format!("/jobs/{running}/tasks/0/output"), agent::LOG_WORDS),
        (format!("/jobs/{in_pipeline}"), "class=\"graph\""),
        (format!("/jobs/{waiting}"), "badge pending"),
        (format!("/jobs/{waiting}/change"), "Save"),
        (format!("/nodes/{node}"), "CPUs in use"),
        (format!("/reservations/{reservation}"), "class=\"lane\""),
        (format!("/reservations/{reservation}/change"), "Preview"),
    ]);
    paths
}
