//! From an exit to a task's result, and from the last result to the job's.

use rota_model::ProcessId;
use rota_model::view::{Reason, State};
use rota_protocol::agent::{Exit, StopCause};

use super::attempt::{Attempt, Phase, Verdict};
use super::avoidance::node_of_failure;
use super::demand::release;
use super::state::{BatchJob, Demand};
use super::units::{Unit, UnitState};
use crate::allocation::Slot;
use crate::broker::SessionUpdate;
use crate::job::Effect;
use crate::machine::World;
use crate::records::{TaskRecord, TaskStatus};

impl BatchJob {
    /// Tells an active unit to stop. The first cause stands, unless a cancel follows it.
    pub(super) fn stop(
        &mut self,
        world: &World,
        unit: u32,
        cause: StopCause,
        effects: &mut Vec<Effect>,
    ) {
        let attempt = self.units.attempt_mut(unit).expect("only an active unit is stopped");
        if let Some(earlier) = attempt.stop_cause()
            && (earlier == cause || cause != StopCause::Cancelled)
        {
            return;
        }
        match attempt.phase {
            Phase::Starting => {
                attempt.phase = Phase::Stopping(cause);
                attempt.failure = Some(Box::new(Exit { stopped: Some(cause), ..Exit::default() }));
            }
            Phase::PartlyFound { .. } => attempt.phase = Phase::PartlyFound { stop: Some(cause) },
            Phase::Running | Phase::Stopping(_) => attempt.phase = Phase::Stopping(cause),
        }
        attempt.allocation.stop_all(cause, effects);
        if let Some(steps) = &mut attempt.steps {
            steps.refuse_waiting(effects);
        }
        self.conclude_if_over(world, unit, effects);
    }

    pub(super) fn exited(
        &mut self,
        world: &World,
        process: ProcessId,
        exit: Box<Exit>,
        effects: &mut Vec<Effect>,
    ) {
        // It may be of an attempt from before `rota retry`.
        let Some((unit, rank)) = self.units.holder_of_grant(process.grant) else { return };
        let slot = Slot { step: process.step, rank };
        let attempt = self.units.attempt_mut(unit).expect("the holder of a grant is active");
        let is_news = attempt.allocation.record_exit(slot, exit, effects);
        if is_news && slot.step == 0 {
            self.rank_exited(world, unit, rank, effects);
        } else if is_news {
            self.step_process_exited(world, unit, slot, effects);
        }
        self.conclude_if_over(world, unit, effects);
    }

    /// A rank that fails takes the others with it, and the last rank takes the steps.
    fn rank_exited(&mut self, world: &World, unit: u32, rank: u32, effects: &mut Vec<Effect>) {
        let attempt = self.units.attempt_mut(unit).expect("the unit is active");
        let exit = attempt.allocation.exit(Slot { step: 0, rank }).expect("it has just exited");
        let has_failed = !exit.succeeded();
        if has_failed && exit.stopped != Some(StopCause::Gang) && attempt.failure.is_none() {
            attempt.failure = Some(Box::new(exit.clone()));
        }
        attempt.ranks_exited += 1;
        let was_the_last = attempt.ranks_exited == self.job.record.grants_per_unit();
        if has_failed || was_the_last || self.job.record.spec.leader_only {
            self.stop(world, unit, StopCause::Gang, effects);
        } else {
            self.leave_gang_world(world, unit, rank, effects);
        }
    }

    /// Notes how an attempt has gone on its node. A gang's failure is not one node's, and a
    /// reservation has chosen its nodes already.
    fn learn_from(&mut self, world: &World, status: &TaskStatus, effects: &mut Vec<Effect>) {
        let spec = &self.job.record.spec;
        if spec.gang.is_some() || spec.reservation.is_some() {
            return;
        }
        if let Some(node) = node_of_failure(status) {
            let good_attempts = self.job.progress.succeeded + self.units.active_count() as u64;
            if self.avoidance.get_or_insert_default().note_failure(world.now, node, good_attempts) {
                self.ask_afresh(effects);
            }
        } else if status.state == State::Succeeded
            && let (Some(avoidance), Some(node)) = (&mut self.avoidance, &status.node)
        {
            avoidance.note_success(node);
        }
    }

