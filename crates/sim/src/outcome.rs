//! What a replay gives: each job's runs, and the figures that sum them up.

use std::collections::BTreeMap;
use std::ops::Range;

use rota_model::{Amount, Name};
use serde::Serialize;

/// A job shorter than this counts as this long in its slowdown.
const SHORTEST_MS: i64 = 10_000;
const MS_PER_SECOND: f64 = 1000.0;

/// The result of one replay.
pub struct Outcome {
    pub summary: Summary,
    pub(crate) capacity: Amount,
    pub(crate) jobs: Vec<Finished>,
}

/// The figures of one replay, and how it departed from the trace.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Summary {
    /// What the caller calls this replay.
    pub name: String,
    /// How many jobs ran to their end.
    pub jobs: u64,
    /// How many rows or jobs were left out, in all and by why.
    pub skipped: u64,
    pub skipped_because: BTreeMap<&'static str, u64>,
    /// How many jobs lacked something that had to be made up, by what.
    pub assumed: BTreeMap<&'static str, u64>,
    /// How many tasks ran past their time limits in the trace, and were cut to them.
    pub cut_tasks: u64,
    /// The part of the replayed jobs' CPU time that was lost by that.
    pub cut_work_percent: f64,
    pub mean_wait_s: f64,
    pub max_wait_s: f64,
    pub mean_bounded_slowdown: f64,
    /// The fraction of the CPUs in use, from the first arrival to the last end.
    pub utilization: f64,
    pub preemptions: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deadlines: Option<DeadlineCounts>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nodes_obtained: Option<NodesObtained>,
}

/// The nodes that providers started, each counted from when it joined until it had gone.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct NodesObtained {
    pub nodes: u64,
    pub cpu_hours: f64,
    /// The part of that in which tasks ran that were not cut short.
    pub busy_percent: f64,
}

/// What became of the jobs that were given deadlines.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct DeadlineCounts {
    pub asked: u64,
    /// Without reservations, every deadline is taken on.
    pub accepted: u64,
    pub missed: u64,
}

/// A job whose tasks have all run. Times are in milliseconds.
pub(crate) struct Finished {
    pub(crate) user: Name,
    /// The CPUs of one task, or of one whole gang.
    pub(crate) cpu_milli: u64,
    pub(crate) submit: i64,
    /// Each task's last run.
    pub(crate) runs: Vec<Range<i64>>,
    /// How much longer than its limit each task that was cut had run in the trace.
    pub(crate) cuts: Vec<i64>,
}

impl Outcome {
    pub(crate) fn skip(&mut self, why: &'static str, count: u64) {
        if count > 0 {
            *self.summary.skipped_because.entry(why).or_default() += count;
        }
    }

    /// Works out the summary's figures from the jobs. `obtained` is the CPU time of the nodes that
    /// came and went, beside the capacity.
    pub(crate) fn sum_up(&mut self, obtained: f64) {
        let Self { summary, capacity, jobs } = self;
        let mean = |figure: fn(&Finished) -> f64| {
            jobs.iter().map(figure).sum::<f64>() / jobs.len().max(1) as f64
        };
        summary.jobs = jobs.len() as u64;
        summary.skipped = summary.skipped_because.values().sum();
        summary.mean_wait_s = mean(Finished::wait_s);
        summary.max_wait_s = jobs.iter().map(Finished::wait_s).fold(0.0, f64::max);
        summary.mean_bounded_slowdown = mean(Finished::bounded_slowdown);

        let first_arrival = jobs.iter().map(|job| job.submit).min().unwrap_or(0);
        let last_end = jobs.iter().map(Finished::end).max().unwrap_or(0);
        let offered =
            capacity.cpu_milli as f64 * (last_end - first_arrival).max(1) as f64 + obtained;
        let work: f64 = jobs.iter().map(Finished::work).sum();
        summary.utilization = work / offered.max(1.0);

        summary.cut_tasks = jobs.iter().map(|job| job.cuts.len() as u64).sum();
        let cut_work: f64 = jobs.iter().map(Finished::cut_work).sum();
        if cut_work > 0.0 {
            summary.cut_work_percent = 100.0 * cut_work / (work + cut_work);
        }
    }
}

impl Finished {
    /// From its arrival to the start of its first task.
    pub(crate) fn wait(&self) -> i64 {
        self.runs.iter().map(|run| run.start).min().unwrap_or(self.submit) - self.submit
    }

    pub(crate) fn end(&self) -> i64 {
        self.runs.iter().map(|run| run.end).max().unwrap_or(self.submit)
    }

    /// In milli-CPUs times milliseconds.
    pub(crate) fn work(&self) -> f64 {
        let run_ms: f64 = self.runs.iter().map(|run| (run.end - run.start) as f64).sum();
        self.cpu_milli as f64 * run_ms
    }

    fn cut_work(&self) -> f64 {
        self.cpu_milli as f64 * self.cuts.iter().map(|&cut| cut as f64).sum::<f64>()
    }

    fn wait_s(&self) -> f64 {
        self.wait() as f64 / MS_PER_SECOND
    }

    fn bounded_slowdown(&self) -> f64 {
        let longest = self.runs.iter().map(|run| run.end - run.start).fold(SHORTEST_MS, i64::max);
        ((self.end() - self.submit) as f64 / longest as f64).max(1.0)
    }
}
