//! Where each of a node's inputs goes, and which must wait.

use std::time::Duration;

use rota_model::{Moment, text};
use rota_protocol::Document;
use rota_protocol::agent::{Exit, FromAgent, ToAgent};

use super::messages::{Effect, Input};
use super::state::{AfterCommit, BEATS_PER_TIMEOUT, Node, Phase, ProcessState, heartbeat_period};
use crate::machine::{Machine, World};

/// A partition may begin just before a heartbeat, and end just after an attempt to reconnect.
const SPARE_CHECKS: u32 = 3;
/// How long an agent is given to find a manager that has restarted, before questions for it fail.
const RETURN_TIME: Duration = Duration::from_secs(5);
/// An agent need not answer, so the questions that nobody waits for are dropped after this many more.
const QUERIES_PER_SWEEP: u64 = 1024;

impl Machine for Node {
    type Input = Input;
    type Effect = Effect;

    fn start(&mut self, world: &World, effects: &mut Vec<Effect>) {
        self.restart_silence_checks(world);
        if !self.record.is_gone() {
            self.expected_by = Some(world.now + RETURN_TIME);
        }
        if self.record.has_reported() {
            self.describe_to_scheduler(effects);
            if self.record.stay.is_some() {
                self.tell_lifespan(world, effects);
            }
            self.publish(world, effects);
            self.leave_if_done(effects);
        }
    }

    fn handle(&mut self, world: &World, input: Input, effects: &mut Vec<Effect>) {
        if self.must_wait(&input) {
            return self.deferred.push_back(input);
        }
        self.apply(world, input, effects);
        self.apply_deferred(world, effects);
    }

    fn handle_deadline(&mut self, world: &World, effects: &mut Vec<Effect>) {
        if self.expected_by.take_if(|moment| *moment <= world.now).is_some() {
            self.apply_deferred(world, effects);
        }
        if self.phase_deadline().is_none_or(|deadline| world.now < deadline) {
            return;
        }
        if matches!(self.phase, Phase::Evicting { .. }) {
            self.finish_giving_up(effects);
            self.leave_if_done(effects);
            return self.apply_deferred(world, effects);
        }
        self.next_check = world.now + heartbeat_period(world.config);
        self.silent_checks = if world.mode.safe { 0 } else { self.silent_checks + 1 };
        if self.silent_checks > BEATS_PER_TIMEOUT + SPARE_CHECKS {
            effects.push(Effect::Log { is_warning: true, message: "the node is lost".to_owned() });
            self.disconnect(effects);
            self.give_up(world, None, effects);
        } else {
            self.ask_for_drain(effects);
        }
    }

    fn next_deadline(&self) -> Option<Moment> {
        [self.phase_deadline(), self.expected_by].into_iter().flatten().min()
    }

    fn check_invariants(&self) {
        assert!(self.stale.iter().all(|process| !self.processes.contains_key(process)));
        assert!(self.link.is_some() || self.queries.is_empty(), "a query waits for no agent");
        assert!(self.deferred.iter().all(|input| self.must_wait(input)));
        if self.is_open {
            assert!(self.link.is_some() && self.stale.is_empty() && !self.record.is_gone());
        }
        if matches!(self.phase, Phase::Steady) && self.record.is_gone() {
            assert!(self.link.is_none() && self.processes.is_empty(), "a lost node has work");
        }
        let waits_for_store = match &self.phase {
            Phase::Joining(joining) => !joining.is_stored,
            Phase::StoringLoss { .. } | Phase::Removing(_) => true,
            Phase::Steady | Phase::Evicting { .. } | Phase::Removed => false,
        };
        let awaited = self.commits.iter().filter(|then| matches!(then, AfterCommit::ContinuePhase));
        assert_eq!(awaited.count(), usize::from(waits_for_store));
    }
}

impl Node {
    /// Nodes that join together must not all check their clocks together, so each has an offset.
    pub(super) fn restart_silence_checks(&mut self, world: &World) {
        let period = heartbeat_period(world.config);
        let offset = u32::from(blake3::hash(self.name().as_bytes()).as_bytes()[0]);
        self.silent_checks = 0;
        self.next_check = world.now + period + period / 256 * offset;
    }

    fn phase_deadline(&self) -> Option<Moment> {
        match self.phase {
            Phase::Steady if !self.record.is_gone() => Some(self.next_check),
            Phase::Evicting { until, .. } => Some(until),
            _ => None,
        }
    }

    fn must_wait(&self, input: &Input) -> bool {
        match (&self.phase, input) {
            (_, Input::Query(..)) if self.expected_by.is_some() => true,
            (Phase::Steady | Phase::Removed, _) | (_, Input::Committed | Input::Adopted(_)) => {
                false
            }
            (Phase::Evicting { .. }, _) => matches!(input, Input::Join { .. } | Input::Change(..)),
            (Phase::Joining(_) | Phase::StoringLoss { .. } | Phase::Removing(_), _) => true,
        }
    }

    fn apply_deferred(&mut self, world: &World, effects: &mut Vec<Effect>) {
        while let Some(next) = self.deferred.iter().position(|input| !self.must_wait(input)) {
            let input = self.deferred.remove(next).expect("it was just found");
            self.apply(world, input, effects);
        }
    }

