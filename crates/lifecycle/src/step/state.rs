//! One step, from its plan to its outcome.

use std::collections::BTreeMap;

use rota_model::step::{Layout, StepSpec, StepView};
use rota_model::units::Milli;
use rota_model::view::{Reason, State};
use rota_model::{Moment, Name, Timestamp};
use rota_protocol::agent::{Exit, StopCause};
use rota_protocol::step::{RankFailure, RankTag, Share, StepOutcome, StepPlan, StepProgress};
use uuid::Uuid;

use super::world::MpiWorld;
use crate::allocation::{Allocation, Slot};
use crate::job::Effect;
use crate::records::StepRecord;
use crate::reply::Reply;

/// How many of its ranks' failures a step remembers.
const FAILURES_KEPT: usize = 16;

/// A step that holds a part of its allocation.
pub(crate) struct Step {
    pub(crate) key: Uuid,
    /// What is known of it so far.
    pub(crate) view: StepView,
    /// Set until its ranks are started.
    pub(crate) promise: Option<Box<Promise>>,
    /// After a restart, the ranks that have not been found are missing.
    pub(super) ranks: BTreeMap<u32, Rank>,
    pub(crate) world: Option<Box<MpiWorld>>,
    pub(crate) watchers: Vec<Watcher>,
    stops_on_failure: bool,
    /// Its ranks have been told to stop.
    pub(crate) is_stopping: bool,
    ranks_ended: u32,
    has_failed: bool,
    /// Some of its ranks were lost, or never found after a restart.
    is_incomplete: bool,
}

/// The room that a step has been given, and in which its ranks have yet to be started.
pub(crate) struct Promise {
    pub(crate) spec: StepSpec,
    pub(crate) plan: StepPlan,
    /// Its room is given to others after this.
    pub(super) until: Moment,
}

/// Someone who waits for a step to end.
pub(crate) struct Watcher {
    /// The end of one rank is enough.
    pub(crate) until_first_exit: bool,
    pub(crate) reply: Reply<Option<StepProgress>>,
}

/// Where a rank is, and what it keeps from other steps.
#[derive(Clone, Copy)]
pub(super) struct Rank {
    /// The member of the gang whose grant it runs on.
    pub(super) member: u32,
    pub(super) holds: Share,
}

impl Step {
    pub(super) fn new(key: Uuid, view: StepView, stops_on_failure: bool) -> Self {
        Self {
            key,
            view: StepView { state: State::Running, ..view },
            promise: None,
            ranks: BTreeMap::new(),
            world: None,
            watchers: Vec::new(),
            stops_on_failure,
            is_stopping: false,
            ranks_ended: 0,
            has_failed: false,
            is_incomplete: false,
        }
    }

    /// Each rank, with the place of its process.
    pub(crate) fn slots(&self) -> impl Iterator<Item = (u32, Slot)> {
        self.ranks.keys().map(|&rank| (rank, self.slot(rank)))
    }

    fn slot(&self, rank: u32) -> Slot {
        Slot { step: self.view.first_log + rank, rank: self.ranks[&rank].member }
    }

    /// The rank whose process this is.
    pub(super) fn rank_in(&self, slot: Slot) -> Option<u32> {
        let rank = slot.step.checked_sub(self.view.first_log)?;
        let is_its_own = self.promise.is_none() && self.ranks.get(&rank)?.member == slot.rank;
        is_its_own.then_some(rank)
    }

    pub(crate) fn tag(&self, rank: u32) -> RankTag {
        RankTag {
            step: self.view.number,
            key: self.key,
            name: self.view.name.as_str().into(),
            size: self.view.ranks,
            rank,
            cpus: (self.view.cpus.0 / 1000) as u32,
            holds: self.ranks[&rank].holds,
            stops_on_failure: self.stops_on_failure,
        }
    }

    /// The inverse of [`Self::tag`], for the first rank that is found.
    pub(super) fn from_tag(tag: &RankTag, view: StepView) -> Self {
        let view = StepView {
            number: tag.step,
            name: tag.name.to_string(),
            ranks: tag.size,
            cpus: Milli(u64::from(tag.cpus) * 1000),
            ..view
        };
        Self::new(tag.key, view, tag.stops_on_failure)
    }

    pub(crate) fn layout(&self, allocation: &Allocation) -> Layout {
        let node_of = |rank: &Rank| -> &Name {
            &allocation.grant(rank.member).expect("a rank runs on a grant").node
        };
        Layout::of(self.ranks.values().map(node_of))
    }

