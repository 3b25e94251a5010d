//! What a job's ended tasks used against what they asked for, and what to ask for next time.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::units::{MIB_PER_GIB, MILLI_PER_UNIT, Milli, Span};
use crate::view::{JobView, Reason, ResourcesView, State, TaskView};

/// The next run may need a little more than this one did.
const MEMORY_MARGIN: f64 = 1.25;
const TIME_MARGIN: f64 = 1.5;
/// A task that was stopped at a limit has shown only that it needs more.
const PAST_A_LIMIT: f64 = 2.0;
/// CPU time over a shorter run than this says nothing of how many CPUs a task can use.
const LEAST_TELLING_S: f64 = 1.0;
/// Using this much of one more CPU is no reason to ask for it.
const CPU_SLACK: f64 = 0.1;
const SMALL_MEMORY_STEP_MIB: u64 = 32;
const SECONDS_PER_MINUTE: u64 = 60;

/// Used against asked, over the latest attempt of each task that has ended.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Efficiency {
    /// How many tasks the figures cover.
    pub tasks: u64,
    /// What each task asked for.
    pub asked: ResourcesView,
    pub time_limit_s: Option<f64>,
    /// CPU time divided by the time that the tasks ran.
    pub mean_cpus: f64,
    /// The highest peak of any task.
    pub max_rss_mib: u64,
    pub longest_s: f64,
    pub gpu_percent: Option<u32>,
    pub max_gpu_memory_mib: Option<u64>,
    /// Options for the next run, such as `--cpus 2 --mem 3G --time 45m`. There are none unless a
    /// task succeeded or met a limit.
    pub next_time: Option<String>,
}

/// The sums from which an [`Efficiency`] is made. Tasks are added one at a time.
#[derive(Default)]
pub struct Tally {
    tasks: u64,
    cpu_s: f64,
    run_s: f64,
    max_rss_mib: u64,
    longest_s: f64,
    gpu_percent_sum: u64,
    gpu_tasks: u64,
    max_gpu_memory_mib: Option<u64>,
    /// The most that any task needs, with margins, of those that have shown what they need.
    needs: Option<Needs>,
}

#[derive(Default)]
struct Needs {
    cpus: Option<f64>,
    memory_mib: f64,
    time_s: f64,
}

impl Tally {
    /// Counts a task, if its latest attempt has run and ended. `grants` is how many times that
    /// task holds what its job asks for: more than once for a Slurm script with several tasks.
    pub fn add(&mut self, task: &TaskView, grants: u32) {
        let (Some(start), Some(end), Some(cpu_s)) = (task.started_at, task.finished_at, task.cpu_s)
        else {
            return;
        };
        let cpu_s = cpu_s / f64::from(grants);
        let run_s = end.since(start).as_secs_f64();
        let rss_mib = task.max_rss_mib.unwrap_or(0);
        self.tasks += 1;
        self.cpu_s += cpu_s;
        self.run_s += run_s;
        self.max_rss_mib = self.max_rss_mib.max(rss_mib);
        self.longest_s = self.longest_s.max(run_s);
        self.max_gpu_memory_mib = self.max_gpu_memory_mib.max(task.max_gpu_memory_mib);
        if let Some(percent) = task.gpu_percent {
            self.gpu_percent_sum += u64::from(percent);
            self.gpu_tasks += 1;
        }

        // No options of Rota's describe such a task.
        if grants > 1 {
            return;
        }
        let mut memory_mib = rss_mib as f64 * MEMORY_MARGIN;
        let mut time_s = run_s * TIME_MARGIN;
        match task.reason {
            Some(Reason::OutOfMemory) => {
                memory_mib = memory_mib.max(task.memory_mib.unwrap_or(0) as f64 * PAST_A_LIMIT);
                // It was cut short, so its time says nothing.
                time_s = task.time_limit_s.unwrap_or(0.0);
            }
            Some(Reason::TimeLimit) => time_s = task.time_limit_s.unwrap_or(run_s) * PAST_A_LIMIT,
            _ if task.state == State::Succeeded => {}
            _ => return,
        }
        let needs = self.needs.get_or_insert_default();
        needs.memory_mib = needs.memory_mib.max(memory_mib);
        needs.time_s = needs.time_s.max(time_s);
        if run_s >= LEAST_TELLING_S {
            needs.cpus = Some(needs.cpus.unwrap_or(0.0).max(cpu_s / run_s));
        }
    }

