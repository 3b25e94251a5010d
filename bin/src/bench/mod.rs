//! Benchmarks that drive the production path, and check their own results.

mod agents;
mod grants;
mod plan;
mod sandbox;
mod sessions;
mod setups;
mod sizes;
mod soak;
mod split;
mod tasks;
mod web;

use crate::cli::example;

#[derive(clap::Subcommand)]
pub(crate) enum Bench {
    /// Grants a second through the real actors, on Corona's workload
    #[command(after_help = example!("bench grants --nodes 4000 --sessions 40"))]
    Grants(grants::Grants),
    /// Each page and API call, on a large cluster
    #[command(after_help = example!("bench web --jobs 10000"))]
    Web(web::Web),
    /// Simulated agents on real TLS connections, through a restart of their manager
    #[command(after_help = example!("bench agents --agents 500"))]
    Agents(agents::Agents),
    /// Real processes, beside a floor and the peers that are installed
    #[command(after_help = example!("bench tasks --tasks 2000 --rounds 3"))]
    Tasks(tasks::Tasks),
    /// How long it takes to admit a reservation, as the plan fills
    #[command(after_help = example!("bench plan --reservations 1000"))]
    Plan(plan::PlanBench),
    /// A router's splitter, on the stress workload of YARN's
    #[command(after_help = example!("bench split"))]
    Split(crate::output::Format),
    /// Each kind of input at a large size, and at ten times that
    #[command(after_help = example!("bench sizes"))]
    Sizes(crate::output::Format),
    /// Memory, descriptors, processes and disk, under mixed work with faults
    #[command(after_help = example!("bench soak --for 20m"))]
    Soak(soak::Soak),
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
            Self::Sizes(format) => sizes::run(format).await,
            Self::Soak(soak) => soak.run().await,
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
