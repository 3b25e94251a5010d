//! The nodes that a job keeps away from, because its own tasks have failed there.
//!
//! This is each job's own affair. Its failures may well be its own fault, so they never count
//! against a node for anyone else.

use std::collections::BTreeMap;
use std::time::Duration;

use rota_model::view::Reason;
use rota_model::{Moment, Name};

use crate::records::TaskStatus;

/// How long a retry waits for room on another node, before it takes the one that it failed on.
const DETOUR_PATIENCE: Duration = Duration::from_secs(30);
/// The fewest failures in a row for which a node is shunned.
const SHORTEST_STREAK: u32 = 3;
/// A streak is put down to the node if the job's failures elsewhere make it less likely than this.
const UNLIKELY: f64 = 0.001;
/// How long a node is shunned at first. Each further time in a row is twice as long.
const FIRST_SHUNNING: Duration = Duration::from_secs(10 * 60);
const MOST_DOUBLINGS: u32 = 7;
/// A job that fails on more nodes than this has a fault of its own.
const MOST_SHUNNED: usize = 1000;

/// What one job has learnt from its failures. It is not stored, and is learnt again after a restart.
#[derive(Default)]
pub(super) struct Avoidance {
    streaks: BTreeMap<Name, Streak>,
    /// The failures that have not been put down to a node.
    own_failures: u64,
    /// The nodes that get no task of the job, each until when.
    shunned: BTreeMap<Name, Moment>,
    detour: Option<Detour>,
}

/// The failures on one node since the job last succeeded there.
#[derive(Default)]
struct Streak {
    failures: u32,
    times_shunned: u32,
}

/// The node that the next task to start has just failed on.
struct Detour {
    node: Name,
    /// Until when the task waits for another. Unset once it has waited in vain.
    until: Option<Moment>,
}

/// The node of a task's last attempt, if that failed in a way that a node can cause.
pub(super) fn node_of_failure(status: &TaskStatus) -> Option<&Name> {
    match status.reason? {
        Reason::ExitCode | Reason::Signal | Reason::LaunchFailed => status.node.as_ref(),
        _ => None,
    }
}

/// The methods that return a `bool` say whether [`Avoidance::nodes`] has changed.
impl Avoidance {
    /// The nodes to keep away from, as long as there are others.
    pub(super) fn nodes(&self) -> Vec<Name> {
        let mut nodes: Vec<Name> = self.shunned.keys().cloned().collect();
        if let Some(Detour { node, until: Some(_) }) = &self.detour {
            nodes.push(node.clone());
        }
        nodes
    }

    pub(super) fn note_success(&mut self, node: &Name) {
        self.streaks.remove(node);
    }

    /// `good_attempts` is how many of the job's attempts have succeeded, or are still running.
    pub(super) fn note_failure(&mut self, now: Moment, node: &Name, good_attempts: u64) -> bool {
        let streak = self.streaks.entry(node.clone()).or_default();
        streak.failures += 1;
        if streak.times_shunned == 0 {
            self.own_failures += 1;
            let failures_elsewhere = self.own_failures - u64::from(streak.failures);
            if !is_the_nodes_fault(streak.failures, failures_elsewhere, good_attempts) {
                return false;
            }
        }
        if self.shunned.contains_key(node) || self.shunned.len() >= MOST_SHUNNED {
            return false;
        }
        if streak.times_shunned == 0 {
            self.own_failures -= u64::from(streak.failures);
        }
        let length = FIRST_SHUNNING * (1 << streak.times_shunned.min(MOST_DOUBLINGS));
        streak.times_shunned += 1;
        self.shunned.insert(node.clone(), now + length);
        true
    }

    /// Takes the node that the next task last failed on, and the node that it has been offered.
    ///
    /// A node that is offered although it was to be avoided is the only one there is.
    pub(super) fn consider(
        &mut self,
        now: Moment,
        failed_on: Option<&Name>,
        offered: Option<&Name>,
    ) -> bool {
        let is_over = |detour: &mut Detour| Some(&detour.node) != failed_on;
        if let Some(ended) = self.detour.take_if(is_over)
            && ended.until.is_some()
        {
            return true;
        }
        match failed_on {
            Some(node) if failed_on == offered && self.detour.is_none() => {
                self.detour =
                    Some(Detour { node: node.clone(), until: Some(now + DETOUR_PATIENCE) });
                true
            }
            _ => false,
        }
    }

    /// A task has started, so the next one's patience begins now.
    pub(super) fn note_start(&mut self, now: Moment) {
        if let Some(Detour { until: Some(until), .. }) = &mut self.detour {
            *until = now + DETOUR_PATIENCE;
        }
    }

    pub(super) fn next_deadline(&self) -> Option<Moment> {
        let detour_end = self.detour.as_ref().and_then(|detour| detour.until);
        self.shunned.values().copied().chain(detour_end).min()
    }

    /// Lets go of the nodes whose time is up.
    pub(super) fn lapse(&mut self, now: Moment) -> bool {
        if self.next_deadline().is_none_or(|deadline| now < deadline) {
            return false;
        }
        self.shunned.retain(|_, until| now < *until);
        if let Some(detour) = &mut self.detour {
            detour.until = detour.until.filter(|&until| now < until);
        }
        true
    }
}

fn is_the_nodes_fault(streak: u32, failures_elsewhere: u64, good_attempts: u64) -> bool {
    // Laplace's rule of succession, which gives a half when nothing is known.
    let attempts = failures_elsewhere + good_attempts;
    let failure_rate = (failures_elsewhere + 1) as f64 / (attempts + 2) as f64;
    good_attempts > 0 && streak >= SHORTEST_STREAK && failure_rate.powf(streak.into()) < UNLIKELY
}
