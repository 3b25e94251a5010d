//! The way from a node that takes work to one that has left. Nothing here does I/O.

use std::time::Duration;

use rota_model::node::time_to_leave;
use rota_protocol::agent::StopCause;
use tokio::time::Instant;

/// A node with `--idle-exit` waits at least this long for its manager, which may be restarting.
const LEAST_WAIT_FOR_MANAGER: Duration = Duration::from_secs(30);
/// It waits this many times as long if it has results to report.
const LONGER_WITH_RESULTS: u32 = 10;
/// How long after its tasks are killed a node goes, even if the manager has not let it.
const LAST_WORDS_TIME: Duration = Duration::from_secs(15);
/// A wait that is longer than this counts as for ever.
const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);

/// How long a node stays.
#[derive(Clone, Copy, Debug, Default)]
pub struct Terms {
    /// It is gone this long after it starts.
    pub time_limit: Option<Duration>,
    pub idle_exit: Option<Duration>,
    /// A provider has started it. The manager then says when it has been idle for long enough.
    pub is_provided: bool,
}

/// When each step of leaving is due.
pub(super) struct Departure {
    pub(super) terms: Terms,
    began: Instant,
    pub(super) kill_grace: Duration,
    stage: Stage,
    /// Why it leaves, once it does.
    pub(super) reason: Option<&'static str>,
    /// Since when it has held no process.
    idle_since: Option<Instant>,
    /// Since when it has had no manager, and has run no task.
    alone_since: Option<Instant>,
}

/// How far leaving has come. It only ever moves down this list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Staying,
    /// It takes no more work. A task that was already on its way runs to its end.
    Draining,
    Stopping {
        kill_at: Instant,
    },
    Killing {
        give_up_at: Instant,
    },
}

impl Departure {
    pub(super) fn new(now: Instant, terms: Terms) -> Self {
        Self {
            terms,
            began: now,
            kill_grace: Duration::ZERO,
            stage: Stage::Staying,
            reason: None,
            idle_since: Some(now),
            alone_since: Some(now),
        }
    }

    pub(super) fn set_idle(&mut self, now: Instant, is_idle: bool) {
        self.idle_since = is_idle.then(|| self.idle_since.unwrap_or(now));
    }

    pub(super) fn set_alone(&mut self, now: Instant, is_alone: bool) {
        if !is_alone && self.alone_since.is_some() {
            // It could not have been given work meanwhile.
            self.idle_since = self.idle_since.map(|_| now);
        }
        self.alone_since = is_alone.then(|| self.alone_since.unwrap_or(now));
    }

    /// When its tasks are told to stop, and when they are killed, if it has a time limit.
    pub(super) fn last_minutes(&self) -> Option<(Instant, Instant)> {
        let life = self.terms.time_limit?.min(CENTURY);
        let leaving = time_to_leave(life, self.kill_grace);
        let stop_at = self.began + (life - leaving);
        Some((stop_at, stop_at + self.kill_grace.min(leaving * 2 / 3)))
    }

    /// What every task is to be told now.
    pub(super) fn stop_cause(&self) -> Option<StopCause> {
        match self.stage {
            Stage::Staying | Stage::Draining => None,
            Stage::Stopping { .. } => Some(StopCause::Preempted),
            Stage::Killing { .. } => Some(StopCause::Stale),
        }
    }

    pub(super) fn terminate(&mut self, now: Instant) {
        let by_time_limit = self.last_minutes().map(|(_, kill_at)| kill_at);
        let after_grace = now + self.kill_grace.min(CENTURY);
        self.stop(
            "its agent got SIGTERM",
            by_time_limit.map_or(after_grace, |at| at.min(after_grace)),
        );
    }

