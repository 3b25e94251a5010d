//! How long a user's tasks really run, judged by how long their last ones did.
//!
//! A prediction is never a promise. Holds with a known start, backfill and start estimates rest on
//! time limits alone.

use std::time::Duration;

use rota_model::Amount;
use serde::{Deserialize, Serialize};

/// How many runs are remembered of each kind of task.
const RUNS: usize = 3;
/// How many kinds are remembered for each account.
const KINDS: usize = 32;
/// A shorter run counts as this long, so that one instant failure does not outweigh all others.
const SHORTEST_RUN_MS: u64 = 100;

/// What tells one of a user's kinds of task from another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct TaskKind {
    /// What one task needs, or one whole gang.
    pub(crate) size: Amount,
    pub(crate) time_limit_ms: Option<u64>,
}

/// The last runs of one account's tasks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct RunHistory {
    /// The kind that ended last comes first.
    kinds: Vec<RecentRuns>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct RecentRuns {
    kind: TaskKind,
    /// The latest comes first, and 0 stands for no run.
    runs_ms: [u64; RUNS],
}

impl RunHistory {
    /// Remembers a run. A new kind takes the place of the one that has gone unseen for longest.
    ///
    /// Returns false if that changes nothing, as with a stream of very short tasks.
    #[inline]
    pub(crate) fn record(&mut self, kind: TaskKind, run_ms: u64) -> bool {
        let run_ms = run_ms.max(SHORTEST_RUN_MS);
        match self.kinds.iter().position(|recent| recent.kind == kind) {
            Some(0) if self.kinds[0].runs_ms == [run_ms; RUNS] => return false,
            Some(position) => self.kinds[..=position].rotate_right(1),
            None => {
                self.kinds.truncate(KINDS - 1);
                self.kinds.insert(0, RecentRuns { kind, runs_ms: [0; RUNS] });
            }
        }
        let runs = &mut self.kinds[0].runs_ms;
        runs.copy_within(..RUNS - 1, 1);
        runs[0] = run_ms;
        true
    }

    /// How long the next task of this kind will run, if there is anything to go by.
    ///
    /// A new kind is judged by the last kind with the same limit, or else by the last of all. That
    /// is not done without a limit, since such tasks have nothing in common but their user.
    pub(crate) fn predict(&self, kind: TaskKind) -> Option<Duration> {
        let same = self.kinds.iter().find(|recent| recent.kind == kind);
        let Some(limit_ms) = kind.time_limit_ms else { return same?.mean(u64::MAX) };
        let same_limit =
            || self.kinds.iter().find(|recent| recent.kind.time_limit_ms == Some(limit_ms));
        same.or_else(same_limit).or(self.kinds.first())?.mean(limit_ms)
    }
}

impl RecentRuns {
    /// The geometric mean of the runs, each cut to `limit_ms`. One run that is far from the others
    /// moves it less than it would the plain mean.
    fn mean(&self, limit_ms: u64) -> Option<Duration> {
        let mut count = 0;
        let mut product = 1.0;
        for &run_ms in self.runs_ms.iter().filter(|&&run_ms| run_ms > 0) {
            count += 1;
            product *= run_ms.min(limit_ms) as f64;
        }
        (count > 0)
            .then(|| Duration::from_millis(product.powf(1.0 / f64::from(count)).round() as u64))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kind(cpus: u64, limit_s: Option<u64>) -> TaskKind {
        TaskKind { size: Amount::cpus(cpus), time_limit_ms: limit_s.map(|seconds| seconds * 1000) }
    }

    #[test]
    fn the_nearest_kind_gives_the_mean_of_its_last_three_runs() {
        let mut history = RunHistory::default();
        assert_eq!(history.predict(kind(1, Some(100))), None);
        for seconds in [99, 1, 3, 9] {
            history.record(kind(1, Some(100)), seconds * 1000);
        }
        history.record(kind(1, Some(900)), 500_000);
        let predicted = |cpus, limit| Some(history.predict(kind(cpus, limit))?.as_secs());
        assert_eq!(predicted(1, Some(100)), Some(3));
        assert_eq!(predicted(8, Some(100)), Some(3));
        assert_eq!(predicted(8, Some(700)), Some(500));
        assert_eq!(predicted(8, Some(60)), Some(60));
        assert_eq!(predicted(1, None), None);
    }

    #[test]
    fn only_so_many_kinds_are_remembered() {
        let mut history = RunHistory::default();
        for cpus in 0..1000 {
            history.record(kind(cpus, None), 1000);
            history.record(kind(0, None), 7000);
        }
        assert_eq!(history.kinds.len(), KINDS);
        assert_eq!(history.predict(kind(0, None)), Some(Duration::from_secs(7)));
    }
}
