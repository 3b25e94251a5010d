//! A new time limit for a step that has begun.

use std::time::Duration;

use rota_protocol::agent::Retime;
use tokio::time::Instant;

use super::state::{LONGEST_WAIT, State, Step};

impl Step {
    /// When a time limit falls that counts from this step's start.
    pub(crate) fn end_after(&self, time_limit: Duration) -> Instant {
        self.began + time_limit.min(LONGEST_WAIT)
    }

    /// Whether its time limit falls then already.
    pub(crate) fn is_due_at(&self, end: Instant) -> bool {
        self.time_limit == Some(end)
    }

    /// Moves the `end` of its allocation. Only the task's own command is stopped then, and takes the
    /// others with it. A warning is sent again if it has become premature.
    pub(crate) fn retime(&mut self, end: Instant, order: &Retime) {
        if self.id().step == 0 && !matches!(self.state, State::Idle) {
            self.time_limit = Some(end);
        }
        let (Some(warning), Some(before)) = (&mut self.warning, order.warn_before) else { return };
        let now = Instant::now();
        let due = end.checked_sub(before).unwrap_or(now);
        if due > now {
            warning.due = Some(due);
            warning.quiet_until = now;
        } else if warning.quiet_until <= now {
            warning.due = Some(now);
        }
    }
}
