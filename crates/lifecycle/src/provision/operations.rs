//! One provider's requests to its outer system, and what their answers mean.

use std::time::Duration;

use rota_model::provider::{OuterJob, OuterState};
use rota_model::{Moment, Name};
use rota_protocol::agent::Runs;

use super::messages::{Effect, Operation, Order};
use super::record::StartRecord;
use super::state::{Activity, FIRST_LIST_PAUSE, Phase, Provider, Start};
use crate::machine::World;

/// While nothing changes, the pause between listings doubles up to this. Slurm's admins ask that
/// `squeue` be run seldom.
const LONGEST_LIST_PAUSE: Duration = Duration::from_secs(30);
/// An agent that has left gets this long to exit by itself, so that its outer job ends as a success.
pub(super) const EXIT_TIME: Duration = Duration::from_secs(1);
/// A stop that fails is tried this many times. After that, only a listing can bring it up again.
const STOP_TRIES: u32 = 3;
const STOP_PAUSE: Duration = Duration::from_secs(5);

impl Provider {
    /// Stops come first, since they free places. Then comes a listing, since it may show that
    /// starts fail.
    pub(super) fn begin_next_activity(
        &mut self,
        world: &World,
        starts_made: &mut u64,
        effects: &mut Vec<Effect>,
    ) {
        if self.activity != Activity::Idle {
            return;
        }
        let is_due = |start: &&Start| start.stop_at().is_some_and(|moment| moment <= world.now);
        if let Some(start) = self.starts.values().find(is_due) {
            let StartRecord { node, outer_id, .. } = start.record.clone();
            self.activity = Activity::Stopping(node.clone());
            self.order(Operation::Stop { node, outer_id }, effects);
        } else if self.list_at().is_some_and(|moment| moment <= world.now) {
            let submitted = self.starts.values().filter(|start| start.record.is_submitted);
            let submitted = submitted.map(|start| start.record.node.clone()).collect();
            self.activity = Activity::Listing;
            self.order(Operation::List { submitted }, effects);
        } else if self.wanted > 0 {
            self.wanted -= 1;
            *starts_made += 1;
            self.add_start(world, *starts_made, effects);
        }
    }

    pub(super) fn next_deadline(&self) -> Option<Moment> {
        if self.activity != Activity::Idle {
            return None;
        }
        self.starts.values().filter_map(Start::stop_at).chain(self.list_at()).min()
    }

    fn list_at(&self) -> Option<Moment> {
        let is_watched = !self.starts.is_empty() || self.next_list <= self.watched_until;
        is_watched.then_some(self.next_list)
    }

    fn order(&self, operation: Operation, effects: &mut Vec<Effect>) {
        let order = Order { provider: self.name.clone(), config: self.config.clone(), operation };
        effects.push(Effect::Order(Box::new(order)));
    }

    /// The epoch is in the node's name, so that no name is ever used twice.
    fn add_start(&mut self, world: &World, number: u64, effects: &mut Vec<Effect>) {
        let node = Name::from(format!("{}-{}-{number}", self.name, world.epoch));
        let record = StartRecord {
            node: node.clone(),
            provider: self.name.clone(),
            config: self.config.clone(),
            asked_at: world.wall,
            ..StartRecord::default()
        };
        let start = Start { record, phase: Phase::Submitting, reason: None };
        start.store(effects);
        if self.starts.is_empty() {
            self.next_list = world.now + FIRST_LIST_PAUSE;
        }
        self.starts.insert(node.clone(), start);
        self.activity = Activity::Storing(node);
    }

    pub(super) fn stored(&mut self, node: Name, own_runs: Runs, effects: &mut Vec<Effect>) {
        if self.activity == Activity::Storing(node.clone()) {
            self.activity = Activity::Starting(node.clone());
            self.order(Operation::Start { node, runs: self.runs(own_runs) }, effects);
        }
    }

    pub(super) fn started(
        &mut self,
        world: &World,
        outcome: Result<Option<String>, String>,
        effects: &mut Vec<Effect>,
    ) {
        let Activity::Starting(node) = std::mem::replace(&mut self.activity, Activity::Idle) else {
            unreachable!("only a start that was ordered is answered")
        };
        self.list_pause = FIRST_LIST_PAUSE;
        self.next_list = self.next_list.min(world.now + FIRST_LIST_PAUSE);
        let start =
            self.starts.get_mut(&node).expect("a start stays while its provider works on it");
        match outcome {
            Ok(outer_id) => {
                start.record.is_submitted = true;
                start.record.outer_id = outer_id;
                start.store(effects);
                // Its node may have been quicker than this answer.
                if start.phase == Phase::Submitting {
                    start.phase = Phase::Queued { unneeded_since: None };
                }
                if !self.health.is_probing {
                    self.recover();
                }
            }
            // The outer system may have taken it all the same, as when its answer timed out.
            Err(error) => {
                if start.phase == Phase::Submitting {
                    start.end_at(world.now);
                }
                self.watch(world.now);
                self.fail(world, error, effects);
            }
        }
    }

