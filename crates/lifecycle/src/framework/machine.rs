//! Where each of a framework's inputs goes; how its client comes and goes; and how it ends.

use std::collections::HashSet;
use std::time::Duration;

use rota_model::ask::{AskBatch, AskId, Shape};
use rota_model::view::{Reason, State};
use rota_model::{Moment, limits};
use rota_protocol::agent::StopCause;
use rota_protocol::calls::Action;
use rota_protocol::session::{FromFramework, Granted, ToFramework};
use rota_protocol::{Document, Failure, failure};

use super::state::{End, Framework, GrantState, Phase};
use crate::broker::{Notice, Placement, SessionUpdate};
use crate::job::{Effect, Input, Job, JobMachine, Message, Request};
use crate::machine::{Machine, World};
use crate::records::Write;
use crate::reply::{Answer, Link};
use crate::trust;

/// Checks for silence in one `session_timeout`.
const CHECKS_PER_TIMEOUT: u32 = 8;
const LONGEST_CHECK_PERIOD: Duration = Duration::from_secs(60 * 60);

impl Machine for Framework {
    type Input = Input;
    type Effect = Effect;

    fn start(&mut self, world: &World, effects: &mut Vec<Effect>) {
        self.next_check = world.now + check_period(world);
        effects.push(Effect::Scheduler(self.job.opening(world)));
        effects.push(Effect::Publish(Box::new(self.job.view(0)), Vec::new()));
    }

    fn handle(&mut self, world: &World, input: Input, effects: &mut Vec<Effect>) {
        let is_open = matches!(self.phase, Phase::Open);
        match input {
            Input::Committed => self.committed(effects),
            Input::Message(Message::Request(request)) => self.answer(world, request, effects),
            Input::Attach { link, holding, reply } if is_open => {
                self.attach(link, holding, effects);
                effects.push(Effect::Answer(reply.with(Ok(()))));
            }
            Input::Attach { reply, .. } => {
                // The client takes this for the end, which a crash must then not undo.
                self.answer_once_stored(reply.with(Err(Self::no_such_session())), effects);
            }
            Input::PayloadRead(_) | Input::PortFound(..) => unreachable!("it asks for neither"),
            // Whatever else was on its way when the session ended no longer matters.
            _ if self.job.has_ended() => {}
            Input::Client(link, message) => {
                if is_open && self.link.as_ref().is_some_and(|current| current.id() == link) {
                    self.obey(world, message, effects);
                }
            }
            Input::Scheduler(notice) => self.hear_scheduler(world, notice, effects),
            Input::Message(Message::Exited(process, exit)) => self.exited(process, exit, effects),
            // It has no tasks to show a message on, and its node logs the wait.
            Input::Message(Message::Waiting(..)) => {}
            Input::Message(Message::Listed(_)) => unreachable!("it asks for no list"),
            // It has no parents. What was not found is revoked when the client attaches.
            Input::Message(
                Message::ParentEnded(..) | Message::ParentNews(_) | Message::Recovered(_),
            ) => {}
        }
        self.store_end_if_due(world, effects);
    }

    fn handle_deadline(&mut self, world: &World, effects: &mut Vec<Effect>) {
        if self.next_deadline().is_none_or(|deadline| world.now < deadline) {
            return;
        }
        self.next_check = world.now + check_period(world);
        let client_is_locked_out = world.mode.safe || world.mode.recovering;
        self.silent_checks = if client_is_locked_out { 0 } else { self.silent_checks + 1 };
        if self.silent_checks > CHECKS_PER_TIMEOUT {
            self.job.progress.reason = Some(Reason::SessionTimeout);
            let cause = "it was silent for longer than session_timeout";
            self.stop(State::Failed, Some(cause), effects);
            self.store_end_if_due(world, effects);
        }
    }

    fn next_deadline(&self) -> Option<Moment> {
        matches!(self.phase, Phase::Open).then_some(self.next_check)
    }

    fn check_invariants(&self) {
        assert_eq!(self.asks.len(), self.in_use.len());
        for (ask, used) in &self.in_use {
            used.allocation.check_invariants();
            let placement = used.allocation.grant(0).expect("a grant in use has its placement");
            assert_eq!(self.asks.get(&placement.grant), Some(ask));
            assert!(!self.locating.contains_key(ask), "ask {ask} is located twice");
            let is_wanted = used.state == GrantState::Held && matches!(self.phase, Phase::Open);
            assert!(is_wanted || !used.allocation.is_idle(), "ask {ask} is held for nothing");
        }
        assert!(!self.job.has_ended() || self.in_use.is_empty());
    }
}

