//! `rota bench`: the arguments of each benchmark in `rota-bench`, and how its figures are printed.

use std::collections::BTreeMap;

use rota_bench::{
    Figure, agents, churn, federation, grants, measuring, neighbours, plan, queue, sizes, soak,
    split, steps, tasks, web,
};

use crate::example::example;
use crate::output::{self, Facts, Format, or_dash, table};

/// The subcommands of `rota bench`.
#[derive(clap::Subcommand)]
pub(crate) enum Bench {
    /// Grants a second through the real actors, on Corona's workload
    #[command(after_help = example!("bench grants --nodes 4000 --sessions 40"))]
    Grants(Arguments<grants::Options>),
    /// Each page and API call, on a large cluster
    #[command(after_help = example!("bench web --jobs 10000"))]
    Web(Arguments<web::Options>),
    /// Simulated agents on real TLS connections, through a restart of their manager
    #[command(after_help = example!("bench agents --agents 500"))]
    Agents(Arguments<agents::Options>),
    /// The manager's memory while transient nodes come and go
    #[command(after_help = example!("bench churn --nodes 10000"))]
    Churn(Arguments<churn::Options>),
    /// Real processes, beside a floor and the peers that are installed
    #[command(after_help = example!("bench tasks --tasks 2000 --rounds 3"))]
    Tasks(Arguments<tasks::Options>),
    /// The memory of a waiting job, and dispatch when every job is of another size
    #[command(after_help = example!("bench queue --jobs 10000"))]
    Queue(Arguments<queue::Options>),
    /// Short steps in one job, and the start of an MPI program, beside Slurm if it is up
    #[command(after_help = example!("bench steps --steps 200"))]
    Steps(Arguments<steps::Options>),
    /// One workload on three members behind a router, and on one cluster of the same nodes
    #[command(after_help = example!("bench federation --unit 500ms"))]
    Federation(Arguments<federation::Options>),
    /// One user's `rota run`, while another floods the manager
    #[command(after_help = example!("bench neighbours --waiting 10000"))]
    Neighbours(Arguments<neighbours::Options>),
    /// What it costs a node to measure many running tasks
    #[command(after_help = example!("bench measuring --tasks 200 --seconds 20"))]
    Measuring(Arguments<measuring::Options>),
    /// How long it takes to admit a reservation, as the plan fills
    #[command(after_help = example!("bench plan --reservations 1000"))]
    Plan(Arguments<plan::Options>),
    /// A router's splitter, on the stress workload of YARN's
    #[command(after_help = example!("bench split"))]
    Split(Format),
    /// Each kind of input at a large size, and at ten times that
    #[command(after_help = example!("bench sizes"))]
    Sizes(Format),
    /// Memory, descriptors, processes and disk, under mixed work with faults
    #[command(after_help = example!("bench soak --for 20m"))]
    Soak(Arguments<soak::Options>),
}

// A benchmark's own options, and `--json`.
#[derive(clap::Args)]
pub(crate) struct Arguments<Options: clap::Args> {
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    format: Format,
}

impl Bench {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Grants(Arguments { options, format }) => match grants::run(options).await? {
                grants::Outcome::Figures(figures) => format.print(&figures, grants_table),
                grants::Outcome::SessionsOnly(tally) => output::json(&tally),
            },
            Self::Web(Arguments { options, format }) => {
                format.print(&web::run(options).await?, web_table)
            }
            Self::Agents(Arguments { options, format }) => {
                format.print(&agents::run(options).await?, agents_line)
            }
            Self::Churn(Arguments { options, format }) => {
                format.print(churn::run(options).await?.as_slice(), churn_table)
            }
            Self::Tasks(Arguments { options, format }) => {
                format.print(tasks::run(options).await?.as_slice(), figures_table)
            }
            Self::Queue(Arguments { options, format }) => {
                format.print(queue::run(options).await?.as_slice(), figures_table)
            }
            Self::Steps(Arguments { options, format }) => {
                format.print(steps::run(&options)?.as_slice(), figures_table)
            }
            Self::Federation(Arguments { options, format }) => {
                format.print(federation::run(options).await?.as_slice(), figures_table)
            }
            Self::Neighbours(Arguments { options, format }) => {
                format.print(neighbours::run(options).await?.as_slice(), neighbours_table)
            }
            Self::Measuring(Arguments { options, format }) => {
                format.print(measuring::run(options).await?.as_slice(), figures_table)
            }
            Self::Plan(Arguments { options, format }) => {
                format.print(plan::run(options)?.as_slice(), plan_table)
            }
            Self::Split(format) => format.print(&split::run()?, split_line),
            Self::Sizes(format) => format.print(sizes::run().await?.as_slice(), sizes_table),
            Self::Soak(Arguments { options, format }) => {
                format.print(soak::run(options).await?.as_slice(), soak_table)
            }
        }
    }
}

