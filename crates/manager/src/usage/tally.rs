//! Sums by user and pool, for each of several periods that follow each other.

use std::collections::BTreeMap;
use std::ops::Range;

use rota_model::usage::{Stretch, Sums};
use rota_model::{Name, Timestamp};
use rota_protocol::calls::UsageRow;

/// The sums that one question needs.
pub(super) struct Tally {
    /// Where each period starts, and where the last ends. There are two or more, in order.
    edges: Vec<Timestamp>,
    /// For each period: how many tasks ran, and their sums.
    periods: Vec<BTreeMap<(Name, Name), (u64, Sums)>>,
}

impl Tally {
    pub(super) fn new(edges: Vec<Timestamp>) -> Self {
        Self { periods: vec![BTreeMap::new(); edges.len() - 1], edges }
    }

    pub(super) fn whole_period(&self) -> Range<Timestamp> {
        self.edges[0]..self.edges[self.periods.len()]
    }

    pub(super) fn add(&mut self, user: &Name, pool: &Name, stretch: &Stretch) {
        let first = self.edges[1..].partition_point(|&end| end <= stretch.start);
        for index in first..self.periods.len() {
            let period = self.edges[index]..self.edges[index + 1];
            if period.start > stretch.end {
                break;
            }
            if let Some((tasks, sums)) = stretch.within(period) {
                let row = self.periods[index].entry((user.clone(), pool.clone())).or_default();
                row.0 += tasks;
                row.1 += sums;
            }
        }
    }

    pub(super) fn into_rows(self) -> Vec<Vec<UsageRow>> {
        let row = |((user, pool), (tasks, sums)): ((Name, Name), (u64, Sums))| UsageRow {
            month: None,
            user,
            pool,
            tasks,
            cpu_requested_s: sums.cpu,
            cpu_used_s: sums.cpu_used,
            memory_requested_mib_s: sums.memory,
            memory_used_mib_s: sums.memory_used,
            gpu_requested_s: sums.gpu,
        };
        self.periods.into_iter().map(|period| period.into_iter().map(row).collect()).collect()
    }
}