    pub(super) fn listed(
        &mut self,
        world: &World,
        outcome: Result<Vec<OuterJob>, String>,
        effects: &mut Vec<Effect>,
    ) {
        self.activity = Activity::Idle;
        self.next_list = world.now + self.list_pause;
        self.list_pause = (2 * self.list_pause).min(LONGEST_LIST_PAUSE);
        let jobs = match outcome {
            Ok(jobs) => jobs,
            Err(error) => return self.note_other_error(world, error, effects),
        };
        for job in jobs {
            self.take_news(world, job, effects);
        }
        for start in self.starts.values_mut() {
            match start.phase {
                Phase::InDoubt { until } if until <= world.now => start.end_at(world.now),
                Phase::InDoubt { until } => self.next_list = self.next_list.min(until),
                _ => {}
            }
        }
    }

    fn take_news(&mut self, world: &World, job: OuterJob, effects: &mut Vec<Effect>) {
        let OuterJob { node, id, state } = job;
        let Some(start) = self.starts.get_mut(&node) else {
            return self.end_stray(world, node, id);
        };
        if matches!(start.phase, Phase::Ending { .. } | Phase::Stopped) {
            return;
        }
        let has_new_id = id.is_some() && id != start.record.outer_id;
        if has_new_id || !start.record.is_submitted {
            start.record.is_submitted = true;
            start.record.outer_id = id;
            start.store(effects);
        }
        match state {
            OuterState::Alive { reason } if start.is_queued() => {
                start.reason = reason;
                if let Phase::InDoubt { .. } = start.phase {
                    start.phase = Phase::Queued { unneeded_since: None };
                }
            }
            OuterState::Alive { .. } => {}
            OuterState::Ended { cause } => {
                start.end_at(world.now);
                if !start.record.has_joined {
                    self.health.is_probing = true;
                    self.fail(world, format!("node {node} did not join: {cause}"), effects);
                }
            }
        }
    }

    /// Ends an outer job of this cluster that has no start. Its ticket is void already.
    fn end_stray(&mut self, world: &World, node: Name, outer_id: Option<String>) {
        let record = StartRecord { node, outer_id, asked_at: world.wall, ..StartRecord::default() };
        let phase = Phase::Ending { stop_at: world.now, tries: 0 };
        self.starts.insert(record.node.clone(), Start { record, phase, reason: None });
    }

    pub(super) fn stopped(
        &mut self,
        world: &World,
        outcome: Result<(), String>,
        effects: &mut Vec<Effect>,
    ) {
        let Activity::Stopping(node) = std::mem::replace(&mut self.activity, Activity::Idle) else {
            unreachable!("only a stop that was ordered is answered")
        };
        let start =
            self.starts.get_mut(&node).expect("a start stays while its provider works on it");
        let Phase::Ending { tries, .. } = start.phase else { unreachable!("it is ending") };
        let tries = tries + 1;
        // What the outer system never took is not tried again, so that it frees its place.
        let tries_again = outcome.is_err() && tries < STOP_TRIES && start.record.is_submitted;
        start.phase = if tries_again {
            Phase::Ending { stop_at: world.now + STOP_PAUSE, tries }
        } else {
            Phase::Stopped
        };
        if let Err(error) = outcome {
            self.watch(world.now);
            self.note_other_error(world, error, effects);
        }
    }

    pub(super) fn left(&mut self, world: &World, node: &Name) {
        let start = self.starts.get_mut(node).expect("the provider was found by it");
        if !matches!(start.phase, Phase::Ending { .. } | Phase::Stopped) {
            start.end_at(world.now + EXIT_TIME);
        }
    }

    /// Why a start failed matters more than what else fails for the same cause.
    fn note_other_error(&mut self, world: &World, error: String, effects: &mut Vec<Effect>) {
        if self.health.failures_in_a_row == 0 {
            self.note_error(world, error, effects);
        }
    }
}

impl Start {
    fn stop_at(&self) -> Option<Moment> {
        match self.phase {
            Phase::Ending { stop_at, .. } => Some(stop_at),
            _ => None,
        }
    }
}