fn grants_table(figures: &grants::Figures) -> String {
    let grants::Figures { grants, seconds, grants_per_s, heartbeat_p99_ms, status_p99_ms, .. } =
        figures;
    let mut facts = Facts::default();
    facts.add("grants", format!("{grants} in {seconds:.3} s: {grants_per_s:.0} a second"));
    facts.add("node-local", format!("{:.1}%", figures.node_local_percent));
    facts.add("peak memory", format!("{} MiB", figures.peak_rss_mib));
    facts.add(
        "99% within",
        format!("{heartbeat_p99_ms:.1} ms (heartbeats), {status_p99_ms:.1} ms (status)"),
    );
    facts.add("99% of jobs and why", format!("{:.1} ms", figures.jobs_and_why_p99_ms));
    facts.into_table()
}

fn web_table(medians: &BTreeMap<String, f64>) -> String {
    let rows = medians.iter().map(|(path, median_ms)| [path.clone(), format!("{median_ms:.1} ms")]);
    table(["PATH", "MEDIAN"], rows)
}

fn agents_line(figures: &agents::Figures) -> String {
    let agents::Figures {
        agents,
        join_s,
        rejoin_s,
        memory_mib,
        cpu_percent,
        tasks_per_s,
        cpu_us_per_task,
    } = figures;
    format!(
        "{agents} agents joined in {join_s:.1} s, stayed up on {memory_mib:.0} MiB and \
         {cpu_percent:.1}% of a CPU, ran {tasks_per_s:.0} tasks a second at {cpu_us_per_task:.0} µs \
         each, and rejoined in {rejoin_s:.1} s"
    )
}

fn churn_table(samples: &[churn::Sample]) -> String {
    let row = |churn::Sample { nodes, seconds, memory_mib }: &_| {
        [nodes.to_string(), format!("{seconds:.1} s"), format!("{memory_mib:.1} MiB")]
    };
    table(["NODES", "TIME", "MEMORY"], samples.iter().map(row))
}

fn figures_table(figures: &[Figure]) -> String {
    let row = |figure: &Figure| {
        let ratio = figure.ratio.map(|ratio| format!("{ratio:.2}"));
        [figure.name.clone(), format!("{:.2} {}", figure.value, figure.unit), or_dash(ratio)]
    };
    table(["WHAT", "MEDIAN", "RATIO"], figures.iter().map(row))
}

fn neighbours_table(rows: &[neighbours::Row]) -> String {
    let cells = |row: &neighbours::Row| {
        [
            row.flood.to_owned(),
            row.rounds.to_string(),
            format!("{:.1} ms", row.median_ms),
            format!("{:.1} ms", row.p90_ms),
            format!("{:.2}", row.ratio),
            format!("{:.0} MiB", row.manager_peak_mib),
        ]
    };
    table(["FLOOD", "ROUNDS", "MEDIAN", "90%", "RATIO", "MANAGER'S PEAK"], rows.iter().map(cells))
}

fn plan_table(figures: &[plan::Figures]) -> String {
    let row = |figures: &plan::Figures| {
        [
            figures.reservations.to_string(),
            format!("{:.1}%", figures.booked_percent),
            format!("{:.3} ms", figures.median_ms),
            format!("{:.3} ms", figures.p99_ms),
            format!("{:.3} ms", figures.hard_refusal_ms),
        ]
    };
    table(["RESERVATIONS", "BOOKED", "MEDIAN", "99%", "HARD REFUSAL"], figures.iter().map(row))
}

fn split_line(figures: &split::Figures) -> String {
    let split::Figures { splits_s, divisions_s } = figures;
    format!(
        "1,000 splits of 1,000 asks took {splits_s:.3} s, and 500,000 divisions {divisions_s:.3} s"
    )
}

fn sizes_table(rows: &[sizes::Row]) -> String {
    let cells = |row: &sizes::Row| {
        let [small_s, large_s] = row.seconds;
        let [small_mib, large_mib] = row.manager_added_mib;
        [
            row.input.to_owned(),
            row.size.to_string(),
            format!("{small_s:.3} s"),
            format!("{large_s:.3} s"),
            format!("{small_mib:.1} MiB"),
            format!("{large_mib:.1} MiB"),
        ]
    };
    let header = ["INPUT", "SIZE", "TIME", "AT TEN TIMES", "MEMORY", "AT TEN TIMES"];
    table(header, rows.iter().map(cells))
}

fn soak_table(quarters: &[Vec<soak::Sample>]) -> String {
    let row = |(index, samples): (usize, &Vec<soak::Sample>)| {
        [
            (index + 1).to_string(),
            samples.len().to_string(),
            range_of(samples, |sample| sample.memory_mib),
            range_of(samples, |sample| sample.descriptors as f64),
            range_of(samples, |sample| sample.processes as f64),
            range_of(samples, |sample| sample.disk_mib),
        ]
    };
    let header = ["QUARTER", "ROUNDS", "MEMORY MIB", "DESCRIPTORS", "PROCESSES", "DISK MIB"];
    table(header, quarters.iter().enumerate().map(row))
}

fn range_of(samples: &[soak::Sample], figure: fn(&soak::Sample) -> f64) -> String {
    let least = samples.iter().map(figure).reduce(f64::min);
    let most = samples.iter().map(figure).reduce(f64::max);
    or_dash(least.zip(most).map(|(least, most)| format!("{least:.0} to {most:.0}")))
}
