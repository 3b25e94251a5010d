//! What a pool's owner and its driver call.

use std::time::Instant;

use bytes::Bytes;

use super::input::{Effect, Input};
use super::queue::Call;
use super::state::Pool;
use super::worker::Phase;
use crate::call::{CallId, Event, Function};
use crate::messages::WorkerId;

impl Pool {
    /// Queues a call. Says whether `advance` may now have something to do.
    pub(crate) fn submit(&mut self, id: CallId, function: Function, arguments: Bytes) -> bool {
        assert!(!self.is_closed, "a closed pool takes no call");
        self.queue.push(Call {
            id,
            function,
            arguments,
            is_suspect: false,
            crashes: 0,
            silences: 0,
        });
        let needs_ask = self.has_room_for_asks() && self.asks.len() < self.queue.len();
        needs_ask || !self.idle.is_empty() || !self.with_room.is_empty()
    }

    /// Drops a call if no worker has it, and says whether it did. Such a call has no event.
    pub(crate) fn cancel(&mut self, id: CallId) -> bool {
        self.queue.remove(id).is_some()
    }

    /// Takes no more calls. With `cancels_waiting`, starts no more either.
    pub(crate) fn close(&mut self, cancels_waiting: bool) {
        self.is_closed = true;
        self.cancels_waiting |= cancels_waiting;
    }

    pub(crate) fn handle(&mut self, now: Instant, input: Input, effects: &mut Vec<Effect>) {
        match input {
            Input::Granted(id, node) => self.granted(id, node, effects),
            Input::Deferred(ids) => {
                self.are_asks_deferred = true;
                for id in ids {
                    self.asks.remove(&id);
                }
            }
            Input::Revoked(id) => self.revoked(id, effects),
            Input::Exited(id, ending) => self.exited(id, ending, effects),
            Input::Received(id, parcel) => self.received(now, id, parcel, effects),
            Input::Disconnected(id) => {
                // Its calls stay with it until its exit says whether they are to blame.
                if self.phase_of(id) == Some(Phase::Ready) {
                    self.await_exit(now, id);
                }
            }
            Input::Tick => {
                self.are_asks_deferred = false;
                self.give_back_surplus(now, effects);
                let is_overdue = |phase| matches!(phase, Phase::Leaving { until } if until <= now);
                for id in self.workers_where(is_overdue) {
                    self.vanished(id, effects);
                }
            }
        }
    }

    /// Acts on all that has changed since the last time.
    pub(crate) fn advance(&mut self, now: Instant, effects: &mut Vec<Effect>) {
        while self.cancels_waiting
            && let Some(call) = self.queue.pop()
        {
            effects.push(Effect::Report(Event::Cancelled { call: call.id }));
        }
        self.dispatch(now, effects);
        self.ask_for_more(effects);
        if self.is_closed {
            self.wind_up(now, effects);
        }
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.is_closed
    }

    /// Whether it is closed, and every call and worker has ended.
    pub(crate) fn has_ended(&self) -> bool {
        self.is_closed && self.queue.is_empty() && self.workers.is_empty()
    }

    /// Whether the call waits for a worker.
    pub(crate) fn is_waiting(&self, id: CallId) -> bool {
        self.queue.contains(id)
    }

    /// About how much the calls that wait take up.
    pub(crate) fn waiting_bytes(&self) -> usize {
        self.queue.bytes()
    }

    /// Whether calls wait, and the session holds no grant.
    pub(crate) fn is_starved(&self) -> bool {
        !self.queue.is_empty() && self.workers.is_empty()
    }

    pub(crate) fn ready_workers(&self) -> usize {
        self.workers.values().filter(|worker| worker.phase == Phase::Ready).count()
    }

    /// Whether this worker has been launched, and has not said that it is ready.
    pub(crate) fn is_starting(&self, id: WorkerId) -> bool {
        self.phase_of(id) == Some(Phase::Starting)
    }

    fn phase_of(&self, id: WorkerId) -> Option<Phase> {
        self.workers.get(&id).map(|worker| worker.phase)
    }
}
