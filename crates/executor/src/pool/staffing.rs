//! Taking workers as calls queue up, and giving them back.

use std::time::Instant;

use rota_model::Name;

use super::input::Effect;
use super::state::Pool;
use super::worker::{Phase, Worker};
use crate::messages::{Parcel, ToWorker, WorkerId};

impl Pool {
    /// How many asks there should be: one for each waiting call that no starting worker will take.
    fn wanted_asks(&self) -> usize {
        let room = self.limits.max_workers - self.workers.len();
        if room == 0 || self.queue.is_empty() {
            return 0;
        }
        let starting = self.workers.values().filter(|worker| worker.phase == Phase::Starting);
        self.queue.len().saturating_sub(starting.count()).min(room)
    }

    pub(super) fn has_room_for_asks(&self) -> bool {
        self.asks.len() + self.workers.len() < self.limits.max_workers
    }

    pub(super) fn ask_for_more(&mut self, effects: &mut Vec<Effect>) {
        if self.are_asks_deferred
            || !self.has_room_for_asks()
            || self.asks.len() >= self.queue.len()
        {
            return;
        }
        let missing = self.wanted_asks().saturating_sub(self.asks.len());
        if missing > 0 {
            let ids = self.next_ask..self.next_ask + missing as u64;
            self.next_ask = ids.end;
            self.asks.extend(ids.clone());
            effects.push(Effect::Ask(ids));
        }
    }

    pub(super) fn granted(&mut self, id: WorkerId, node: Name, effects: &mut Vec<Effect>) {
        // An ask that has been withdrawn has been released, and its grant with it.
        if !self.asks.remove(&id) {
            return;
        }
        if self.wanted_asks() == 0 {
            return effects.push(Effect::Release(id));
        }
        self.workers.insert(id, Worker::new(node));
        effects.push(Effect::Launch(id));
    }

    /// Gives back what has not been needed. It runs only at a tick, since the queue of a quick
    /// executor empties many times a second.
    pub(super) fn give_back_surplus(&mut self, now: Instant, effects: &mut Vec<Effect>) {
        self.withdraw_asks(self.wanted_asks(), effects);
        while self.queue.is_empty()
            && let Some(&(id, since)) = self.idle.front()
            && now - since >= self.limits.idle_timeout
        {
            self.stop(now, id, effects);
        }
    }

    /// Gives back everything, once a closed pool has no call left.
    pub(super) fn wind_up(&mut self, now: Instant, effects: &mut Vec<Effect>) {
        if !self.queue.is_empty() || self.workers.values().any(|worker| !worker.calls.is_empty()) {
            return;
        }
        self.withdraw_asks(0, effects);
        while let Some(&(id, _)) = self.idle.front() {
            self.stop(now, id, effects);
        }
        for id in self.workers_where(|phase| phase == Phase::Starting) {
            self.remove(id, effects);
        }
    }

    pub(super) fn workers_where(&self, matches: impl Fn(Phase) -> bool) -> Vec<WorkerId> {
        let matching = self.workers.iter().filter(|(_, worker)| matches(worker.phase));
        matching.map(|(&id, _)| id).collect()
    }

    /// Lets a worker end by itself, so that it closes its files.
    fn stop(&mut self, now: Instant, id: WorkerId, effects: &mut Vec<Effect>) {
        effects.push(Effect::Send(id, Parcel::empty(ToWorker::Stop)));
        self.await_exit(now, id);
    }
}
