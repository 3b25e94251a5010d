//! What follows when a worker ends: its calls run again, unless one of them, or its node, is at fault.

use rota_model::Name;
use rota_model::view::Reason;

use super::input::{Effect, Ending};
use super::queue::Call;
use super::state::Pool;
use super::worker::{Phase, Worker};
use crate::call::Event;
use crate::messages::WorkerId;

/// A node is unfit once this many workers in a row have failed to start on it.
const MOST_FAILED_STARTS: u32 = 3;
/// The same if the last was killed by a signal, which may well have come from outside.
const MOST_KILLED_STARTS: u32 = 20;
/// A call fails once this many workers have gone silent while they ran it. That is seldom its doing.
const MOST_SILENCES: u32 = 10;

impl Pool {
    pub(super) fn revoked(&mut self, id: WorkerId, effects: &mut Vec<Effect>) {
        let Some(worker) = self.remove(id, effects) else { return };
        for call in worker.calls {
            self.requeue(call, effects);
        }
    }

    pub(super) fn exited(&mut self, id: WorkerId, ending: Ending, effects: &mut Vec<Effect>) {
        let Some(worker) = self.workers.get(&id) else { return };
        let is_blameless = match ending.reason {
            Some(Reason::Preempted | Reason::NodeLost) => true,
            // Earlier calls have used up some of its time.
            Some(Reason::TimeLimit) => worker.has_finished_a_call,
            _ => false,
        };
        if is_blameless {
            return self.revoked(id, effects);
        }
        let mut worker = self.remove(id, effects).expect("it was just found");
        if worker.phase == Phase::Starting {
            return self.failed_to_start(worker.node, &ending, effects);
        }
        let Some(mut call) = self.take_sole_call(&mut worker, effects) else { return };

        call.crashes += 1;
        let Worker { node, has_finished_a_call, .. } = worker;
        let passed_a_limit = matches!(ending.reason, Some(Reason::OutOfMemory | Reason::TimeLimit));
        // A call that passes a limit on a new worker would do so on any other.
        let is_hopeless = passed_a_limit && !has_finished_a_call;
        if !is_hopeless && call.crashes < self.limits.max_crashes {
            return self.requeue(call, effects);
        }
        let subject = match call.crashes {
            1 => format!("the call's worker on {node}"),
            count => format!("the call has ended {count} workers; the last, on {node},"),
        };
        let message = format!("{subject} {}", ending.description);
        effects.push(Effect::Report(Event::Failed { call: call.id, message }));
    }

    /// Gives up a worker that has left, and whose node has not said how.
    pub(super) fn vanished(&mut self, id: WorkerId, effects: &mut Vec<Effect>) {
        let Some(mut worker) = self.remove(id, effects) else { return };
        let Some(mut call) = self.take_sole_call(&mut worker, effects) else { return };
        call.silences += 1;
        if call.silences < MOST_SILENCES {
            return self.requeue(call, effects);
        }
        let message = format!(
            "{MOST_SILENCES} workers lost their connections while they ran the call, the last on {}",
            worker.node
        );
        effects.push(Effect::Report(Event::Failed { call: call.id, message }));
    }

    /// The call to blame for a worker's death, if it held only one. If it held several, nobody knows
    /// which was running, so each is queued to run alone.
    fn take_sole_call(&mut self, worker: &mut Worker, effects: &mut Vec<Effect>) -> Option<Call> {
        for call in &mut worker.calls {
            call.is_suspect = true;
        }
        if worker.calls.len() == 1 {
            return worker.calls.pop_front();
        }
        for call in worker.calls.drain(..) {
            self.requeue(call, effects);
        }
        None
    }

    fn failed_to_start(&mut self, node: Name, ending: &Ending, effects: &mut Vec<Effect>) {
        let failures = self.failed_starts.entry(node.clone()).or_default();
        *failures += 1;
        let was_killed = ending.reason == Some(Reason::Signal);
        let most = if was_killed { MOST_KILLED_STARTS } else { MOST_FAILED_STARTS };
        if *failures >= most && self.unfit_nodes.insert(node.clone()) {
            // They are made again, without that node.
            self.withdraw_asks(0, effects);
            let cause = format!("no worker can start on {node}: the last {}", ending.description);
            effects.push(Effect::Unfit { node, cause });
        }
    }
}
