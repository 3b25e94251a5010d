//! Variations of a trace, to see whether a result holds beyond the one history.

use std::collections::HashMap;

use crate::trace::workload::{Job, MS_PER_SECOND, Trace};

const WEEK_MS: i64 = 7 * 24 * 60 * 60 * MS_PER_SECOND;

impl Trace {
    /// Makes jobs arrive `factor` times as often.
    pub fn speed_up(&mut self, factor: f64) {
        let origin = self.jobs[0].submit;
        for job in &mut self.jobs {
            job.submit = origin + ((job.submit - origin) as f64 / factor) as i64;
        }
    }

    /// Keeps the `number`th of `parts` equal parts, counting from 1. At least one job is kept.
    pub fn keep_part(&mut self, number: usize, parts: usize) {
        let count = self.jobs.len();
        let start = (count * (number - 1)).div_ceil(parts).min(count - 1);
        let end = (count * number).div_ceil(parts).max(start + 1);
        self.jobs = self.jobs[start..end].to_vec();
    }

    /// Plays the trace `times` over, end to end.
    pub fn repeat(&mut self, times: u32) {
        let period = self.arrivals_last_ms() + 1;
        let once = self.jobs.clone();
        for copy in 1..i64::from(times) {
            let later = |job: &Job| Job { submit: job.submit + copy * period, ..job.clone() };
            self.jobs.extend(once.iter().map(later));
        }
    }

    /// Puts each user's weeks in a random order of their own.
    pub fn reshuffle(&mut self, seed: u64) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let origin = self.jobs[0].submit;
        let weeks = self.arrivals_last_ms() / WEEK_MS + 1;
        let mut orders = HashMap::new();
        for job in &mut self.jobs {
            let order = orders.entry(job.user.clone()).or_insert_with(|| {
                let mut order: Vec<_> = (0..weeks).collect();
                rng.shuffle(&mut order);
                order
            });
            let offset = job.submit - origin;
            let new_week = order[(offset / WEEK_MS) as usize];
            job.submit = origin + new_week * WEEK_MS + offset % WEEK_MS;
        }
        self.jobs.sort_by_key(|job| job.submit);
    }

    /// From the first arrival to the last.
    fn arrivals_last_ms(&self) -> i64 {
        self.jobs[self.jobs.len() - 1].submit - self.jobs[0].submit
    }
}
