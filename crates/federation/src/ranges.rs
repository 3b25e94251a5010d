//! An array goes out in small ranges, so that little waits at a member that turns out slow.

/// The most tasks that are handed over at once.
pub(crate) const LONGEST_RANGE: u64 = 2048;
/// A member's range grows to what it has finished, divided by this. So one that has proved fast
/// needs few round trips.
const GROWTH: u64 = 16;

/// How many of one job's tasks one member has had.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tally {
    /// How many have been handed to it.
    pub handed: u64,
    /// Of those, how many have not ended.
    pub open: u64,
    /// Of those, how many wait there.
    pub waiting: u64,
}

impl Tally {
    /// How many of the `due` tasks to hand over now, to a member that could run `slots` at once.
    /// It is topped up once less than a range waits behind what it runs.
    pub fn next_range(self, slots: u64, due: u64) -> u64 {
        let ended = self.handed - self.open;
        let range = slots.max(ended / GROWTH).clamp(1, LONGEST_RANGE);
        let needs_more = self.open < slots.saturating_add(range);
        if needs_more { range.min(due) } else { 0 }
    }
}
