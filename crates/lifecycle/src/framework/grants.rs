//! A framework's grants: launching on them, and giving them up.

use rota_model::ask::{AskId, RevokeReason, Shape};
use rota_model::job::Command;
use rota_model::limits::{GRANT_COMMANDS, GRANT_COMMANDS_AT_ONCE};
use rota_model::usage::Sums;
use rota_model::view::Reason;
use rota_model::{Name, ProcessId};
use rota_protocol::Document;
use rota_protocol::agent::{Exit, Held, StopCause};
use rota_protocol::session::ToFramework;
use rota_scheduler::Request;

use super::state::{Framework, GrantState, Locating, UsedGrant};
use crate::allocation::{Allocation, Program, Slot, placement_of};
use crate::broker::{Adopted, Located, Placement, SessionUpdate};
use crate::job::Effect;
use crate::machine::World;
use crate::node::ProcessOrder;

/// A framework runs nothing again by itself, so each of its allocations is a first attempt.
const ATTEMPT: u32 = 1;

impl Framework {
    /// Runs a command on a grant. One that is sent twice runs once.
    pub(super) fn launch(
        &mut self,
        world: &World,
        ask: AskId,
        step: u32,
        command: Document<Command>,
        effects: &mut Vec<Effect>,
    ) {
        let Some(used) = self.in_use.get_mut(&ask) else {
            let locating = self.locating.entry(ask).or_insert_with(|| {
                self.lookups += 1;
                effects
                    .push(Effect::Scheduler(SessionUpdate::Locate { ask, lookup: self.lookups }));
                Locating { lookup: self.lookups, commands: Vec::new() }
            });
            return locating.commands.push((step, command));
        };
        let slot = Slot { step, rank: 0 };
        if used.state != GrantState::Held || used.allocation.has_process(slot) {
            return;
        }
        let (running, all) = used.allocation.process_counts();
        if running >= GRANT_COMMANDS_AT_ONCE || all >= GRANT_COMMANDS {
            let cause = format!(
                "a grant may run {GRANT_COMMANDS_AT_ONCE} commands at once, and {GRANT_COMMANDS} \
                 in all; wait for some to end, or ask for another"
            );
            return self.refuse_launch(ask, step, cause, effects);
        }
        let program = Program {
            command: Some(command),
            time_limit: used.ends.map(|end| end.since(world.now)),
            ask: Some(ask),
            ..Program::default()
        };
        used.allocation.launch(&self.job, slot, program, effects);
    }

    /// Ends a command that is past a limit, as one that could not be launched.
    pub(super) fn refuse_launch(
        &self,
        ask: AskId,
        step: u32,
        cause: String,
        effects: &mut Vec<Effect>,
    ) {
        let exit = Document::new(&Exit { message: Some(cause), ..Exit::default() });
        self.push(ToFramework::Exited { ask, step, exit }, effects);
    }

    pub(super) fn located(
        &mut self,
        world: &World,
        ask: AskId,
        lookup: u64,
        grant: Option<Box<Located>>,
        effects: &mut Vec<Effect>,
    ) {
        // The grant may have been released meanwhile, and its id even used again.
        if self.locating.get(&ask).is_none_or(|locating| locating.lookup != lookup) {
            return;
        }
        let locating = self.locating.remove(&ask).expect("it was just found");
        // If it has been revoked, the client has heard that.
        let Some(grant) = grant else { return };
        let Located { placement, shape, ends } = *grant;
        let allocation = Allocation::new(ATTEMPT, shape.resources);
        self.put_in_use(placement, UsedGrant { state: GrantState::Held, allocation, ends });
        for (step, command) in locating.commands {
            self.launch(world, ask, step, command, effects);
        }
    }

    /// Gives up grants and asks. A grant that runs something is freed only when that has stopped.
    pub(super) fn release(
        &mut self,
        mut asks: Vec<AskId>,
        cause: StopCause,
        effects: &mut Vec<Effect>,
    ) {
        if !self.in_use.is_empty() || !self.locating.is_empty() {
            asks.retain(|&ask| self.vacate(ask, cause, effects));
        }
        effects.push(Effect::Scheduler(SessionUpdate::Release(asks)));
    }

    /// Releases grants that the client has not given up itself, and tells it.
    pub(super) fn revoke(
        &mut self,
        revoked: Vec<(AskId, RevokeReason)>,
        effects: &mut Vec<Effect>,
    ) {
        let asks = revoked.iter().map(|&(ask, _)| ask).collect();
        self.release(asks, StopCause::Preempted, effects);
        self.push(ToFramework::Revoked(revoked), effects);
    }