    /// Ends the unit's attempt if nothing of it runs. Its grants are freed at once, and all else
    /// waits until the result is stored.
    pub(super) fn conclude_if_over(&mut self, world: &World, unit: u32, effects: &mut Vec<Effect>) {
        if !self.units.attempt(unit).is_some_and(Attempt::is_over) {
            return;
        }
        self.close_steps(world, unit, effects);
        let Some(Unit { state: UnitState::Active(attempt), mut records }) = self.units.take(unit)
        else {
            unreachable!("the unit has an attempt")
        };
        release(attempt.allocation.grants().map(|(_, placement)| placement), effects);
        for (node, process) in attempt.allocation.processes() {
            self.journal.then_forget(node, process);
        }

        let verdict = attempt.verdict(&self.job, &records[0]);
        if let (Verdict::End(State::Failed), Some(exit)) = (verdict, &attempt.failure) {
            self.job.note_failure(unit, exit.reason(), exit.code, exit.message.as_deref());
        }
        for (record, rank) in records.iter_mut().zip(0..) {
            record.replace_status(attempt.final_status(&self.job, unit, rank, verdict, world.wall));
            record.cancelling = false;
            if attempt.failure.as_ref().is_some_and(|exit| exit.node_at_fault) {
                record.node_faults = record.node_faults.saturating_add(1);
            }
            if verdict == Verdict::Retry {
                record.retries_used += 1;
                let raised = attempt.raised_memory_mib(&self.job);
                record.raised_memory_mib = raised.or(record.raised_memory_mib);
            }
        }
        if !matches!(verdict, Verdict::End(_)) {
            self.job.progress.past_mut().note_restart(world.wall, &records[0].status);
        }
        self.learn_from(world, &records[0].status, effects);
        self.store_results(unit, records);
    }

    /// Stores a unit that has been taken out. It has ended for good, or runs again once it is stored.
    pub(super) fn store_results(&mut self, unit: u32, mut records: Vec<TaskRecord>) {
        for (record, position) in records.iter_mut().zip(unit..) {
            record.status.index = self.job.index_at(position);
            self.job.progress.count(&record.status);
            self.journal.store(self.job.id, record);
            self.journal.then_show(record.status.clone());
        }
        if records[0].status.state.is_finished() {
            return;
        }
        if records.iter().any(|record| record.status.reason == Some(Reason::NodeLost)) {
            self.put_at_risk("a task was lost with its node, and must start again");
        }
        self.units.put(unit, Unit { state: UnitState::Storing, records });
        self.journal.then_requeue(unit);
    }

    /// Marks a job with a deadline as likely to miss it. Only the first cause is kept.
    pub(super) fn put_at_risk(&mut self, cause: &str) {
        if self.job.record.spec.deadline.is_some() && self.job.progress.at_risk.is_none() {
            self.job.progress.at_risk = Some(cause.to_owned());
            self.journal.hurry();
        }
    }

    /// Ends the job once it has nothing to start, and nothing that runs or may be running.
    pub(super) fn end_if_done(&mut self, world: &World, effects: &mut Vec<Effect>) {
        let progress = &self.job.progress;
        if progress.has_reached_max_fails(&self.job.record) && !progress.cancelling {
            self.cancel_all(world, effects);
        }
        let is_idle = self.units.active_count() == 0 && self.units.unaccounted().is_empty();
        if is_idle && (self.job.has_nothing_to_start() || self.units.can_never_start()) {
            if let Some(gate) = self.units.gate() {
                gate.note_end(&self.job.record, &mut self.job.progress);
            }
            self.job.end(&self.parents, world.wall);
            self.abandon_retiming();
            self.demand = Demand::default();
            self.deadline_check = None;
            self.time_check = None;
            self.avoidance = None;
            self.journal.hurry();
            effects.push(Effect::Scheduler(SessionUpdate::Close));
        }
    }
}
