//! The average quota: over any window that touches a new allocation, its user's mean is bounded.

use std::ops::Range;

use rota_model::{Amount, Timeline};

/// An amount times a length of time, for each resource.
type Area = [u128; 3];

const NO_AREA: Area = [0; 3];

/// Tests new allocations against what one user has booked.
pub(crate) struct AverageQuota<'a> {
    booked: Integral<'a>,
    window: i64,
    /// A hundred times the most that one window may hold, so that percentages stay whole.
    limit: Area,
}

impl<'a> AverageQuota<'a> {
    pub(crate) fn new(booked: &'a Timeline, capacity: Amount, percent: u32, window: i64) -> Self {
        let limit = grown(NO_AREA, capacity, window * i64::from(percent));
        Self { booked: Integral::new(booked), window, limit }
    }

    /// Whether every window that overlaps `new` stays within the quota.
    ///
    /// The sum in a sliding window turns only where one of the window's ends meets an edge. So it
    /// is enough to test those windows, and the ones that barely overlap a new run.
    pub(crate) fn allows(&self, new: &Timeline) -> bool {
        let Some(span) = new.span() else { return true };
        let window = self.window;
        let old_edges = self.booked.edges;
        let first_near = old_edges.partition_point(|&(time, _)| time <= span.start - window);
        let end_near = old_edges.partition_point(|&(time, _)| time < span.end + window);
        let edges = old_edges[first_near..end_near].iter().chain(new.edges());
        let at_edges = edges.flat_map(|&(time, _)| [time, time - window]);
        let barely_overlapping = new.runs().flat_map(|run| [run.start - window + 1, run.end - 1]);

        let added = Integral::new(new);
        at_edges.chain(barely_overlapping).all(|start| self.allows_window(start, &added))
    }

    fn allows_window(&self, start: i64, added: &Integral<'_>) -> bool {
        let new = added.over(start..start + self.window);
        if new == NO_AREA {
            return true;
        }
        let old = self.booked.over(start..start + self.window);
        (0..new.len()).all(|resource| 100 * (old[resource] + new[resource]) <= self.limit[resource])
    }
}

/// The integral of a timeline.
struct Integral<'a> {
    edges: &'a [(i64, Amount)],
    /// The integral up to each edge.
    sums: Vec<Area>,
}

impl<'a> Integral<'a> {
    fn new(amounts: &'a Timeline) -> Self {
        let edges = amounts.edges();
        let mut sum = NO_AREA;
        let mut sums = vec![sum];
        for (&(start, amount), &(end, _)) in edges.iter().zip(edges.iter().skip(1)) {
            sum = grown(sum, amount, end - start);
            sums.push(sum);
        }
        Self { edges, sums }
    }

    fn until(&self, time: i64) -> Area {
        let edges_passed = self.edges.partition_point(|&(edge, _)| edge <= time);
        let Some(index) = edges_passed.checked_sub(1) else { return NO_AREA };
        let (start, amount) = self.edges[index];
        grown(self.sums[index], amount, time - start)
    }

    fn over(&self, span: Range<i64>) -> Area {
        let before = self.until(span.start);
        let after = self.until(span.end);
        std::array::from_fn(|resource| after[resource] - before[resource])
    }
}

/// `area`, and `amount` for `length` more.
fn grown(area: Area, amount: Amount, length: i64) -> Area {
    let parts = amount.to_array();
    std::array::from_fn(|resource| area[resource] + u128::from(parts[resource]) * length as u128)
}
