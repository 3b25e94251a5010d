//! Which worker gets which call, and taking its answers.

use std::time::Instant;

use super::input::Effect;
use super::queue::Call;
use super::state::Pool;
use super::worker::Phase;
use crate::call::Event;
use crate::messages::{FromWorker, Parcel, ToWorker, WorkerId};

/// A call with more to send than this is not sent ahead, which bounds a worker's memory.
const LARGEST_CALL_AHEAD: usize = 32 << 10;

impl Pool {
    /// Sends waiting calls to idle workers, and then to those that have room.
    pub(super) fn dispatch(&mut self, now: Instant, effects: &mut Vec<Effect>) {
        // The last to become idle goes first, so that those which are not needed time out.
        while !self.queue.is_empty()
            && let Some((id, since)) = self.idle.pop_back()
        {
            if since < now {
                // What comes after a pause may be nothing like what came before it.
                self.workers.get_mut(&id).expect("a listed worker is known").window = 1;
            }
            self.send_first(now, id, effects);
        }
        while let Some(&id) = self.with_room.first()
            && self.queue.first().is_some_and(|call| self.may_send_ahead(call, id))
        {
            self.send_first(now, id, effects);
        }
    }

    fn may_send_ahead(&self, call: &Call, id: WorkerId) -> bool {
        let has_function = self.workers[&id].function == Some(call.function.id);
        let function_bytes = if has_function { 0 } else { call.function.code.len() };
        !call.is_suspect && function_bytes + call.arguments.len() <= LARGEST_CALL_AHEAD
    }

    fn send_first(&mut self, now: Instant, id: WorkerId, effects: &mut Vec<Effect>) {
        let call = self.queue.pop().expect("a call waits");
        let worker = self.workers.get_mut(&id).expect("a listed worker is known");
        if worker.function.replace(call.function.id) != Some(call.function.id) {
            let message = ToWorker::Function { id: call.function.id };
            effects.push(Effect::Send(id, Parcel { message, payload: call.function.code.clone() }));
        }
        let message = ToWorker::Call(call.id);
        effects.push(Effect::Send(id, Parcel { message, payload: call.arguments.clone() }));
        worker.calls.push_back(call);
        self.list(now, id);
    }

    pub(super) fn received(
        &mut self,
        now: Instant,
        id: WorkerId,
        Parcel { message, payload }: Parcel<FromWorker>,
        effects: &mut Vec<Effect>,
    ) {
        // The calls of a worker that has been given up belong to others by now.
        let Some(worker) = self.workers.get_mut(&id) else { return };
        match message {
            FromWorker::Output { is_stderr } => {
                return effects.push(Effect::Report(Event::Output { is_stderr, text: payload }));
            }
            FromWorker::Ready if worker.phase == Phase::Starting => {
                worker.phase = Phase::Ready;
                self.failed_starts.remove(&worker.node);
            }
            FromWorker::Ready => return,
            FromWorker::Finished { call, has_raised, took } => {
                if worker.take_call(call).is_none() {
                    return;
                }
                worker.record_call(took);
                effects.push(Effect::Report(Event::Finished { call, has_raised, value: payload }));
            }
            FromWorker::Returned(call) => {
                let Some(call) = worker.take_call(call) else { return };
                worker.window = 1;
                self.requeue(call, effects);
            }
        }
        if self.workers[&id].phase == Phase::Ready {
            self.list(now, id);
        }
    }
}
