//! The pages and the API on a large cluster, over real HTTP on loopback.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::ensure;
use futures_util::future::try_join_all;
use rota_manager::Cluster;
use rota_manager::service::Serve;
use rota_model::job::{Command, JobSpec, Submission};
use rota_protocol::calls::{IssueToken, Submit};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::grants::{heartbeat, join, start_manager};
use super::sessions::OWNER;
use crate::output::{Format, table};

const PAGES: [&str; 5] = ["/", "/jobs", "/nodes", "/pools", "/reservations"];
const CALLS: [&str; 7] = [
    "/api/v1/jobs",
    "/api/v1/jobs?search=nothing",
    "/api/v1/jobs?state=running",
    "/api/v1/nodes",
    "/api/v1/pools",
    "/api/v1/usage",
    "/metrics",
];
/// As the pages' script does.
const REFRESH: Duration = Duration::from_millis(1500);
const BYTES_PER_MS: u64 = 50;

#[derive(clap::Args)]
pub(crate) struct Web {
    #[arg(long, value_name = "N", default_value_t = 10_000)]
    nodes: u32,
    /// Each fills a node, as far as there are nodes, and the rest wait
    #[arg(long, value_name = "N", default_value_t = 100_000, value_parser = clap::value_parser!(u32).range(1..))]
    jobs: u32,
    #[command(flatten)]
    format: Format,
}

#[derive(Clone)]
pub(super) struct Site {
    address: SocketAddr,
    token: String,
}

impl Web {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        ensure!(
            self.jobs > self.nodes.max(1),
            "some jobs must wait; give more --jobs than --nodes"
        );
        let folder = tempfile::tempdir()?;
        let cluster = start_manager(&folder, Default::default()).await?;
        let nodes = try_join_all((0..self.nodes.max(1)).map(|node| join(&cluster, node))).await?;
        actix_rt::spawn(tokio::task::coop::unconstrained(heartbeat(
            nodes,
            cluster.config().node_timeout.0 / 10,
            Default::default(),
        )));
        let (owner, mut spec) = (cluster.caller(OWNER.into()), JobSpec::default());
        (spec.shape.resources.amount.cpu_milli, spec.shape.time_limit) =
            (8000, Some(Duration::from_secs(3600)));
        let job = Submission {
            spec,
            command: Command { argv: vec!["true".into()], ..Command::default() },
            ..Submission::default()
        };
        let submit = || Submit { job: job.clone(), nonce: None }.serve(&cluster, &owner);
        for first in (1..self.jobs).step_by(1000) {
            try_join_all((first..self.jobs).take(1000).map(|_| submit())).await?;
        }
        // One that follows all the others waits. A running one's page would ask its node for output.
        let last = format!("/jobs/{}", submit().await?);
        let (site, mut medians) = (Site::open(&cluster).await?, BTreeMap::new());
        for path in PAGES.into_iter().chain(CALLS).chain([last.as_str()]) {
            let mut samples = Vec::new();
            for _ in 0..9 {
                let began = Instant::now();
                site.fetch(path).await?;
                samples.push(began.elapsed());
            }
            medians.insert(path, super::percentile(&mut samples, 50));
        }
        self.format.print(&medians, |all| {
            table(
                Some(["PATH", "MEDIAN"]),
                all.iter().map(|(path, ms)| [path.to_string(), format!("{ms:.1} ms")]),
            )
        })
    }
}

impl Site {
    pub(super) async fn open(cluster: &Arc<Cluster>) -> anyhow::Result<Self> {
        let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
        let token =
            IssueToken::default().serve(cluster, &cluster.caller(OWNER.into())).await?.reveal();
        let site = Self { address: listener.local_addr()?, token };
        rota_web::serve(cluster.clone(), listener, None)?;
        site.fetch("/healthz").await.map(|_| site)
    }

    /// Keeps one page open, as a browser would, starting at a random point of its period.
    pub(super) async fn browse(self, number: usize) -> anyhow::Result<()> {
        tokio::time::sleep(REFRESH.mul_f64(fastrand::f64())).await;
        loop {
            let size = self.fetch(PAGES[number % PAGES.len()]).await?;
            tokio::time::sleep(REFRESH.max(Duration::from_millis(size / BYTES_PER_MS))).await;
        }
    }

    /// Returns the response's size.
    async fn fetch(&self, path: &str) -> anyhow::Result<u64> {
        let (mut stream, mut response) =
            (tokio::net::TcpStream::connect(self.address).await?, Vec::new());
        stream.write_all(format!("GET {path} HTTP/1.1\r\nHost: bench\r\nAuthorization: Bearer {}\r\nConnection: close\r\n\r\n", self.token).as_bytes()).await?;
        stream.read_to_end(&mut response).await?;
        ensure!(response.starts_with(b"HTTP/1.1 200"), "{path} failed");
        Ok(response.len() as u64)
    }
}
