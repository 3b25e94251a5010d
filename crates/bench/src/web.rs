//! The pages and the API on a large cluster.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::ensure;
use futures_util::future::try_join_all;
use rota_model::JobId;
use rota_model::config::Config;
use rota_model::job::Submission;
use rota_protocol::calls::Submit;

use crate::manager::Manager;
use crate::nodes;
use crate::samples::Samples;
use crate::site::{PAGES, Site};

const CALLS: [&str; 7] = [
    "/api/v1/jobs",
    "/api/v1/jobs?search=nothing",
    "/api/v1/jobs?state=running",
    "/api/v1/nodes",
    "/api/v1/pools",
    "/api/v1/usage",
    "/metrics",
];
const FETCHES_PER_PATH: usize = 9;
const SUBMISSIONS_AT_ONCE: usize = 1000;

/// The options of `rota bench web`.
#[derive(clap::Args)]
pub struct Options {
    #[arg(long, value_name = "N", default_value_t = 10_000)]
    nodes: u32,
    /// Each fills a node, as far as there are nodes, and the rest wait
    #[arg(long, value_name = "N", default_value_t = 100_000, value_parser = clap::value_parser!(u32).range(1..))]
    jobs: u32,
}

/// Returns the median time of each path, in milliseconds.
pub async fn run(options: Options) -> anyhow::Result<BTreeMap<String, f64>> {
    let node_count = options.nodes.max(1);
    ensure!(options.jobs > node_count, "some jobs must wait; give more --jobs than --nodes");
    let folder = tempfile::tempdir()?;
    let manager = Manager::start(folder.path(), Config::default()).await?;
    manager.start_heartbeats(manager.join_nodes(node_count).await?);
    // The last job waits. A running one's page would ask its node for output.
    let job_page = format!("/jobs/{}", submit_jobs(&manager, options.jobs).await?);

    let site = Site::open(&manager).await?;
    let mut medians = BTreeMap::new();
    for path in PAGES.into_iter().chain(CALLS).chain([job_page.as_str()]) {
        let mut samples = Samples::default();
        for _ in 0..FETCHES_PER_PATH {
            let began = Instant::now();
            site.fetch(path).await?;
            samples.add(began.elapsed());
        }
        medians.insert(path.to_owned(), samples.median_ms());
    }
    Ok(medians)
}

/// Submits jobs that each fill a node, and returns the one that follows all the others.
async fn submit_jobs(manager: &Manager, count: u32) -> anyhow::Result<JobId> {
    let mut job = Submission::default();
    job.command.argv = vec!["true".into()];
    job.spec.shape.resources.amount.cpu_milli = nodes::SIZE.cpu_milli;
    job.spec.shape.time_limit = Some(Duration::from_secs(3600));
    let submit = || manager.call(Submit { job: job.clone(), nonce: None });
    for first in (1..count).step_by(SUBMISSIONS_AT_ONCE) {
        try_join_all((first..count).take(SUBMISSIONS_AT_ONCE).map(|_| submit())).await?;
    }
    Ok(submit().await?)
}
