//! `rota simulate`.

use std::path::PathBuf;

use anyhow::Context;
use indicatif::ProgressBar;
use rota_model::config::{Config, Policy};
use rota_model::units::Span;
use rota_model::{Invalid, invalid};
use rota_sim::{Deadlines, Summary, Trace};

use crate::input::{read_config, read_with};
use crate::output::{self, Format, or_dash, table};

const HEADER: [&str; 8] = [
    "RUN",
    "JOBS",
    "MEAN WAIT",
    "LONGEST WAIT",
    "SLOWDOWN",
    "UTILISATION",
    "PREEMPTED",
    "DEADLINES",
];

// The arguments of `rota simulate`.
#[derive(clap::Args)]
pub(crate) struct Simulate {
    /// The workload: SWF, SLS, an Alibaba pod list, `sacct -P` or `rota export`; perhaps gzipped
    trace: PathBuf,
    /// default, fcfs or easy; several are compared [default: the configuration's]
    #[arg(long, value_delimiter = ',')]
    policy: Vec<Policy>,
    /// A configuration file; give several to compare them
    #[arg(long, value_name = "FILE")]
    config: Vec<PathBuf>,
    /// A file that lists the machines, in place of the trace's own
    #[arg(long, value_name = "FILE")]
    nodes: Option<PathBuf>,
    /// Write a page of plots
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
    /// Make jobs arrive this many times as often
    #[arg(long, value_name = "FACTOR", value_parser = factor)]
    load: Option<f64>,
    /// Replay only this half of the jobs
    #[arg(long, value_name = "1|2", value_parser = clap::value_parser!(u8).range(1..=2))]
    half: Option<u8>,
    /// Put each user's weeks in a random order
    #[arg(long, value_name = "SEED")]
    reshuffle: Option<u64>,
    /// Play the trace this many times, end to end
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=100))]
    repeat: Option<u32>,
    /// Give every Nth job a deadline, and replay with and without reservations
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    deadline_every: Option<u32>,
    /// Such a deadline is this many time limits after the job arrives
    #[arg(long, value_name = "FACTOR", value_parser = factor, default_value = "3", requires = "deadline_every")]
    deadline_slack: f64,
    /// Get the nodes from the configuration's providers, with starts that take about this long
    #[arg(long, value_name = "DURATION", requires = "config")]
    start_time: Option<Span>,
    /// Do not replay: pack pods until they ask for this percentage of the GPUs
    #[arg(long, value_name = "PERCENT", requires = "nodes", value_parser = clap::value_parser!(u64).range(1..=1000),
        conflicts_with_all = ["policy", "config", "report", "load", "reshuffle", "deadline_every"])]
    pack: Option<u64>,
    /// The seed of the random order in which --pack offers pods
    #[arg(long, value_name = "N", default_value_t = 42, requires = "pack")]
    seed: u64,
    #[command(flatten)]
    format: Format,
}

fn factor(text: &str) -> Result<f64, Invalid> {
    match text.parse() {
        Ok(factor @ 0.01..=1000.0) => Ok(factor),
        _ => Err(invalid!("give a number from 0.01 to 1000")),
    }
}

/// One replay of the trace, which is one row of the table.
struct Replay {
    name: String,
    config: Config,
    deadlines: Option<Deadlines>,
}

