//! A bound on the CPU time that measuring may take.

use std::time::Duration;

use nix::time::ClockId;
use tokio::time::Instant;

/// Work is paid for by this many times as long of waiting, which keeps it to 0.7% of a CPU.
const WAIT_PER_COST: u32 = 140;
/// No round is paid for by more than this. A machine that stalls during one would otherwise leave its tasks
/// unmeasured for minutes.
const LONGEST_WAIT: Duration = Duration::from_secs(20);
/// This much waiting can be saved up, so that a quiet node measures a new task often.
const MOST_SAVED: Duration = Duration::from_secs(10);

/// Says when work of one kind may next be done.
pub(super) struct Budget {
    /// When all the work so far will have been paid for, less what may be saved up.
    allowed_at: Instant,
}

impl Budget {
    pub(super) fn new() -> Self {
        let now = Instant::now();
        Self { allowed_at: now.checked_sub(MOST_SAVED).unwrap_or(now) }
    }

    pub(super) fn allowed_at(&self) -> Instant {
        self.allowed_at
    }

    pub(super) fn charge(&mut self, cost: Duration) {
        let paid_at = self.allowed_at.max(Self::new().allowed_at) + cost * WAIT_PER_COST;
        self.allowed_at = paid_at.min(Instant::now() + LONGEST_WAIT);
    }
}

/// Unlike the time of day, this leaves out waiting for a CPU that tasks keep busy.
pub(super) fn thread_cpu_time() -> Duration {
    ClockId::CLOCK_THREAD_CPUTIME_ID.now().map_or(Duration::ZERO, Duration::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_slow_round_delays_the_next_only_so_long() {
        let began = Instant::now();
        let mut budget = Budget::new();
        budget.charge(Duration::from_secs(2));
        assert!(
            (began + LONGEST_WAIT..=Instant::now() + LONGEST_WAIT).contains(&budget.allowed_at())
        );
    }
}