impl JobMachine for Framework {
    fn job(&self) -> &Job {
        &self.job
    }
}

impl Framework {
    /// The failure for a client that comes back too late.
    pub fn no_such_session() -> Failure {
        failure!(InvalidHandle, "the session has ended, or never began; start a new one")
    }

    fn answer(&mut self, world: &World, request: Request, effects: &mut Vec<Effect>) {
        let answer = match request {
            Request::Control { task: None, action: Action::Cancel, reply } => {
                self.stop(State::Cancelled, Some("it was cancelled"), effects);
                return self.answer_once_stored(reply.with(Ok(())), effects);
            }
            Request::Control { reply, .. }
            | Request::Amend(_, reply)
            | Request::GiveBack(_, reply) => reply.with(Err(failure!(
                Refused,
                "a framework's session can only be cancelled, and as a whole"
            ))),
            Request::Step(_, request) => request.answer_not_running(),
            Request::Adopt { node, held, reply } => {
                let is_open = matches!(self.phase, Phase::Open);
                reply.with(is_open && self.adopt(world, node, &held, effects))
            }
        };
        effects.push(Effect::Answer(answer));
    }

    fn answer_once_stored(&mut self, answer: Answer, effects: &mut Vec<Effect>) {
        match &mut self.phase {
            Phase::Stopping(end) | Phase::Storing(end) => end.answers.push(answer),
            Phase::Open | Phase::Ended => effects.push(Effect::Answer(answer)),
        }
    }

    fn hear_scheduler(&mut self, world: &World, notice: Notice, effects: &mut Vec<Effect>) {
        match notice {
            Notice::Granted(placements) => {
                let for_client =
                    |Placement { ask, node, locality, .. }| Granted { ask, node, locality };
                let grants = placements.into_iter().map(for_client).collect();
                self.push(ToFramework::Granted(grants), effects);
            }
            Notice::Revoked(revoked) => self.revoke(revoked, effects),
            Notice::Expired(ask) => self.expire(ask, effects),
            Notice::Rejected(asks, failure) => {
                self.push(ToFramework::Rejected(asks, failure), effects);
            }
            Notice::Retained(kept) => self.attached(world, kept, effects),
            Notice::Located { ask, lookup, grant } => {
                self.located(world, ask, lookup, grant, effects);
            }
            // It withdraws only as it ends, and then has no use for the grants that crossed.
            Notice::Withdrawn => {}
            Notice::MemoryRefused { .. } | Notice::Retimed(_) => {
                unreachable!("only a batch job is told {notice:?}")
            }
        }
    }

    fn obey(&mut self, world: &World, message: FromFramework, effects: &mut Vec<Effect>) {
        self.silent_checks = 0;
        match message {
            FromFramework::Ask { shapes, places, asks } => match self.read_shapes(world, &shapes) {
                Ok(shapes) => {
                    let batch = AskBatch { shapes, places, asks };
                    effects.push(Effect::Scheduler(SessionUpdate::Ask(batch)));
                }
                Err(failure) => {
                    let asks = asks.iter().map(|ask| ask.id).collect();
                    self.push(ToFramework::Rejected(asks, failure), effects);
                }
            },
            FromFramework::Release(asks) => self.release(asks, StopCause::Cancelled, effects),
            // A launch that does not fit in a frame would cut its node off.
            FromFramework::Launch { ask, step, command }
                if command.0.len() > limits::COMMAND_BYTES =>
            {
                let cause =
                    format!("the command has more than {} bytes; send less", limits::COMMAND_BYTES);
                self.refuse_launch(ask, step, cause, effects);
            }
            FromFramework::Launch { ask, step, command } => {
                self.launch(world, ask, step, command, effects);
            }
            FromFramework::Beat => self.push(ToFramework::Beat, effects),
            FromFramework::End { succeeded: true } => self.stop(State::Succeeded, None, effects),
            FromFramework::End { succeeded: false } => self.stop(State::Failed, None, effects),
            // A connection attaches once, with its first message.
            FromFramework::Attach(_) => {}
        }
    }

