//! What a routed job's owner can do to it.

use rota_lifecycle::Outcome;
use rota_lifecycle::records::Write;
use rota_model::{TaskIndex, Timestamp};
use rota_protocol::calls::{Action, Control};
use rota_protocol::not_running;

use super::messages::Effect;
use super::state::RoutedJob;

impl RoutedJob {
    pub(super) fn control(
        &mut self,
        now: Timestamp,
        task: Option<TaskIndex>,
        action: Action,
        reply: Outcome<()>,
        effects: &mut Vec<Effect>,
    ) {
        let position = match self.job.position_for(task, action) {
            Ok(position) => position,
            Err(refusal) => return effects.push(Effect::Answer(reply.with(Err(refusal)))),
        };
        let one_of_many = position.filter(|_| !self.job.record.is_one_unit());
        match (action, one_of_many) {
            (Action::Cancel, None) => self.job.progress.cancelling = true,
            (Action::Cancel, Some(position)) => self.cancel_task(position),
            (Action::Hold, _) => {
                self.job.set_held(true, now);
                // At a member, what is held would count against the router's limits.
                for tracker in self.trackers.values_mut() {
                    tracker.ask_back(u64::MAX, None);
                }
            }
            (Action::Release, _) => self.job.set_held(false, now),
            _ => return self.pass_on(task, position, action, reply, effects),
        }
        for tracker in self.trackers.values_mut() {
            tracker.is_stale = true;
        }
        self.unsaved.answers.push(reply.with(Ok(())));
    }

    /// Cancels one task. If it is in a part, the router stores the request and each sync repeats it,
    /// so that it still holds if the task moves to another part.
    fn cancel_task(&mut self, position: u32) {
        if !self.trackers.values().any(|tracker| tracker.open.contains(&position)) {
            return self.cancel_unassigned(position);
        }
        let record = self.open.get_mut(&position).expect("a task in a part is open");
        record.status.index = self.job.index_at(position);
        record.cancelling = true;
        let write = Write::Task(self.job.id, record.clone());
        self.write(write);
    }

    /// Has the members do an action: the one with the task at `position`, or all that run something.
    fn pass_on(
        &self,
        task: Option<TaskIndex>,
        position: Option<u32>,
        action: Action,
        reply: Outcome<()>,
        effects: &mut Vec<Effect>,
    ) {
        let mut calls = Vec::new();
        for (key, part) in &self.spread.parts {
            let open = &self.trackers[key].open;
            let is_meant = match position {
                Some(position) => open.contains(&position),
                None => !open.is_disjoint(&self.running),
            };
            if let Some(job) = part.job.filter(|_| is_meant) {
                calls.push((part.member.clone(), Control { job, task, action }));
            }
        }
        if calls.is_empty() {
            return effects.push(Effect::Answer(reply.with(Err(not_running(self.job.id, task)))));
        }
        effects.push(Effect::PassOn(calls, reply));
    }
}
