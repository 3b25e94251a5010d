//! Benchmarks that drive the production path, and check their own results.

mod agents;
mod grants;
mod plan;
mod sessions;
mod split;
mod tasks;
mod web;

#[derive(clap::Subcommand)]
pub(crate) enum Bench {
    /// Grants a second through the real actors, on Corona's workload
    Grants(grants::Grants),
    /// Each page and API call, on a large cluster
    Web(web::Web),
    /// Simulated agents on real TLS connections, through a restart of their manager
    Agents(agents::Agents),
    /// Real processes, beside a floor and the peers that are installed
    Tasks(tasks::Tasks),
    /// How long it takes to admit a reservation, as the plan fills
    Plan(plan::PlanBench),
    /// A router's splitter, on the stress workload of YARN's
    Split(crate::output::Format),
}

impl Bench {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Grants(grants) => grants.run().await,
            Self::Tasks(tasks) => tasks.run().await,
            Self::Agents(agents) => agents.run().await,
            Self::Web(web) => web.run().await,
            Self::Plan(plan) => plan.run(),
            Self::Split(format) => split::run(format),
        }
    }
}

fn peak_rss_mib() -> u64 {
    nix::sys::resource::getrusage(nix::sys::resource::UsageWho::RUSAGE_SELF)
        .map_or(0, |it| it.max_rss() as u64 >> 10)
}

/// In milliseconds.
fn percentile(samples: &mut [std::time::Duration], percent: usize) -> f64 {
    samples.sort_unstable();
    samples
        .get(samples.len() * percent / 100)
        .or(samples.last())
        .map_or(0.0, |it| it.as_secs_f64() * 1e3)
}
