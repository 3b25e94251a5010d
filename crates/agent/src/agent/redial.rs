//! How long an agent waits before it dials again.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

use super::state::SHORTEST_HEARTBEAT;

/// The pause before dialling again grows from the first to the longest, or to a heartbeat if that
/// is shorter.
const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const PAUSE_GROWTH: f32 = 1.5;

/// Every agent loses a manager at the same moment. The jitter spreads their return.
pub fn redial_pauses(heartbeat: Duration) -> ExponentialBackoff {
    let longest = heartbeat.clamp(SHORTEST_HEARTBEAT, LONGEST_PAUSE);
    ExponentialBuilder::new()
        .with_min_delay(FIRST_PAUSE)
        .with_factor(PAUSE_GROWTH)
        // Jitter makes a pause up to twice as long.
        .with_max_delay(longest / 2)
        .with_jitter()
        .without_max_times()
        .build()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agents_dial_again_at_different_times_and_within_a_heartbeat() {
        let heartbeat = Duration::from_millis(200);
        let pauses = || redial_pauses(heartbeat).take(50).collect::<Vec<_>>();
        let first = pauses();
        assert_ne!(first, pauses());
        assert!(first[0] <= 2 * FIRST_PAUSE && first[49] >= heartbeat / 2);
        assert!(first.iter().all(|&pause| pause <= heartbeat));
    }
}
