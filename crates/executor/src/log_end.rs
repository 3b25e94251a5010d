//! Getting near the end of a log in few reads. A session is not told how long a worker's log is.

/// The most that a node gives for one read.
const READ_BYTES: u64 = 1 << 20;

/// A search that doubles its offset until it is past the end, and then halves the gap.
pub(crate) struct EndSearch {
    /// The log has this many bytes or more.
    pub(crate) at_least: u64,
    at_most: u64,
}

impl EndSearch {
    pub(crate) fn new() -> Self {
        Self { at_least: 0, at_most: u64::MAX }
    }

    /// Where to read next. `None` once the end is within one read of `at_least`.
    pub(crate) fn next_offset(&self) -> Option<u64> {
        let gap = self.at_most.saturating_sub(self.at_least);
        (gap > READ_BYTES).then_some(self.at_least + self.at_least.min(gap / 2))
    }

    /// Takes note that a read at `offset` gave `length` bytes.
    pub(crate) fn record(&mut self, offset: u64, length: u64) {
        if length > 0 {
            self.at_least = offset + length;
        }
        if length < READ_BYTES {
            self.at_most = offset + length;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_end_of_any_log_is_reached_in_few_reads() {
        for (size, most_reads) in
            [(0, 1), (200, 1), (READ_BYTES, 2), (5 * READ_BYTES + 7, 6), (10_000_000_000, 28)]
        {
            let mut search = EndSearch::new();
            let mut reads = 0;
            while let Some(offset) = search.next_offset() {
                search.record(offset, u64::saturating_sub(size, offset).min(READ_BYTES));
                reads += 1;
                assert!(reads <= most_reads, "{size}");
            }
            assert!((search.at_least..=search.at_least + READ_BYTES).contains(&size), "{size}");
        }
    }
}