    /// Takes back a grant whose time limit has run out, after any exits that this causes.
    pub(super) fn expire(&mut self, ask: AskId, effects: &mut Vec<Effect>) {
        match self.in_use.get_mut(&ask) {
            Some(used) if used.state != GrantState::Held => {}
            Some(used) if !used.allocation.is_idle() => {
                used.state = GrantState::Expired;
                used.allocation.stop_all(StopCause::TimeLimit, effects);
            }
            _ => self.revoke(vec![(ask, RevokeReason::Preempted)], effects),
        }
    }

    pub(super) fn exited(
        &mut self,
        process: ProcessId,
        exit: Box<Exit>,
        effects: &mut Vec<Effect>,
    ) {
        let Some(&ask) = self.asks.get(&process.grant) else { return };
        let used = self.in_use.get_mut(&ask).expect("the index lists grants in use");
        let is_lost = exit.reason() == Some(Reason::NodeLost);
        let report = ToFramework::Exited { ask, step: process.step, exit: Document::new(&*exit) };
        effects.push(Effect::Scheduler(SessionUpdate::Used(use_of(&exit))));
        used.allocation.record_exit(Slot { step: process.step, rank: 0 }, exit, effects);
        let has_expired = used.state == GrantState::Expired && used.allocation.is_idle();

        if used.state == GrantState::Released {
            self.release(vec![ask], StopCause::Cancelled, effects);
        } else if is_lost {
            self.release(vec![ask], StopCause::Stale, effects);
            self.push(ToFramework::Revoked(vec![(ask, RevokeReason::NodeLost)]), effects);
        } else {
            self.push(report, effects);
            if has_expired {
                self.revoke(vec![(ask, RevokeReason::Preempted)], effects);
            }
        }
    }

    /// Adopts a process from before the restart, with its grant. Says whether it did.
    pub(super) fn adopt(
        &mut self,
        world: &World,
        node: Name,
        held: &Held,
        effects: &mut Vec<Effect>,
    ) -> bool {
        let process = held.tag.process;
        let is_awaited = world.mode.recovering && process.grant.epoch < world.epoch;
        let Some((ask, resources)) = held.tag.ask.clone().filter(|_| is_awaited) else {
            return false;
        };
        if !self.in_use.contains_key(&ask) && !self.asks.contains_key(&process.grant) {
            let placement = placement_of(held, node, ask);
            let since = world.now.before(held.running_for);
            let time_limit = held.tag.time_left;
            let shape = Shape { resources: resources.clone(), time_limit, ..Shape::default() };
            let request = Request { shape, ..Request::default() };
            let adopted = Adopted { request, placement: placement.clone(), since };
            effects.push(Effect::Scheduler(SessionUpdate::Adopt(Box::new(adopted))));

            let allocation = Allocation::new(ATTEMPT, resources);
            let ends = time_limit.map(|limit| since + limit);
            self.put_in_use(placement, UsedGrant { state: GrantState::Held, allocation, ends });
        }
        if self.asks.get(&process.grant) != Some(&ask) {
            return false;
        }
        let used = self.in_use.get_mut(&ask).expect("the index lists grants in use");
        let slot = Slot { step: process.step, rank: 0 };
        if used.state != GrantState::Held || used.allocation.has_process(slot) {
            return false;
        }
        used.allocation.add_process(slot);
        true
    }

    fn put_in_use(&mut self, placement: Placement, mut used: UsedGrant) {
        let ask = placement.ask;
        self.asks.insert(placement.grant, ask);
        used.allocation.add_grant(0, placement);
        self.in_use.insert(ask, used);
    }

    /// Stops what runs on a grant. Says whether the grant can be freed now.
    fn vacate(&mut self, ask: AskId, cause: StopCause, effects: &mut Vec<Effect>) -> bool {
        self.locating.remove(&ask);
        let Some(used) = self.in_use.get_mut(&ask) else { return true };
        if !used.allocation.is_idle() {
            if used.state == GrantState::Held {
                used.allocation.stop_all(cause, effects);
            }
            used.state = GrantState::Released;
            return false;
        }
        let placement = used.allocation.grant(0).expect("a grant in use has its placement");
        let processes = used.allocation.processes().map(|(_, process)| process).collect();
        effects.push(Effect::Node(placement.node.clone(), ProcessOrder::Forget(processes)));
        self.asks.remove(&placement.grant);
        self.in_use.remove(&ask);
        true
    }
}

/// The CPU time of a command, and its peak of memory for as long as it ran.
fn use_of(exit: &Exit) -> Sums {
    let span = exit.started_at.zip(exit.finished_at);
    let seconds = span.map_or(0.0, |(start, end)| end.since(start).as_secs_f64());
    Sums {
        cpu_used: exit.cpu_s.unwrap_or(0.0),
        memory_used: exit.max_rss_mib.unwrap_or(0) as f64 * seconds,
        ..Sums::default()
    }
}