    fn apply(&mut self, world: &World, input: Input, effects: &mut Vec<Effect>) {
        match input {
            Input::Join { report, link, reply } => self.join(world, *report, link, reply, effects),
            Input::Agent(link, message) if self.is_current(link) => {
                self.hear_agent(world, message, effects);
            }
            Input::Disconnected(link) if self.is_current(link) => self.hang_up(world, effects),
            // The agent has connected again since.
            Input::Agent(..) | Input::Disconnected(_) => {}
            Input::Order(order) => self.take_order(order, effects),
            Input::Query(_, reply) if self.link.is_none() => {
                effects.push(Effect::Answer(reply.with(Err(self.not_connected()))));
            }
            Input::Query(query, reply) => {
                self.queries_sent += 1;
                if self.queries_sent.is_multiple_of(QUERIES_PER_SWEEP) {
                    self.queries.retain(|_, reply| !reply.is_abandoned());
                }
                self.queries.insert(self.queries_sent, reply);
                self.send(ToAgent::Query(self.queries_sent, Document::new(&query)), effects);
            }
            Input::Change(change, reply) => self.change(world, change, reply, effects),
            Input::ReportFault(.., reply) if !self.is_listed() => {
                effects.push(Effect::Answer(reply.with(Err(Self::no_such_node(self.name())))));
            }
            Input::ReportFault(reporter, cause, reply) => {
                self.weigh_report(world, reporter, &cause, effects);
                effects.push(Effect::Answer(reply.with(Ok(()))));
            }
            Input::DrainAllowed(is_allowed) => self.drain_answered(world, is_allowed, effects),
            Input::Dismiss(reason) => self.begin_leaving(world, reason, effects),
            Input::Reconfigured(settings) if self.is_listed() => {
                self.send(ToAgent::Settings(settings), effects);
                self.restart_silence_checks(world);
                self.publish(world, effects);
            }
            Input::Reconfigured(_) => {}
            Input::Committed => self.committed(world, effects),
            Input::Adopted(adopted) => {
                let Phase::Joining(joining) = &mut self.phase else {
                    unreachable!("only a join offers processes")
                };
                joining.adopted = Some(adopted);
                self.finish_join_if_ready(world, effects);
            }
        }
        self.end_eviction_if_done(effects);
        self.leave_if_done(effects);
    }

    /// Whether it has reported, and has not been removed.
    pub(super) fn is_listed(&self) -> bool {
        self.record.has_reported() && !matches!(self.phase, Phase::Removed)
    }

    fn is_current(&self, link: u64) -> bool {
        self.link.as_ref().is_some_and(|current| current.id() == link)
    }

    fn hear_agent(&mut self, world: &World, message: FromAgent, effects: &mut Vec<Effect>) {
        self.silent_checks = 0;
        match message {
            FromAgent::Beat => self.send(ToAgent::Beat, effects),
            FromAgent::Exited(process, exit) => {
                let exit = exit.read().unwrap_or(Exit { lost: true, ..Exit::default() });
                self.exited(world, process, exit, effects);
            }
            FromAgent::Script(result) => {
                if let Ok(result) = result.read() {
                    self.weigh_script(world, result, effects);
                }
            }
            FromAgent::Leaving(reason) => self.begin_leaving(world, &reason, effects),
            FromAgent::Output(process, output) => self.keep_output(process, &output, effects),
            FromAgent::Waiting(process, wait) => {
                let wait = wait.map(text::cut_message);
                if let Some(known) = self.processes.get(&process) {
                    effects.push(Effect::Waiting(known.job, process, wait));
                }
            }
            FromAgent::Answer(query, answer) => {
                if let Some(reply) = self.queries.remove(&query) {
                    let answer = answer.and_then(|answer| answer.read());
                    effects.push(Effect::Answer(reply.with(answer)));
                }
            }
            FromAgent::Fetch(process, number) => {
                // An agent may read only the snapshot of a launch that it was sent.
                let snapshot = match self.processes.get(&process).map(|known| &known.state) {
                    Some(ProcessState::Running { launch: Some(launch), .. }) => {
                        launch.read().ok().and_then(|launch| launch.snapshot)
                    }
                    _ => None,
                };
                let link = self.link.clone().expect("the agent has just spoken");
                effects.push(Effect::SendChunk { link, snapshot, number });
            }
            // A connection has one report, which is its first message.
            FromAgent::Report(_) => self.hang_up(world, effects),
        }
    }

    fn hang_up(&mut self, world: &World, effects: &mut Vec<Effect>) {
        self.silent_checks = 0;
        self.disconnect(effects);
        self.publish(world, effects);
    }

    fn committed(&mut self, world: &World, effects: &mut Vec<Effect>) {
        match self.commits.pop_front().expect("only a commit that was begun completes") {
            AfterCommit::Nothing => {}
            AfterCommit::Answer(reply) => effects.push(Effect::Answer(reply.with(Ok(())))),
            AfterCommit::ContinuePhase => match std::mem::replace(&mut self.phase, Phase::Steady) {
                Phase::Joining(mut joining) => {
                    joining.is_stored = true;
                    self.phase = Phase::Joining(joining);
                    self.finish_join_if_ready(world, effects);
                }
                Phase::StoringLoss { reply } => self.evict(world, reply, effects),
                Phase::Removing(reply) => self.finish_removal(reply, effects),
                Phase::Steady | Phase::Evicting { .. } | Phase::Removed => {
                    unreachable!("no such phase waits for a commit")
                }
            },
        }
    }
}
