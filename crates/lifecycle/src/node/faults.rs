//! Evidence against a node, and the drain that follows from it.
//!
//! A task's own failure is never evidence, since the job may be at fault. The job keeps away from
//! the node by itself (`batch/avoidance.rs`).

use std::time::Duration;

use rota_model::text;
use rota_protocol::agent::{Exit, NodeScript, ScriptResult};

use super::evidence::{Reporter, WantedDrain};
use super::messages::Effect;
use super::state::{AfterCommit, Node};
use crate::drain_limit::Service;
use crate::machine::World;
use crate::records::Evidence;

/// Launches in a row that drain a node, if each failed through the node's own fault.
const FAILED_LAUNCHES_TO_DRAIN: u32 = 3;
/// How many must report a fault, within so long a time, to drain a node.
const REPORTERS_TO_DRAIN: usize = 3;
const REPORT_LIFETIME: Duration = Duration::from_secs(60 * 60);

impl Node {
    /// Weighs what the end of a process says about its node.
    pub(super) fn weigh_exit(&mut self, world: &World, exit: &Exit, effects: &mut Vec<Effect>) {
        if exit.node_at_fault {
            self.faults.failed_launches += 1;
            if self.faults.failed_launches >= FAILED_LAUNCHES_TO_DRAIN {
                let cause = exit.message.as_deref().unwrap_or("");
                let reason = format!(
                    "{FAILED_LAUNCHES_TO_DRAIN} launches in a row failed; the last {cause}"
                );
                self.want_drain(world, Evidence::Failures, reason, effects);
            }
        } else if exit.code.is_some() {
            self.faults.failed_launches = 0;
            // A node that the limit has kept up, and that runs tasks again, has recovered.
            if self.faults.undecided().is_none() && self.faults.withdraw(Evidence::Failures) {
                self.publish(world, effects);
            }
        }
    }

    pub(super) fn weigh_script(
        &mut self,
        world: &World,
        result: ScriptResult,
        effects: &mut Vec<Effect>,
    ) {
        let script = match result.script {
            NodeScript::HealthCheck => return self.weigh_health(world, Some(result), effects),
            NodeScript::Prolog => "prolog",
            NodeScript::Epilog => "epilog",
        };
        if let Some(failure) = result.failure {
            let reason = format!("its {script} failed: {failure}");
            self.want_drain(world, Evidence::Failures, reason, effects);
        }
    }

    /// Drains or resumes the node by its latest health check, and publishes it. `check` is unset if
    /// the agent has no health check, which counts as a pass.
    pub(super) fn weigh_health(
        &mut self,
        world: &World,
        check: Option<ScriptResult>,
        effects: &mut Vec<Effect>,
    ) {
        self.faults.is_healthy = check.as_ref().map(|check| check.failure.is_none());
        if let Some(reason) = check.and_then(|check| check.failure) {
            self.want_drain(world, Evidence::HealthCheck, reason, effects);
        } else {
            self.faults.withdraw(Evidence::HealthCheck);
            if self.record.drained_for == Some(Evidence::HealthCheck) {
                let message = "the node is healthy again, and is resumed".to_owned();
                effects.push(Effect::Log { is_warning: false, message });
                self.record.set_drained(None, None);
                self.store_record(AfterCommit::Nothing, effects);
            }
        }
        self.publish(world, effects);
    }

    /// Takes a framework's word that the node is faulty.
    pub(super) fn weigh_report(
        &mut self,
        world: &World,
        reporter: Reporter,
        cause: &str,
        effects: &mut Vec<Effect>,
    ) {
        let reports = &mut self.faults.reports;
        if !reports.iter().any(|(known, _)| *known == reporter) {
            let message = format!("a framework reports a fault: {cause:?}");
            effects.push(Effect::Log { is_warning: true, message });
        }
        reports.retain(|(known, at)| *known != reporter && world.now < *at + REPORT_LIFETIME);
        reports.push((reporter, world.now));
        if reports.len() >= REPORTERS_TO_DRAIN {
            reports.clear();
            let reason =
                format!("{REPORTERS_TO_DRAIN} frameworks reported a fault; the last said: {cause}");
            self.want_drain(world, Evidence::Failures, reason, effects);
        }
    }

    fn want_drain(
        &mut self,
        world: &World,
        evidence: Evidence,
        reason: String,
        effects: &mut Vec<Effect>,
    ) {
        if self.record.drained.is_some() || self.record.is_gone() {
            return;
        }
        let reason = text::cut_message(reason);
        match &mut self.faults.wanted_drain {
            // Only a check that passes can clear a node whose health check has failed.
            Some(wanted)
                if wanted.evidence == Evidence::HealthCheck && evidence != wanted.evidence => {}
            Some(wanted) => {
                wanted.evidence = evidence;
                wanted.reason = reason;
            }
            None => {
                let wanted = WantedDrain { evidence, reason, was_refused: false };
                self.faults.wanted_drain = Some(Box::new(wanted));
            }
        }
        self.publish(world, effects);
        self.ask_for_drain(effects);
    }

    /// A drain that was refused is asked for again at each heartbeat, since the limit may have room.
    pub(super) fn ask_for_drain(&mut self, effects: &mut Vec<Effect>) {
        if self.faults.wanted_drain.is_some() && !self.faults.is_asking {
            self.faults.is_asking = true;
            effects.push(Effect::RequestDrain);
        }
    }

    pub(super) fn drain_answered(
        &mut self,
        world: &World,
        is_allowed: bool,
        effects: &mut Vec<Effect>,
    ) {
        self.faults.is_asking = false;
        if self.record.drained.is_some() || self.record.is_gone() {
            self.faults.wanted_drain = None;
        }
        if is_allowed {
            if let Some(wanted) = self.faults.wanted_drain.take() {
                let message = format!("the node is drained: {:?}", wanted.reason);
                effects.push(Effect::Log { is_warning: true, message });
                self.record.set_drained(Some(wanted.reason), Some(wanted.evidence));
                self.store_record(AfterCommit::Nothing, effects);
            }
            // The limit counts it as drained from its answer on, and must hear if it is not.
            self.faults.service = Service::DrainedAutomatically;
        } else if let Some(wanted) = &mut self.faults.wanted_drain
            && !wanted.was_refused
        {
            wanted.was_refused = true;
            let message = format!("the node is {:?}", self.faults.warning().unwrap_or_default());
            effects.push(Effect::Log { is_warning: true, message });
        }
        if self.is_listed() {
            self.publish(world, effects);
        }
    }

    /// Tells the limit on automatic drains how the node counts, if that has changed.
    pub(super) fn report_service(&mut self, is_up: bool, effects: &mut Vec<Effect>) {
        let service = if is_up {
            Service::Up
        } else if self.record.drained_for.is_some() && !self.record.is_gone() {
            Service::DrainedAutomatically
        } else {
            Service::Out
        };
        if service != self.faults.service && !self.faults.is_asking {
            self.faults.service = service;
            effects.push(Effect::Service(service));
        }
    }
}
