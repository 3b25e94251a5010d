use std::path::PathBuf;

use anyhow::Context;
use indicatif::ProgressBar;
use rota_model::config::{Config, Policy};
use rota_model::{Invalid, invalid};
use rota_sim::{Deadlines, Summary, Trace};

use super::read_with;
use crate::admin::read_config;
use crate::output::{self, Format, or_dash, table};

#[derive(clap::Args)]
pub(crate) struct Simulate {
    /// SWF, SLS, an Alibaba pod list, `sacct -P` or `rota export`; perhaps gzipped
    trace: PathBuf,
    /// default, fcfs or easy; several are compared [default: the configuration's]
    #[arg(long, value_delimiter = ',')]
    policy: Vec<Policy>,
    /// Several are compared
    #[arg(long, value_name = "FILE")]
    config: Vec<PathBuf>,
    /// The machines, in place of the trace's own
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
    /// Do not replay: pack pods until they ask for this percentage of the GPUs
    #[arg(long, value_name = "PERCENT", requires = "nodes", value_parser = clap::value_parser!(u64).range(1..=1000),
        conflicts_with_all = ["policy", "config", "report", "load", "reshuffle", "deadline_every"])]
    pack: Option<u64>,
    /// For --pack
    #[arg(long, value_name = "N", default_value_t = 42, requires = "pack")]
    seed: u64,
    #[command(flatten)]
    format: Format,
}

fn factor(text: &str) -> Result<f64, Invalid> {
    text.parse()
        .ok()
        .filter(|it| (0.01..=1000.0).contains(it))
        .ok_or_else(|| invalid!("give a number from 0.01 to 1000"))
}

impl Simulate {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        let trace = self.read_trace()?;
        if let Some(percent) = self.pack {
            let allocated = rota_sim::pack(&trace, &Config::default(), percent, self.seed)?;
            let document = serde_json::json!({ "gpu_allocated_percent": allocated });
            return self
                .format
                .print(&document, |_| format!("{allocated:.2}% of the GPUs are allocated"));
        }

        let (runs, bar) = (self.runs()?, ProgressBar::no_length());
        let replay = |(name, config, deadlines): (String, Config, Option<Deadlines>)| {
            let mut outcome = rota_sim::replay(&trace, &config, deadlines, |arrived, total| {
                bar.set_length(total as u64);
                bar.set_position(arrived as u64);
            });
            outcome.summary.name = name;
            outcome
        };
        let outcomes: Vec<_> = runs.into_iter().map(replay).collect();
        bar.finish_and_clear();
        if let Some(path) = &self.report {
            let page = rota_sim::report(
                &self.trace.file_name().unwrap_or_default().to_string_lossy(),
                &outcomes,
            );
            std::fs::write(path, page)
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        let summaries: Vec<_> = outcomes.into_iter().map(|outcome| outcome.summary).collect();
        summaries[0]
            .skipped_because
            .iter()
            .for_each(|(why, count)| output::note(format_args!("skipped {count}: {why}")));
        let header = [
            "RUN",
            "JOBS",
            "MEAN WAIT",
            "LONGEST WAIT",
            "SLOWDOWN",
            "UTILISATION",
            "PREEMPTED",
            "DEADLINES",
        ];
        match &summaries[..] {
            [only] if self.format.json => output::json(only),
            _ => self.format.print(&summaries, |all| table(Some(header), all.iter().map(row))),
        }
    }

    fn read_trace(&self) -> Result<Trace, Invalid> {
        let mut trace = read_with(&self.trace, Trace::read)?;
        if let Some(path) = &self.nodes {
            trace.set_nodes(read_with(path, rota_sim::read_nodes)?);
        }
        if let Some(size) = trace.ensure_nodes() {
            output::note(format_args!(
                "the trace names no machine, so this is one node of {size}; see --nodes"
            ));
        }
        self.half.inspect(|&half| trace.keep_part(half.into(), 2));
        self.reshuffle.inspect(|&seed| trace.reshuffle(seed));
        self.repeat.inspect(|&times| trace.repeat(times));
        self.load.inspect(|&factor| trace.speed_up(factor));
        Ok(trace)
    }

    /// Every configuration under every policy, and with deadlines each of those both ways.
    fn runs(&self) -> Result<Vec<(String, Config, Option<Deadlines>)>, Invalid> {
        let read = |path: &PathBuf| Ok((format!("{} ", path.display()), read_config(path)?));
        let mut configs = self.config.iter().map(read).collect::<Result<Vec<_>, Invalid>>()?;
        configs.extend(self.config.is_empty().then(Default::default));
        let ways = self.deadline_every.map_or(vec![("", None)], |every| {
            let deadlines = |reserve| {
                Some(Deadlines { every: every as usize, slack: self.deadline_slack, reserve })
            };
            vec![("", deadlines(false)), (" with reservations", deadlines(true))]
        });
        let mut runs = Vec::new();
        for (file, config) in configs {
            for policy in
                if self.policy.is_empty() { vec![config.policy] } else { self.policy.clone() }
            {
                let config = Config { policy, ..config.clone() };
                runs.extend(ways.iter().map(|&(way, deadlines)| {
                    (format!("{file}{policy}{way}"), config.clone(), deadlines)
                }));
            }
        }
        Ok(runs)
    }
}

fn row(summary: &Summary) -> [String; 8] {
    [
        summary.name.clone(),
        summary.jobs.to_string(),
        format!("{:.0}s", summary.mean_wait_s),
        format!("{:.0}s", summary.max_wait_s),
        format!("{:.2}", summary.mean_bounded_slowdown),
        format!("{:.1}%", 100.0 * summary.utilization),
        summary.preemptions.to_string(),
        or_dash(
            summary.deadlines.map(|it| {
                format!("{} of {} taken on, {} missed", it.accepted, it.asked, it.missed)
            }),
        ),
    ]
}
