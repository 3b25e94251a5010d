//! How a node joins, or comes back.

use std::collections::BTreeSet;

use rota_model::config::Config;
use rota_model::{Name, ProcessId, limits};
use rota_protocol::agent::{Held, Order, Report, StopCause, ToAgent};
use rota_protocol::{Failure, failure};

use super::messages::Effect;
use super::state::{AfterCommit, Joining, Node, Phase, Process, ProcessState};
use crate::machine::World;
use crate::reply::{Link, Outcome};

/// Checks that a node which the manager does not know yet may have this name.
pub fn check_name(name: &Name, config: &Config) -> Result<(), Failure> {
    let is_plain = |letter: char| !letter.is_control() && !letter.is_whitespace() && letter != ',';
    if name.is_empty() || name.len() > limits::NAME_BYTES || !name.chars().all(is_plain) {
        return Err(failure!(Invalid, "{name:?} cannot name a node; use no spaces or commas"));
    }
    if !config.nodes.admits(name) {
        return Err(failure!(
            Forbidden,
            "{name} is a disallowed node; see [nodes] in the configuration"
        ));
    }
    Ok(())
}

impl Node {
    pub(super) fn join(
        &mut self,
        world: &World,
        report: Report,
        link: Link<ToAgent>,
        reply: Outcome<()>,
        effects: &mut Vec<Effect>,
    ) {
        // A banned node that still runs something is let in, only to have that killed.
        let runs_something = report.held.iter().any(|held| held.exit.is_none());
        if self.record.banned.is_some() && self.is_listed() && runs_something {
            self.link = Some(link);
            self.reconcile(world, report.held, effects);
            effects.push(Effect::Answer(reply.with(Ok(()))));
            return self.evict(world, None, effects);
        }
        if let Err(refusal) = self.check_report(world.config, &report) {
            return effects.push(Effect::Answer(reply.with(Err(refusal))));
        }

        let Report { mut spec, runs, agent, keeper, health, held, version, stay } = report;
        // An agent speaks only for the node that it signed in as, whatever its report says.
        spec.name = self.name().clone();
        let before = self.record.clone();
        let is_new_keeper = before.keeper != keeper;
        self.record.spec = spec;
        self.record.runs = runs;
        self.record.version = version;
        self.record.agent = agent;
        self.record.keeper = keeper;
        self.record.lost = false;
        self.note_stay(world, stay);
        if is_new_keeper && !before.keeper.is_nil() {
            self.record.lost_work_in = world.epoch;
        }

        self.disconnect(effects);
        if self.is_open {
            self.publish(world, effects);
        }
        self.describe_to_scheduler(effects);
        if self.record.stay != before.stay {
            self.tell_lifespan(world, effects);
        }

        // The node is stored before its first grant.
        let is_stored = self.record == before;
        if !is_stored {
            self.store_record(AfterCommit::ContinuePhase, effects);
        }
        let is_unknown = |held: &&Held| !self.processes.contains_key(&held.tag.process);
        let unknown: Vec<Held> = held.iter().filter(is_unknown).cloned().collect();
        let adopted = unknown.is_empty().then(Vec::new);
        if !unknown.is_empty() {
            effects.push(Effect::OfferForAdoption(unknown));
        }
        let joining = Joining { link, held, is_new_keeper, is_stored, adopted, health, reply };
        self.phase = Phase::Joining(Box::new(joining));
        self.finish_join_if_ready(world, effects);
    }

    fn check_report(&self, config: &Config, report: &Report) -> Result<(), Failure> {
        let name = self.name();
        if matches!(self.phase, Phase::Removed) {
            return Err(failure!(Unavailable, "node {name} has just been removed; try again"));
        }
        if let Some(refusal) = self.ban_refusal() {
            return Err(refusal);
        }
        let is_taken = self.record.has_reported() && !self.record.lost;
        if is_taken && report.agent != self.record.agent {
            return Err(match self.link {
                Some(_) => {
                    failure!(Refused, "another agent is node {name}; give this one its own --name")
                }
                None => failure!(Unavailable, "another agent was node {name}, and is not lost yet"),
            });
        }
        let resources = &report.spec.resources;
        let cpus = resources.amount.cpu_milli.div_ceil(1000);
        if config.slots.offered(cpus).is_none() {
            return Err(failure!(
                Refused,
                "[slots.by_cpus] has no row for {cpus} CPUs or for 1; add one"
            ));
        }
        report.spec.validate().map_err(|cause| failure!(Invalid, "node {name}: {cause}"))?;
        Ok(())
    }

    pub(super) fn finish_join_if_ready(&mut self, world: &World, effects: &mut Vec<Effect>) {
        let is_ready = |joining: &Joining| joining.is_stored && joining.adopted.is_some();
        if !matches!(&self.phase, Phase::Joining(joining) if is_ready(joining)) {
            return;
        }
        let Phase::Joining(joining) = std::mem::replace(&mut self.phase, Phase::Steady) else {
            unreachable!("it is joining")
        };
        if joining.is_new_keeper {
            self.lose_processes(effects);
        }
        for (process, job) in joining.adopted.into_iter().flatten() {
            let state = ProcessState::Running { launch: None, stop: None };
            self.processes.insert(process, Process { job, state, retime: None });
        }
        self.link = Some(joining.link);
        self.expected_by = None;
        self.restart_silence_checks(world);
        self.reconcile(world, joining.held, effects);
        self.weigh_health(world, joining.health, effects);
        effects.push(Effect::AccountedFor(self.record.lost_work_in));
        effects.push(Effect::Log { is_warning: false, message: "the node has joined".to_owned() });
        effects.push(Effect::Answer(joining.reply.with(Ok(()))));
    }

    /// Makes what the keeper holds agree with what it should hold.
    fn reconcile(&mut self, world: &World, held: Vec<Held>, effects: &mut Vec<Effect>) {
        let present: BTreeSet<ProcessId> = held.iter().map(|held| held.tag.process).collect();
        let mut vanished = Vec::new();
        for (&process, known) in &self.processes {
            let ProcessState::Running { launch, stop } = &known.state else { continue };
            if !present.contains(&process) {
                match launch {
                    Some(launch) => self.send_order(Order::Launch(launch.clone()), effects),
                    None => vanished.push(process),
                }
            }
            if let Some(retime) = &known.retime {
                self.send_retime(retime, effects);
            }
            if let Some(cause) = *stop {
                self.send_order(Order::Stop(process, cause), effects);
            }
        }
        // A keeper does not drop a process by itself, but the job must hear of it if one does.
        for process in vanished {
            self.exited(world, process, self.lost_exit(), effects);
        }

        self.stale = present;
        self.stale.retain(|process| !self.processes.contains_key(process));
        for Held { tag, exit, .. } in held {
            if let Some(exit) = exit {
                self.exited(world, tag.process, exit, effects);
            } else if self.stale.contains(&tag.process) {
                self.send_order(Order::Stop(tag.process, StopCause::Stale), effects);
            }
        }
    }
}
