//! What only the actors can count. No label grows without bound.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use rota_protocol::calls::Status;

pub struct Metrics {
    pub(crate) grants: Counter,
    pub(crate) preemptions: Counter,
    pub(crate) job_wait: Histogram,
    pub(crate) heartbeat: Histogram,
    pub(crate) commit: Histogram,
}

impl Default for Metrics {
    fn default() -> Self {
        let seconds = |least, count| Histogram::new(exponential_buckets(least, 4.0, count));
        let (grants, preemptions) = Default::default();
        Self {
            grants,
            preemptions,
            job_wait: seconds(0.01, 13),
            heartbeat: seconds(0.0001, 9),
            commit: seconds(0.0001, 9),
        }
    }
}

impl Metrics {
    /// In Prometheus's text format.
    pub fn render(&self, Status { jobs, nodes, .. }: &Status) -> String {
        let by_state = |counts: &[(&'static str, u64)]| {
            let family = Family::<[(&str, &str); 1], Gauge>::default();
            counts.iter().for_each(|&(state, count)| {
                _ = family.get_or_create(&[("state", state)]).set(count as i64)
            });
            family
        };
        let mut registry = Registry::with_prefix("rota");
        registry.register(
            "jobs",
            "Jobs by state",
            by_state(&[
                ("pending", jobs.pending),
                ("running", jobs.running),
                ("succeeded", jobs.succeeded),
                ("failed", jobs.failed),
                ("cancelled", jobs.cancelled),
            ]),
        );
        registry.register(
            "nodes",
            "Nodes by state",
            by_state(&[
                ("up", nodes.up),
                ("draining", nodes.draining),
                ("lost", nodes.lost),
                ("banned", nodes.banned),
            ]),
        );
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
        _ = prometheus_client::encoding::text::encode(&mut text, &registry);
        // The library writes OpenMetrics, which names a counter without its suffix in these lines.
        ["grants", "preemptions"].iter().fold(text, |text, name| {
            text.replace(&format!(" rota_{name} "), &format!(" rota_{name}_total "))
        })
    }
}