    /// `None` if no task was counted.
    pub fn finish(self, job: &JobView) -> Option<Efficiency> {
        let gpu_percent = self.gpu_percent_sum.checked_div(self.gpu_tasks);
        (self.tasks > 0).then(|| Efficiency {
            tasks: self.tasks,
            asked: job.request.clone(),
            time_limit_s: job.time_limit_s,
            mean_cpus: if self.run_s > 0.0 { self.cpu_s / self.run_s } else { 0.0 },
            max_rss_mib: self.max_rss_mib,
            longest_s: self.longest_s,
            gpu_percent: gpu_percent.map(|percent| percent as u32),
            max_gpu_memory_mib: self.max_gpu_memory_mib,
            next_time: self.needs.map(|needs| needs.as_options(job.request.cpus)),
        })
    }
}

impl Needs {
    fn as_options(&self, asked_cpus: Milli) -> String {
        let cpus = self.cpus.map_or(asked_cpus, |used| round_cpus(used, asked_cpus));
        let mut options = format!("--cpus {cpus} --mem {}", round_memory(self.memory_mib));
        if self.time_s > 0.0 {
            let minutes = (self.time_s / SECONDS_PER_MINUTE as f64).ceil() as u64;
            options +=
                &format!(" --time {}", Span::secs(minutes.saturating_mul(SECONDS_PER_MINUTE)));
        }
        options
    }
}

/// Whole CPUs, unless a share of one was asked for and was enough.
fn round_cpus(used: f64, asked: Milli) -> Milli {
    let whole = ((used - CPU_SLACK).ceil().max(1.0) as u64).saturating_mul(MILLI_PER_UNIT);
    let was_enough = used * MILLI_PER_UNIT as f64 <= asked.0 as f64;
    Milli(if was_enough { whole.min(asked.0) } else { whole })
}

/// Up to a size that a person would type.
fn round_memory(mib: f64) -> String {
    let mib = (mib.ceil() as u64).max(1);
    if mib >= 2 * MIB_PER_GIB {
        format!("{}G", mib.div_ceil(MIB_PER_GIB))
    } else {
        format!("{}M", mib.next_multiple_of(SMALL_MEMORY_STEP_MIB))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::{Amount, Timestamp};

    /// A task that was granted 1G for ten minutes.
    fn task(reason: Option<Reason>, run_s: u64, cpu_s: f64, rss_mib: u64) -> TaskView {
        let start = Timestamp::default();
        TaskView {
            state: if reason.is_some() { State::Failed } else { State::Succeeded },
            reason,
            started_at: Some(start),
            finished_at: Some(start + Duration::from_secs(run_s)),
            cpu_s: Some(cpu_s),
            max_rss_mib: Some(rss_mib),
            memory_mib: Some(1024),
            time_limit_s: Some(600.0),
            ..TaskView::default()
        }
    }

    fn advice(tasks: &[TaskView]) -> Option<String> {
        let mut tally = Tally::default();
        for task in tasks {
            tally.add(task, 1);
        }
        tally.finish(&JobView { request: Amount::cpus(8).into(), ..JobView::default() })?.next_time
    }

    #[test]
    fn the_advice_covers_the_most_demanding_task() {
        let tasks = [task(None, 100, 205.0, 100), task(None, 200, 100.0, 300)];
        assert_eq!(advice(&tasks).unwrap(), "--cpus 2 --mem 384M --time 5m");
    }

    #[test]
    fn a_limit_that_was_met_is_doubled() {
        let out_of_memory = task(Some(Reason::OutOfMemory), 5, 5.0, 1030);
        assert_eq!(advice(&[out_of_memory]).unwrap(), "--cpus 1 --mem 2G --time 10m");
        let out_of_time = task(Some(Reason::TimeLimit), 600, 4800.0, 10);
        assert_eq!(advice(&[out_of_time]).unwrap(), "--cpus 8 --mem 32M --time 20m");
    }

    #[test]
    fn a_task_that_crashed_or_never_ran_gives_no_advice() {
        assert_eq!(advice(&[task(Some(Reason::ExitCode), 5, 5.0, 10), TaskView::default()]), None);
    }
}
