//! After a restart: adopting the processes that nodes report, and deciding about the rest.

use rota_model::Name;
use rota_model::report::HistoryEvent;
use rota_model::view::{Reason, State};
use rota_protocol::agent::{Exit, Held, StopCause};

use super::attempt::{Attempt, Phase};
use super::state::BatchJob;
use super::units::{Unit, UnitState};
use crate::allocation::{Allocation, Slot, placement_of};
use crate::broker::{Adopted, SessionUpdate};
use crate::job::Effect;
use crate::machine::World;
use crate::records::TaskRecord;
use crate::recovery::Losses;

const NODE_LOST: &str = "its node was lost";

impl BatchJob {
    /// Adopts a reported process if it is of the very attempt that its unit expects to hear of.
    /// Says whether it did.
    pub(super) fn adopt(
        &mut self,
        world: &World,
        node: Name,
        held: &Held,
        effects: &mut Vec<Effect>,
    ) -> bool {
        let Some(position) = self.job.record.tasks.position_of(held.tag.index) else {
            return false;
        };
        let unit = self.units.unit_of(position);
        let slot = Slot { step: held.tag.process.step, rank: held.tag.member };
        if !self.expects(unit, slot, held) {
            return false;
        }
        if self.units.attempt(unit).is_none() {
            self.begin_found_attempt(unit, held);
        }
        if self.units.holder_of_grant(held.tag.process.grant).is_none() {
            self.adopt_grant(world, unit, node, held, effects);
        }

        if !self.adopt_into_step(unit, slot, held) {
            return false;
        }
        let attempt = self.units.attempt_mut(unit).expect("the attempt has begun");
        attempt.allocation.add_process(slot);
        if let Some(cause) = attempt.stop_cause() {
            attempt.allocation.stop(slot, cause, effects);
        }
        if slot.step == 0 {
            attempt.ranks_started += 1;
            if attempt.ranks_started == self.job.record.grants_per_unit() {
                self.units.account_for(unit);
                self.journal.touch();
            }
        }
        true
    }

    fn expects(&self, unit: u32, slot: Slot, held: &Held) -> bool {
        let Some(Unit { state, records }) = self.units.get(unit) else { return false };
        match state {
            UnitState::Ready | UnitState::Storing => false,
            UnitState::Unknown => {
                slot.rank < self.job.record.grants_per_unit()
                    && held.tag.attempt == expected_attempt(&records[0])
            }
            UnitState::Active(attempt) => {
                let allocation = &attempt.allocation;
                let fits_its_rank = match allocation.grant(slot.rank) {
                    Some(placement) => placement.grant == held.tag.process.grant,
                    None => slot.rank < self.job.record.grants_per_unit(),
                };
                // A step may be reported just after the rank that made its attempt whole.
                let is_missing = slot.step > 0 && allocation.grant(slot.rank).is_some()
                    || matches!(attempt.phase, Phase::PartlyFound { .. });
                held.tag.attempt == allocation.attempt
                    && fits_its_rank
                    && is_missing
                    && !allocation.has_process(slot)
            }
        }
    }

    fn begin_found_attempt(&mut self, unit: u32, held: &Held) {
        let records = self.units.take(unit).expect("the unit is unknown").records;
        let is_cancelled = self.job.progress.cancelling || records[0].cancelling;
        let phase = Phase::PartlyFound { stop: is_cancelled.then_some(StopCause::Cancelled) };
        let mut resources = self.resources(records[0].raised_memory_mib);
        if let Some(amount) = &records[0].running_with {
            resources.amount = **amount;
        }
        let allocation = Allocation::new(held.tag.attempt, resources);
        let attempt = Attempt::new(phase, allocation, held.started_at);
        self.units.put(unit, Unit { state: UnitState::Active(Box::new(attempt)), records });
    }

