//! The numbers behind each plot.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::outcome::{Finished, Outcome};

/// How many points a plot over time has.
const POINTS: usize = 120;
/// How many users a plot by user has.
const USERS: usize = 12;
const MILLI_PER_CPU: u64 = 1000;
const MS_PER_HOUR: f64 = 60.0 * 60.0 * 1000.0;
const MS_PER_DAY: f64 = 24.0 * MS_PER_HOUR;

/// The time from the first arrival to the last end, cut into [`POINTS`] equal buckets.
pub(super) struct TimeAxis {
    origin: i64,
    bucket_ms: i64,
}

impl TimeAxis {
    pub(super) fn covering(outcomes: &[Outcome]) -> Self {
        let origin = all_jobs(outcomes).map(|job| job.submit).min().unwrap_or(0);
        let end = all_jobs(outcomes).map(Finished::end).max().unwrap_or(0);
        Self { origin, bucket_ms: (end - origin) / POINTS as i64 + 1 }
    }

    pub(super) fn labels_in_days(&self) -> Vec<String> {
        let label = |bucket: i64| format!("{:.3}", (bucket * self.bucket_ms) as f64 / MS_PER_DAY);
        (0..POINTS as i64).map(label).collect()
    }

    /// Adds `weight` to each bucket of `means`, in proportion to how much of it `span` covers.
    fn add(&self, means: &mut [f64], span: Range<i64>, weight: f64) {
        let start = span.start - self.origin;
        let end = span.end - self.origin;
        for bucket in start / self.bucket_ms..=end / self.bucket_ms {
            let bucket_start = bucket * self.bucket_ms;
            let overlap = end.min(bucket_start + self.bucket_ms) - start.max(bucket_start);
            means[bucket as usize] += weight * overlap as f64 / self.bucket_ms as f64;
        }
    }
}

/// The percentage of the CPUs in use, over time.
pub(super) fn utilisation(outcome: &Outcome, time: &TimeAxis) -> Vec<f64> {
    let mut means = vec![0.0; POINTS];
    for job in &outcome.jobs {
        let percent = 100.0 * job.cpu_milli as f64 / outcome.capacity.cpu_milli.max(1) as f64;
        for run in &job.runs {
            time.add(&mut means, run.clone(), percent);
        }
    }
    means
}

/// How many jobs wait, over time.
pub(super) fn queue_length(outcome: &Outcome, time: &TimeAxis) -> Vec<f64> {
    let mut means = vec![0.0; POINTS];
    for job in &outcome.jobs {
        time.add(&mut means, job.submit..job.submit + job.wait(), 1.0);
    }
    means
}

/// The powers of two to which the jobs' CPU counts round up.
pub(super) fn size_classes(outcomes: &[Outcome]) -> Vec<u64> {
    let classes: BTreeSet<_> = all_jobs(outcomes).map(size_class).collect();
    classes.into_iter().collect()
}

pub(super) fn wait_by_size(outcome: &Outcome, classes: &[u64]) -> Vec<f64> {
    let in_class = |class| outcome.jobs.iter().filter(move |job| size_class(job) == class);
    classes.iter().map(|&class| mean_wait_hours(in_class(class))).collect()
}

/// The users who did the most work, the busiest first.
pub(super) fn busiest_users(outcomes: &[Outcome]) -> Vec<&str> {
    let mut work: BTreeMap<&str, f64> = BTreeMap::new();
    for job in all_jobs(outcomes) {
        *work.entry(job.user.as_str()).or_default() += job.work();
    }
    let mut users: Vec<_> = work.keys().copied().collect();
    users.sort_by(|first, second| work[second].total_cmp(&work[first]));
    users.truncate(USERS);
    users
}

/// Each user's percentage of all the work.
pub(super) fn work_by_user(outcome: &Outcome, users: &[&str]) -> Vec<f64> {
    let total: f64 = outcome.jobs.iter().map(Finished::work).sum();
    let work_of = |user| jobs_of(outcome, user).map(Finished::work).sum::<f64>();
    users.iter().map(|user| 100.0 * work_of(user) / total.max(1.0)).collect()
}

pub(super) fn wait_by_user(outcome: &Outcome, users: &[&str]) -> Vec<f64> {
    users.iter().map(|user| mean_wait_hours(jobs_of(outcome, user))).collect()
}

fn all_jobs(outcomes: &[Outcome]) -> impl Iterator<Item = &Finished> {
    outcomes.iter().flat_map(|outcome| &outcome.jobs)
}

fn jobs_of<'a>(outcome: &'a Outcome, user: &'a str) -> impl Iterator<Item = &'a Finished> {
    outcome.jobs.iter().filter(move |job| job.user == user)
}

fn size_class(job: &Finished) -> u64 {
    job.cpu_milli.div_ceil(MILLI_PER_CPU).next_power_of_two()
}

fn mean_wait_hours<'a>(jobs: impl Iterator<Item = &'a Finished>) -> f64 {
    let waits: Vec<_> = jobs.map(|job| job.wait() as f64).collect();
    waits.iter().sum::<f64>() / waits.len().max(1) as f64 / MS_PER_HOUR
}