impl Simulate {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        let trace = self.read_trace()?;
        match self.pack {
            Some(percent) => self.pack(&trace, percent),
            None => self.replay(&trace),
        }
    }

    fn pack(&self, trace: &Trace, percent: u64) -> anyhow::Result<()> {
        let allocated = rota_sim::pack(trace, &Config::default(), percent, self.seed)?;
        let document = serde_json::json!({ "gpu_allocated_percent": allocated });
        self.format.print(&document, |_| format!("{allocated:.2}% of the GPUs are allocated"))
    }

    fn replay(&self, trace: &Trace) -> anyhow::Result<()> {
        let replays = self.replays()?;
        let bar = ProgressBar::no_length();
        let mut outcomes = Vec::new();
        for Replay { name, config, deadlines } in replays {
            if self.start_time.is_some() && config.providers.is_empty() {
                return Err(invalid!("--start-time needs [providers.NAME] in each --config").into());
            }
            if self.start_time.is_none() && !config.providers.is_empty() {
                output::note(format_args!("{name}: its providers are left out; see --start-time"));
            }
            let start_time = self.start_time.map(|span| span.0);
            let mut outcome = rota_sim::replay_on_demand(
                trace,
                &config,
                deadlines,
                start_time,
                |arrived, total| {
                    bar.set_length(total as u64);
                    bar.set_position(arrived as u64);
                },
            );
            outcome.summary.name = name;
            outcomes.push(outcome);
        }
        bar.finish_and_clear();

        if let Some(path) = &self.report {
            let title = self.trace.file_name().unwrap_or_default().to_string_lossy();
            std::fs::write(path, rota_sim::report(&title, &outcomes))
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        let summaries: Vec<_> = outcomes.into_iter().map(|outcome| outcome.summary).collect();
        note_departures(&summaries);
        match summaries.as_slice() {
            [only] if self.format.json => output::json(only),
            all => self.format.print(all, |all| table(HEADER, all.iter().map(row))),
        }
    }

    fn read_trace(&self) -> Result<Trace, Invalid> {
        let mut trace = read_with(&self.trace, Trace::read)?;
        if let Some(path) = &self.nodes {
            trace.set_nodes(read_with(path, rota_sim::read_nodes)?);
        } else if self.start_time.is_some() {
            trace.set_nodes(Vec::new());
        } else if let Some(size) = trace.ensure_nodes() {
            output::note(format_args!(
                "the trace names no machine, so this is one node of {size}; see --nodes"
            ));
        }
        if let Some(half) = self.half {
            trace.keep_part(half.into(), 2);
        }
        if let Some(seed) = self.reshuffle {
            trace.reshuffle(seed);
        }
        if let Some(times) = self.repeat {
            trace.repeat(times);
        }
        if let Some(factor) = self.load {
            trace.speed_up(factor);
        }
        Ok(trace)
    }

    /// Every configuration under every policy. With deadlines, each is without and with reservations.
    fn replays(&self) -> Result<Vec<Replay>, Invalid> {
        let mut replays = Vec::new();
        for (prefix, config) in self.configs()? {
            let policies = if self.policy.is_empty() { &[config.policy] } else { &self.policy[..] };
            for &policy in policies {
                let name = format!("{prefix}{policy}");
                let config = Config { policy, ..config.clone() };
                let Some(every) = self.deadline_every else {
                    replays.push(Replay { name, config, deadlines: None });
                    continue;
                };
                for (suffix, reserve) in [("", false), (" with reservations", true)] {
                    let slack = self.deadline_slack;
                    replays.push(Replay {
                        name: format!("{name}{suffix}"),
                        config: config.clone(),
                        deadlines: Some(Deadlines { every: every as usize, slack, reserve }),
                    });
                }
            }
        }
        Ok(replays)
    }

    /// Each configuration, with the words that begin the names of its replays.
    fn configs(&self) -> Result<Vec<(String, Config)>, Invalid> {
        if self.config.is_empty() {
            return Ok(vec![(String::new(), Config::default())]);
        }
        let read = |path: &PathBuf| Ok((format!("{} ", path.display()), read_config(path)?));
        self.config.iter().map(read).collect()
    }
}

/// Says how the replays departed from the trace. Where they differ in that, each is named.
fn note_departures(summaries: &[Summary]) {
    let notes: Vec<_> = summaries.iter().map(departures).collect();
    for (number, (summary, own)) in summaries.iter().zip(&notes).enumerate() {
        for note in own {
            if !notes.iter().all(|others| others.contains(note)) {
                output::note(format_args!("{}: {note}", summary.name));
            } else if number == 0 {
                output::note(format_args!("{note}"));
            }
        }
    }
}

fn departures(summary: &Summary) -> Vec<String> {
    let mut notes = Vec::new();
    for (why, count) in &summary.skipped_because {
        notes.push(format!("skipped {count}: {why}"));
    }
    for (what, count) in &summary.assumed {
        notes.push(format!("changed {count}: {what}"));
    }
    if summary.cut_tasks > 0 {
        notes.push(format!(
            "cut {} runs to their time limits, which removes {:.1}% of the work",
            summary.cut_tasks, summary.cut_work_percent
        ));
    }
    if let Some(obtained) = summary.nodes_obtained {
        notes.push(format!(
            "obtained {} nodes for {:.0} CPU hours, of which {:.1}% were busy",
            obtained.nodes, obtained.cpu_hours, obtained.busy_percent
        ));
    }
    notes
}

fn row(summary: &Summary) -> [String; 8] {
    let deadlines = summary.deadlines.map(|counts| {
        format!("{} of {} taken on, {} missed", counts.accepted, counts.asked, counts.missed)
    });
    [
        summary.name.clone(),
        summary.jobs.to_string(),
        format!("{:.0}s", summary.mean_wait_s),
        format!("{:.0}s", summary.max_wait_s),
        format!("{:.2}", summary.mean_bounded_slowdown),
        format!("{:.1}%", 100.0 * summary.utilization),
        summary.preemptions.to_string(),
        or_dash(deadlines),
    ]
}
