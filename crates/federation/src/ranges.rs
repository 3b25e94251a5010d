//! An array goes out in small ranges, so that little waits at a member that turns out slow.

const LONGEST_RANGE: u64 = 2048;
/// A member that has proved fast gets this part of all that it has finished, to cut round trips.
const GROWTH: u64 = 16;

/// What one member has had of one job.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub handed: u64,
    /// Of those, how many have not ended.
    pub open: u64,
}

impl Tally {
    /// How many of the `due` tasks to hand over now, to a member that could run `slots` at once.
    /// It is topped up once less than a range waits behind what it runs.
    pub fn next_range(self, slots: u64, due: u64) -> u64 {
        let range = slots.max((self.handed - self.open) / GROWTH).clamp(1, LONGEST_RANGE);
        if self.open < slots.saturating_add(range) { range.min(due) } else { 0 }
    }
}
