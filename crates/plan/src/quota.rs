//! The average quota: over any window that touches a new allocation, its user's mean is bounded.

use std::ops::Range;

use rota_model::{Amount, Timeline};

/// The integral of an amount from the beginning of time.
struct Integral<'a> {
    edges: &'a [(i64, Amount)],
    sums: Vec<[u128; 3]>,
}

impl<'a> Integral<'a> {
    fn new(amounts: &'a Timeline) -> Self {
        let edges = amounts.edges();
        let mut sums = vec![[0; 3]];
        for pair in edges.windows(2) {
            sums.push(advance(sums[sums.len() - 1], pair[0].1, pair[1].0 - pair[0].0));
        }
        Self { edges, sums }
    }

    fn until(&self, time: i64) -> [u128; 3] {
        let before = self.edges.partition_point(|edge| edge.0 <= time).checked_sub(1);
        before
            .map_or([0; 3], |at| advance(self.sums[at], self.edges[at].1, time - self.edges[at].0))
    }

    fn over(&self, span: Range<i64>) -> [u128; 3] {
        let (start, end) = (self.until(span.start), self.until(span.end));
        std::array::from_fn(|part| end[part] - start[part])
    }
}

fn advance(sum: [u128; 3], amount: Amount, time: i64) -> [u128; 3] {
    std::array::from_fn(|part| sum[part] + u128::from(amount.to_array()[part]) * time as u128)
}

pub(crate) struct AverageQuota<'a> {
    booked: Integral<'a>,
    window: i64,
    /// A hundred times the most that one window may hold.
    limit: [u128; 3],
}

impl<'a> AverageQuota<'a> {
    pub(crate) fn new(booked: &'a Timeline, capacity: Amount, percent: u32, window: i64) -> Self {
        Self {
            booked: Integral::new(booked),
            window,
            limit: advance([0; 3], capacity, window * i64::from(percent)),
        }
    }

    /// The sum in a sliding window turns only where one of its ends meets an edge.
    pub(crate) fn allows(&self, new: &Timeline) -> bool {
        let Some(span) = new.span() else { return true };
        let (added, window, old) = (Integral::new(new), self.window, self.booked.edges);
        let near = &old[old.partition_point(|edge| edge.0 <= span.start - window)
            ..old.partition_point(|edge| edge.0 < span.end + window)];
        let turns = near.iter().chain(new.edges()).flat_map(|edge| [edge.0, edge.0 - window]);
        let grazes = new.runs().flat_map(|run| [run.start - window + 1, run.end - 1]);
        turns.chain(grazes).all(|start| {
            let (old, new) =
                (self.booked.over(start..start + window), added.over(start..start + window));
            new == [0; 3] || (0..3).all(|part| 100 * (old[part] + new[part]) <= self.limit[part])
        })
    }
}