    fn adopt_grant(
        &mut self,
        world: &World,
        unit: u32,
        node: Name,
        held: &Held,
        effects: &mut Vec<Effect>,
    ) {
        let placement = placement_of(held, node, self.next_adopted_ask);
        self.next_adopted_ask -= 1;
        let attempt = self.units.attempt(unit).expect("the attempt has begun");
        let mut request = self.request(None);
        request.shape.resources = attempt.allocation.resources.clone();
        let adopted = Adopted {
            request,
            placement: placement.clone(),
            since: world.now.before(held.running_for),
        };
        effects.push(Effect::Scheduler(SessionUpdate::Adopt(Box::new(adopted))));
        self.add_grant(unit, held.tag.member, placement);
        // The last manager may have stored a new limit, and crashed before it told the keeper.
        self.send_time_limit(unit, held.tag.member, effects);
    }

    /// Decides about every unit that no node has reported, or not whole.
    pub(super) fn recovered(&mut self, world: &World, losses: &Losses, effects: &mut Vec<Effect>) {
        let any_work_was_lost = losses.any_since(self.job.progress.epoch);
        for unit in self.units.unaccounted().clone() {
            if self.units.attempt(unit).is_some() {
                self.give_up_partial_gang(world, unit, effects);
            } else {
                self.resolve_unknown(world, unit, losses, any_work_was_lost);
            }
            self.journal.hurry();
        }
    }

    fn give_up_partial_gang(&mut self, world: &World, unit: u32, effects: &mut Vec<Effect>) {
        let attempt = self.units.attempt_mut(unit).expect("the unit is partly found");
        if attempt.failure.is_none() {
            let lost = Exit { lost: true, message: Some(NODE_LOST.to_owned()), ..Exit::default() };
            attempt.failure = Some(Box::new(lost));
        }
        self.stop(world, unit, StopCause::Gang, effects);
        self.units.account_for(unit);
        self.conclude_if_over(world, unit, effects);
    }

    /// A unit that no node has either never started, or was lost with a node.
    fn resolve_unknown(
        &mut self,
        world: &World,
        unit: u32,
        losses: &Losses,
        any_work_was_lost: bool,
    ) {
        let mut records = self.units.take(unit).expect("the unit is unknown").records;
        let launch_was_stored = records[0].status.state == State::Running;
        // Only a `--no-requeue` launch is stored. Any other may have been made on any node.
        let may_have_run = any_work_was_lost && !self.job.record.spec.no_requeue;
        let is_cancelled = records[0].cancelling;
        let size_was_stored = records[0].running_with.take().is_some();
        if !launch_was_stored && !may_have_run && !is_cancelled && !size_was_stored {
            return self.units.put(unit, Unit { state: UnitState::Ready, records });
        }

        let stored_launch_was_lost = launch_was_stored
            && records.iter().any(|record| match &record.status.node {
                Some(node) => losses.on_node_since(node, record.epoch),
                None => true,
            });
        for record in &mut records {
            let status = &mut record.status;
            if may_have_run {
                // So that a process on the far side of a partition is never taken for the next.
                status.attempt += 1;
            }
            if is_cancelled {
                status.state = State::Cancelled;
                status.reason = None;
            } else if stored_launch_was_lost {
                status.state = State::Failed;
                status.reason = Some(Reason::NodeLost);
            } else if launch_was_stored {
                status.state = State::Pending;
            } else if may_have_run {
                status.reason = Some(Reason::NodeLost);
            }
            record.cancelling = false;
        }
        if stored_launch_was_lost && !is_cancelled {
            self.job.note_failure(unit, Some(Reason::NodeLost), None, Some(NODE_LOST));
        }
        if may_have_run && !is_cancelled {
            let message = "not found after a restart, and queued again".to_owned();
            let index = self.job.index_at(unit);
            let past = self.job.progress.past_mut();
            past.note_of_task(world.wall, HistoryEvent::NodeLost, index, message);
        }
        self.store_results(unit, records);
    }
}

/// The number of the attempt that may be running. Only a `--no-requeue` launch is in the record.
fn expected_attempt(record: &TaskRecord) -> u32 {
    match record.status.state {
        State::Running => record.status.attempt,
        _ => record.status.attempt + 1,
    }
}