    fn stop(&mut self, reason: &'static str, kill_at: Instant) {
        if self.stop_cause().is_none() {
            self.stage = Stage::Stopping { kill_at };
            self.reason = Some(reason);
        }
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        let stop_at = self.last_minutes().map(|(stop_at, _)| stop_at);
        match self.stage {
            Stage::Staying | Stage::Draining => {
                [stop_at, self.idle_end(), self.end_of_waiting()].into_iter().flatten().min()
            }
            Stage::Stopping { kill_at } => Some(kill_at),
            Stage::Killing { give_up_at } => Some(give_up_at),
        }
    }

    /// Moves on if the deadline has come. Returns false if the node is to go without the manager's word.
    pub(super) fn advance(&mut self, now: Instant) -> bool {
        let has_come = |moment: Option<Instant>| moment.is_some_and(|moment| moment <= now);
        if !has_come(self.deadline()) {
            return true;
        }
        match (self.stage, self.last_minutes()) {
            (Stage::Killing { .. }, _) => return false,
            (Stage::Stopping { .. }, _) => {
                self.stage = Stage::Killing { give_up_at: now + LAST_WORDS_TIME }
            }
            (_, Some((stop_at, kill_at))) if stop_at <= now => {
                self.stop("its time ran out", kill_at)
            }
            _ if has_come(self.end_of_waiting()) => return false,
            _ => {
                self.stage = Stage::Draining;
                self.reason = Some("it was idle");
            }
        }
        true
    }

    fn idle_end(&self) -> Option<Instant> {
        let decides =
            self.stage == Stage::Staying && !self.terms.is_provided && self.alone_since.is_none();
        Some(self.idle_since? + self.terms.idle_exit.filter(|_| decides)?.min(CENTURY))
    }

    fn end_of_waiting(&self) -> Option<Instant> {
        let wait = self.terms.idle_exit?.clamp(LEAST_WAIT_FOR_MANAGER, CENTURY);
        let times = if self.idle_since.is_some() { 1 } else { LONGER_WITH_RESULTS };
        Some(self.alone_since? + wait * times)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each second at which the node moves on, with what its tasks are then told, and last when it gives up.
    fn timeline(
        terms: Terms,
        prepare: fn(&mut Departure, Instant),
    ) -> Vec<(u64, Option<StopCause>)> {
        let start = Instant::now();
        let mut departure = Departure::new(start, terms);
        departure.kill_grace = Duration::from_secs(10);
        prepare(&mut departure, start);
        let mut steps = Vec::new();
        while let Some(now) = departure.deadline() {
            let goes_on = departure.advance(now);
            steps.push(((now - start).as_secs(), departure.stop_cause().filter(|_| goes_on)));
            if !goes_on {
                break;
            }
        }
        steps
    }

    fn joined(departure: &mut Departure, now: Instant) {
        departure.set_alone(now, false);
    }

    #[test]
    fn tasks_have_their_grace_period_before_the_end() {
        let lasting =
            |seconds| Terms { time_limit: Some(Duration::from_secs(seconds)), ..Terms::default() };
        let (stop, kill) = (Some(StopCause::Preempted), Some(StopCause::Stale));
        assert_eq!(timeline(lasting(3600), joined), [(3585, stop), (3595, kill), (3610, None)]);
        assert_eq!(timeline(lasting(60), joined), [(54, stop), (58, kill), (73, None)]);
        assert_eq!(timeline(Terms::default(), Departure::terminate), [(10, kill), (25, None)]);
        assert_eq!(
            timeline(Terms { time_limit: Some(Duration::MAX), ..Terms::default() }, joined).len(),
            3
        );
    }

    #[test]
    fn an_idle_node_drains_and_one_with_no_manager_gives_up() {
        let idling = Terms { idle_exit: Some(Duration::from_secs(5)), ..Terms::default() };
        assert_eq!(timeline(idling, joined), [(5, None)]);
        assert_eq!(timeline(Terms { is_provided: true, ..idling }, joined), []);
        assert_eq!(timeline(idling, |_, _| ()), [(30, None)]);
        assert_eq!(
            timeline(idling, |departure, now| departure.set_idle(now, false)),
            [(300, None)]
        );
    }
}