    fn read_shapes(
        &self,
        world: &World,
        shapes: &Document<Vec<Shape>>,
    ) -> Result<Vec<Shape>, Failure> {
        if world.mode.safe {
            return Err(failure!(SafeMode, "the manager is in safe mode; ask again later"));
        }
        let mut shapes = shapes.read()?;
        for shape in &mut shapes {
            trust::restrict_shape(shape, &self.job.record);
        }
        Ok(shapes)
    }

    /// What crossed on the old link is unknown, so all but the grants in hand start afresh.
    fn attach(&mut self, link: Link<ToFramework>, holding: Vec<AskId>, effects: &mut Vec<Effect>) {
        self.link = None;
        self.silent_checks = 0;
        let mut keep = HashSet::from_iter(holding);
        self.locating.retain(|ask, _| keep.contains(ask));
        let dropped = self.in_use.keys().copied().filter(|ask| !keep.contains(ask)).collect();
        self.release(dropped, StopCause::Cancelled, effects);
        // Those that are still stopping are freed when they have.
        keep.extend(self.in_use.keys());
        effects.push(Effect::Scheduler(SessionUpdate::Retain(keep)));
        self.attaching.push_back(link);
    }

    fn attached(&mut self, world: &World, mut kept: Vec<AskId>, effects: &mut Vec<Effect>) {
        let link = self.attaching.pop_front().expect("each link asks once what is retained");
        if !self.attaching.is_empty() {
            // The client has connected again since.
            return;
        }
        self.link = Some(link);
        kept.retain(|ask| {
            self.in_use.get(ask).is_none_or(|used| used.state != GrantState::Released)
        });
        let timeout = world.config.session_timeout.0;
        self.push(ToFramework::Attached { job: self.job.id, timeout, kept }, effects);

        for (&ask, used) in &self.in_use {
            if used.state == GrantState::Released {
                continue;
            }
            for (slot, exit) in used.allocation.exits() {
                let exit = Document::new(exit);
                self.push(ToFramework::Exited { ask, step: slot.step, exit }, effects);
            }
        }
    }

    /// Begins the session's end, unless that has begun. `cause` is unset if the client asked for it.
    fn stop(&mut self, state: State, cause: Option<&str>, effects: &mut Vec<Effect>) {
        if !matches!(self.phase, Phase::Open) {
            return;
        }
        let failure = cause.map(|cause| failure!(InvalidHandle, "the session has ended: {cause}"));
        self.phase = Phase::Stopping(End { state, failure, answers: Vec::new() });
        self.locating.clear();
        effects.push(Effect::Scheduler(SessionUpdate::Withdraw));
        self.release(self.in_use.keys().copied().collect(), StopCause::Cancelled, effects);
    }

    fn store_end_if_due(&mut self, world: &World, effects: &mut Vec<Effect>) {
        if !matches!(self.phase, Phase::Stopping(_)) || !self.in_use.is_empty() {
            return;
        }
        let Phase::Stopping(end) = std::mem::replace(&mut self.phase, Phase::Ended) else {
            unreachable!("it is stopping")
        };
        self.job.progress.state = end.state;
        self.job.progress.finished_at = Some(world.wall);
        self.phase = Phase::Storing(end);
        effects.push(Effect::Commit(vec![Write::Progress(self.job.id, self.job.progress.clone())]));
        effects.push(Effect::Scheduler(SessionUpdate::Close));
    }

    fn committed(&mut self, effects: &mut Vec<Effect>) {
        let Phase::Storing(end) = std::mem::replace(&mut self.phase, Phase::Ended) else {
            unreachable!("only its end is committed")
        };
        effects.push(Effect::Publish(Box::new(self.job.view(0)), Vec::new()));
        for link in self.link.take().into_iter().chain(self.attaching.drain(..)) {
            effects.push(Effect::Push(link, ToFramework::Closed(end.failure.clone())));
        }
        effects.extend(end.answers.into_iter().map(Effect::Answer));
    }
}

fn check_period(world: &World) -> Duration {
    (world.config.session_timeout.0 / CHECKS_PER_TIMEOUT).min(LONGEST_CHECK_PERIOD)
}
