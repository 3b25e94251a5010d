//! What only the actors can count. No label grows without bound.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use rota_protocol::calls::Status;

/// Each bucket of a histogram is this many times as wide as the one before.
const BUCKET_GROWTH: f64 = 4.0;

/// The manager's counters. An actor is given clones of those that it adds to.
pub(crate) struct Metrics {
    pub(crate) grants: Counter,
    pub(crate) preemptions: Counter,
    pub(crate) job_wait: Histogram,
    pub(crate) heartbeat: Histogram,
    pub(crate) commit: Histogram,
}

impl Default for Metrics {
    fn default() -> Self {
        let seconds =
            |least, buckets| Histogram::new(exponential_buckets(least, BUCKET_GROWTH, buckets));
        Self {
            grants: Counter::default(),
            preemptions: Counter::default(),
            job_wait: seconds(0.01, 13),
            heartbeat: seconds(0.0001, 9),
            commit: seconds(0.0001, 9),
        }
    }
}

impl Metrics {
    /// In Prometheus's text format.
    pub(crate) fn render(&self, status: &Status) -> String {
        let jobs = by_state(&[
            ("pending", status.jobs.pending),
            ("running", status.jobs.running),
            ("succeeded", status.jobs.succeeded),
            ("failed", status.jobs.failed),
            ("cancelled", status.jobs.cancelled),
        ]);
        let nodes = by_state(&[
            ("up", status.nodes.up),
            ("draining", status.nodes.draining),
            ("lost", status.nodes.lost),
            ("banned", status.nodes.banned),
        ]);
        let mut registry = Registry::with_prefix("rota");
        registry.register("jobs", "Jobs by state", jobs);
        registry.register("nodes", "Nodes by state", nodes);
        registry.register("grants", "Grants made", self.grants.clone());
        registry.register(
            "preemptions",
            "Grants taken back for a share or a reservation",
            self.preemptions.clone(),
        );
        registry.register(
            "job_wait_seconds",
            "From a job's submission to its first grant",
            self.job_wait.clone(),
        );
        registry.register(
            "heartbeat_seconds",
            "From reading a heartbeat to handling it",
            self.heartbeat.clone(),
        );
        registry.register("commit_seconds", "One commit to the store", self.commit.clone());

        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &registry)
            .expect("writing to a string cannot fail");
        // The library writes OpenMetrics, which names a counter without its suffix in these lines.
        for counter in ["grants", "preemptions"] {
            text = text.replace(&format!(" rota_{counter} "), &format!(" rota_{counter}_total "));
        }
        text
    }
}

fn by_state(counts: &[(&'static str, u64)]) -> Family<[(&'static str, &'static str); 1], Gauge> {
    let family = Family::<_, Gauge>::default();
    for &(state, count) in counts {
        family.get_or_create(&[("state", state)]).set(count as i64);
    }
    family
}