    pub(crate) fn note_exit(&mut self, rank: u32, exit: &Exit) {
        self.ranks_ended += 1;
        self.is_incomplete |= exit.lost;
        if let Some(world) = self.world.as_mut().filter(|_| !self.is_stopping) {
            world.note_end(rank);
        }
        self.has_failed |= !exit.succeeded();
    }

    /// Once every node has reported, a rank that is missing was never started.
    pub(crate) fn note_missing_ranks(&mut self) {
        self.is_incomplete |= self.ranks.len() < self.view.ranks as usize;
    }

    /// Whether the ranks that still run have nothing left to wait for.
    pub(crate) fn is_doomed(&self) -> bool {
        let has_aborted = self.world.as_ref().is_some_and(|world| world.abort().is_some());
        self.is_incomplete || has_aborted || (self.stops_on_failure && self.has_failed)
    }

    /// Answers the watchers for whom one exit is enough, if there has been one.
    pub(crate) fn tell_of_first_exit(&mut self, effects: &mut Vec<Effect>) {
        let is_due = |watcher: &mut Watcher| watcher.until_first_exit && self.ranks_ended > 0;
        for watcher in self.watchers.extract_if(.., is_due) {
            effects.push(Effect::Answer(watcher.reply.with(Some(StepProgress::PartlyEnded))));
        }
    }

    pub(crate) fn is_over(&self) -> bool {
        let is_whole = self.is_incomplete || self.ranks.len() == self.view.ranks as usize;
        is_whole && self.ranks_ended as usize == self.ranks.len()
    }

    /// What to store while it runs.
    pub(crate) fn record(&self) -> StepRecord {
        let outcome = StepOutcome { view: self.view.clone(), ..StepOutcome::default() };
        StepRecord::new(self.key, outcome)
    }

    /// What its ranks' exits add up to.
    pub(crate) fn outcome(&self, allocation: &Allocation, now: Timestamp) -> StepOutcome {
        let nodes = self.layout(allocation).nodes;
        let view = StepView { nodes, finished_at: Some(now), ..self.view.clone() };
        let mut outcome = StepOutcome { view, failures: Vec::new(), is_silent: true };
        let abort = self.world.as_ref().and_then(|world| world.abort());
        let mut decisive = None;
        for (rank, slot) in self.slots() {
            let Some(mut exit) = allocation.exit(slot).cloned() else { continue };
            let own_abort = abort.filter(|abort| abort.rank == rank);
            if let Some(abort) = own_abort {
                abort.blame(&mut exit);
            }
            add_rank(&mut outcome, rank, &exit);
            let weight = (gravity(&exit), own_abort.is_some(), exit.code);
            if decisive.as_ref().is_none_or(|(earlier, _)| weight > *earlier) {
                decisive = Some((weight, exit));
            }
        }

        let mut exit = decisive.map(|(_, exit)| exit).unwrap_or_default();
        if self.ranks.len() < self.view.ranks as usize {
            let message = "some of its ranks were lost, or not started when the manager restarted";
            exit = Exit { lost: true, message: Some(message.to_owned()), ..Exit::default() };
        }
        let view = &mut outcome.view;
        view.reason = exit.reason();
        view.state = match view.reason {
            _ if exit.succeeded() => State::Succeeded,
            None | Some(Reason::Preempted) => State::Cancelled,
            Some(_) => State::Failed,
        };
        view.exit_code = exit.code;
        view.signalled = exit.signalled;
        view.message = exit.message;
        outcome
    }
}

fn add_rank(outcome: &mut StepOutcome, rank: u32, exit: &Exit) {
    if let Some(cpu_s) = exit.cpu_s {
        *outcome.view.cpu_s.get_or_insert(0.0) += cpu_s;
    }
    outcome.view.max_rss_mib = outcome.view.max_rss_mib.max(exit.max_rss_mib);
    outcome.is_silent &= exit.stdout_bytes + exit.stderr_bytes == 0;
    let is_worth_telling = exit.reason().is_some() || exit.message.is_some();
    if is_worth_telling && outcome.failures.len() < FAILURES_KEPT {
        let Exit { code, signalled, .. } = *exit;
        outcome.failures.push(RankFailure { rank, code, signalled, message: exit.message.clone() });
    }
}

/// The gravest exit speaks for the step: a limit before a failure, and that before a rank which was
/// only stopped.
fn gravity(exit: &Exit) -> u8 {
    match exit.stopped {
        _ if exit.succeeded() => 0,
        Some(StopCause::Gang) => 1,
        Some(StopCause::Cancelled | StopCause::Preempted) => 2,
        None if !exit.lost => 3,
        _ => 4,
    }
}
