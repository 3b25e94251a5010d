//! What a pool holds, and the steps that its parts share.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use rota_model::Name;

use super::input::Effect;
use super::queue::{Call, Queue};
use super::worker::{Phase, Worker};
use crate::call::Event;
use crate::messages::WorkerId;

/// How long a worker that is leaving has to exit, and its node to say how.
const EXIT_TIME: Duration = Duration::from_secs(10);

/// The bounds that an executor's owner sets.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub max_workers: usize,
    /// A worker that has had no call for this long is given back.
    pub idle_timeout: Duration,
    /// A call fails once this many workers have died while they ran it.
    pub max_crashes: u32,
}

/// The calls and the workers of one executor.
///
/// Its owner submits and cancels calls. Its driver passes each `Input` to `handle`, then calls
/// `advance` once for all of them, and carries out the effects. Each call is in the queue or with one
/// worker until it ends, which it does once.
pub(crate) struct Pool {
    pub(super) limits: Limits,
    pub(super) queue: Queue,
    /// The asks that have not been answered.
    pub(super) asks: BTreeSet<WorkerId>,
    pub(super) next_ask: WorkerId,
    /// The manager has turned asks away, so none is made before the next tick.
    pub(super) are_asks_deferred: bool,
    pub(super) workers: BTreeMap<WorkerId, Worker>,
    /// The ready workers that hold no call, each with the time since when, longest idle first.
    pub(super) idle: VecDeque<(WorkerId, Instant)>,
    /// The ready workers that hold calls, and have room for more.
    pub(super) with_room: BTreeSet<WorkerId>,
    /// For each node, how many workers in a row have ended before they were ready.
    pub(super) failed_starts: BTreeMap<Name, u32>,
    pub(super) unfit_nodes: BTreeSet<Name>,
    /// No more calls will be submitted.
    pub(super) is_closed: bool,
    /// No more calls may start, so one that comes back from a worker is cancelled.
    pub(super) cancels_waiting: bool,
}

impl Pool {
    pub(crate) fn new(limits: Limits) -> Self {
        Self {
            limits,
            queue: Queue::default(),
            asks: BTreeSet::new(),
            next_ask: 0,
            are_asks_deferred: false,
            workers: BTreeMap::new(),
            idle: VecDeque::new(),
            with_room: BTreeSet::new(),
            failed_starts: BTreeMap::new(),
            unfit_nodes: BTreeSet::new(),
            is_closed: false,
            cancels_waiting: false,
        }
    }

    /// Puts a ready worker in `idle`, in `with_room` or in neither, by the calls that it now holds.
    /// It must not be in `idle` already.
    pub(super) fn list(&mut self, now: Instant, id: WorkerId) {
        let worker = &self.workers[&id];
        if worker.calls.is_empty() {
            self.with_room.remove(&id);
            self.idle.push_back((id, now));
        } else if worker.has_room() {
            self.with_room.insert(id);
        } else {
            self.with_room.remove(&id);
        }
    }

    /// Gives a worker no more calls, and awaits its exit.
    pub(super) fn await_exit(&mut self, now: Instant, id: WorkerId) {
        self.unlist(id);
        let worker = self.workers.get_mut(&id).expect("only a known worker leaves");
        worker.phase = Phase::Leaving { until: now + EXIT_TIME };
    }

    /// Forgets a worker, and frees its grant. The caller sees to its calls.
    pub(super) fn remove(&mut self, id: WorkerId, effects: &mut Vec<Effect>) -> Option<Worker> {
        let worker = self.workers.remove(&id)?;
        self.unlist(id);
        effects.push(Effect::Release(id));
        Some(worker)
    }

    fn unlist(&mut self, id: WorkerId) {
        self.with_room.remove(&id);
        self.idle.retain(|&(other, _)| other != id);
    }

    /// Puts a call that a worker held back in the queue, or cancels it if no more may start.
    pub(super) fn requeue(&mut self, call: Call, effects: &mut Vec<Effect>) {
        if self.cancels_waiting {
            effects.push(Effect::Report(Event::Cancelled { call: call.id }));
        } else {
            self.queue.push(call);
        }
    }

    /// Withdraws the newest asks, until only so many are left.
    pub(super) fn withdraw_asks(&mut self, kept: usize, effects: &mut Vec<Effect>) {
        while self.asks.len() > kept {
            effects.extend(self.asks.pop_last().map(Effect::Release));
        }
    }
}
