//! Where each of a batch job's inputs goes, and what follows every one of them.

use std::time::Duration;

use rota_model::Moment;

use super::state::{BatchJob, PayloadState};
use crate::broker::Notice;
use crate::job::{Effect, Input, Job, JobMachine, Message, Request};
use crate::machine::{Machine, World};

/// A task that starts within this of its last chance is on time.
const LAUNCH_TIME: Duration = Duration::from_secs(1);

impl Machine for BatchJob {
    type Input = Input;
    type Effect = Effect;

    fn start(&mut self, world: &World, effects: &mut Vec<Effect>) {
        let spec = &self.job.record.spec;
        if let Some(deadline) = spec.deadline {
            let last_start = deadline.before(spec.shape.time_limit.unwrap_or_default());
            self.deadline_check = Some(world.now + last_start.since(world.wall) + LAUNCH_TIME);
        }
        self.pass_time(world);
        effects.push(Effect::Scheduler(self.job.opening(world)));
        effects.push(Effect::Publish(Box::new(self.view()), Vec::new()));
        self.advance(world, effects);
    }

    fn handle(&mut self, world: &World, input: Input, effects: &mut Vec<Effect>) {
        match input {
            Input::Committed => self.committed(effects),
            Input::Message(Message::Request(request)) if self.job.has_ended() => {
                // The end may not be stored yet, and the answer must not come before it.
                let due_now = self.journal.answer_after_the_last(request.answer_ended(self.job.id));
                effects.extend(due_now.map(Effect::Answer));
            }
            Input::Attach { .. } | Input::Client(..) => unreachable!("a batch job has no client"),
            // Whatever else was on its way when the job ended no longer matters.
            _ if self.job.has_ended() => {}
            Input::Message(message) => self.receive(world, message, effects),
            Input::Scheduler(notice) => self.hear_scheduler(world, notice, effects),
            Input::PayloadRead(read) => self.payload_read(world, read, effects),
            Input::PortFound(grant, rendezvous) => {
                self.port_found(world, grant, rendezvous, effects);
            }
        }
        self.advance(world, effects);
    }

    fn handle_deadline(&mut self, world: &World, effects: &mut Vec<Effect>) {
        if matches!(self.payload, PayloadState::Postponed(until) if until <= world.now) {
            self.payload = PayloadState::Unread;
        }
        let avoids_fewer =
            self.avoidance.as_mut().is_some_and(|avoidance| avoidance.lapse(world.now));
        if avoids_fewer {
            self.ask_afresh(effects);
        }
        if self.time_check.is_some_and(|moment| moment <= world.now) {
            self.change_parents(world, effects, |_, _| {});
        }
        if self.deadline_check.is_some_and(|moment| moment <= world.now) {
            self.deadline_check = None;
            if self.units.startable() > 0 && !self.job.progress.cancelling {
                self.put_at_risk(
                    "a task has not started, and its time limit now runs past the deadline",
                );
            }
        }
        self.advance(world, effects);
    }

    fn next_deadline(&self) -> Option<Moment> {
        let next_read = match self.payload {
            PayloadState::Postponed(until) => Some(until),
            _ => None,
        };
        let next_lapse = self.avoidance.as_ref().and_then(|avoidance| avoidance.next_deadline());
        [self.journal.next_deadline(), self.deadline_check, self.time_check, next_read, next_lapse]
            .into_iter()
            .flatten()
            .min()
    }

    fn check_invariants(&self) {
        self.units.check_invariants();
        let progress = &self.job.progress;
        let total = self.job.record.tasks.count();
        assert!(self.journal.stored_mark <= progress.mark && progress.mark <= total);
        for unit in self.units.active_within(0..total) {
            assert!(unit < self.journal.stored_mark, "unit {unit} runs ahead of the stored mark");
        }
        if self.job.has_ended() {
            assert_eq!(progress.ended_tasks(), u64::from(total));
            assert_eq!(self.units.active_count(), 0);
            return;
        }
        assert_eq!(progress.ended_tasks() + self.units.tasks_left(), u64::from(total));
        if !self.may_start_units() {
            assert_eq!(self.demand.asked, 0, "it asks for grants that it may not use");
            assert!(self.demand.in_hand.is_empty(), "it keeps grants that it may not use");
        }
    }
}

impl JobMachine for BatchJob {
    fn job(&self) -> &Job {
        &self.job
    }
}

impl BatchJob {
    fn receive(&mut self, world: &World, message: Message, effects: &mut Vec<Effect>) {
        match message {
            Message::Request(Request::Control { task, action, reply }) => {
                match self.control(world, task, action, effects) {
                    Ok(()) => self.journal.then_answer(reply.with(Ok(()))),
                    Err(refusal) => effects.push(Effect::Answer(reply.with(Err(refusal)))),
                }
            }
            Message::Request(Request::Amend(amendment, reply)) => {
                self.amend(world, *amendment, reply, effects);
            }
            Message::Request(Request::GiveBack(units, reply)) => {
                self.give_back(units);
                self.journal.then_answer(reply.with(Ok(())));
            }
            Message::Listed(read) => self.listed(world, read),
            Message::Request(Request::Step(task, request)) => {
                self.serve_step(world, task, request, effects);
            }
            Message::Request(Request::Adopt { node, held, reply }) => {
                let is_adopted = self.adopt(world, node, &held, effects);
                effects.push(Effect::Answer(reply.with(is_adopted)));
            }
            Message::ParentEnded(parent, state) => {
                self.change_parents(world, effects, |parents, progress| {
                    parents.parent_ended(parent, state, progress);
                });
            }
            Message::ParentNews(news) => self.hear_of_parent(world, &news, effects),
            Message::Exited(process, exit) => self.exited(world, process, exit, effects),
            Message::Waiting(process, wait) => self.show_wait(process, wait),
            Message::Recovered(losses) => self.recovered(world, &losses, effects),
        }
    }

    fn hear_scheduler(&mut self, world: &World, notice: Notice, effects: &mut Vec<Effect>) {
        match notice {
            Notice::Granted(placements) => self.granted(placements, effects),
            Notice::Revoked(revoked) => {
                for (ask, reason) in revoked {
                    self.revoked(world, ask, reason, effects);
                }
            }
            Notice::Withdrawn => self.demand.withdrawals = self.demand.withdrawals.strict_sub(1),
            Notice::MemoryRefused { memory_mib, cause } => self.memory_refused(memory_mib, &cause),
            Notice::Retimed(outcome) => self.retimed(world, outcome, effects),
            Notice::Rejected(..)
            | Notice::Retained(_)
            | Notice::Located { .. }
            | Notice::Expired(_) => unreachable!("only a framework is told {notice:?}"),
        }
    }

    /// Does whatever the job's state now calls for.
    fn advance(&mut self, world: &World, effects: &mut Vec<Effect>) {
        loop {
            if !self.job.has_ended() {
                self.end_if_done(world, effects);
            }
            if !self.job.has_ended() {
                self.ask_for_list_if_due(effects);
                self.dispatch(world, effects);
                self.adjust_demand(effects);
            }
            let Some(commit) = self.journal.take_due(world.now) else { return };
            self.begin_commit(world, commit, effects);
        }
    }
}
