//! What a job's owner can do to it.

use rota_model::TaskIndex;
use rota_model::view::{Reason, State};
use rota_protocol::agent::StopCause;
use rota_protocol::calls::Action;
use rota_protocol::{Failure, failure, not_running};

use super::state::BatchJob;
use super::units::UnitState;
use crate::allocation::Slot;
use crate::broker::SessionUpdate;
use crate::job::Effect;
use crate::machine::World;
use crate::records::TaskRecord;

/// More than a router puts in one part.
const MOST_GIVEN_BACK: u64 = 4096;

impl BatchJob {
    pub(super) fn control(
        &mut self,
        world: &World,
        task: Option<TaskIndex>,
        action: Action,
        effects: &mut Vec<Effect>,
    ) -> Result<(), Failure> {
        let position = self.job.position_for(task, action)?;
        match action {
            Action::Cancel => match position {
                Some(position) if !self.job.record.is_one_unit() => {
                    self.cancel_task(world, position, effects);
                }
                _ => self.cancel_all(world, effects),
            },
            Action::Hold => self.job.set_held(true, world.wall),
            Action::Release => {
                if self.job.progress.held {
                    self.job.set_held(false, world.wall);
                    effects.push(Effect::Scheduler(SessionUpdate::Unblocked));
                }
            }
            Action::Requeue => {
                let units = self.running_units(task, position)?;
                if self.job.record.spec.no_requeue {
                    let id = self.job.id;
                    return Err(failure!(Refused, "job {id} was submitted with --no-requeue"));
                }
                self.job.note_requeue(task, world.wall);
                for unit in units {
                    self.stop(world, unit, StopCause::Preempted, effects);
                }
            }
            Action::Signal(signal) => {
                for unit in self.running_units(task, position)? {
                    let is_meant = |slot: Slot| {
                        slot.step == 0 && position.is_none_or(|named| named == unit + slot.rank)
                    };
                    self.signal(unit, signal, is_meant, effects);
                }
            }
            Action::SignalSteps(signal) => {
                for unit in self.running_units(task, position)? {
                    self.signal(unit, signal, |slot| slot.step > 0, effects);
                }
            }
        }
        Ok(())
    }

    pub(super) fn cancel_all(&mut self, world: &World, effects: &mut Vec<Effect>) {
        self.job.progress.cancelling = true;
        self.journal.hurry();
        for unit in self.units.active_within(0..self.job.record.tasks.count()) {
            self.stop(world, unit, StopCause::Cancelled, effects);
        }
    }

    /// Cancels one task of an array, which is a unit of its own.
    fn cancel_task(&mut self, world: &World, unit: u32, effects: &mut Vec<Effect>) {
        match self.units.get(unit).map(|unit| &unit.state) {
            Some(UnitState::Active(_)) => {
                self.store_cancel(unit);
                self.stop(world, unit, StopCause::Cancelled, effects);
            }
            Some(UnitState::Unknown) => self.store_cancel(unit),
            Some(UnitState::Ready | UnitState::Storing) | None => self.end_as_cancelled(unit),
        }
    }

    /// The cancel is acknowledged before the task has ended, so it must outlast a restart.
    fn store_cancel(&mut self, unit: u32) {
        let record = &mut self.units.records_mut(unit)[0];
        record.status.index = self.job.index_at(unit);
        record.cancelling = true;
        self.journal.store(self.job.id, record);
    }

    /// Ends a unit that does not run, unless it has ended already.
    pub(super) fn end_as_cancelled(&mut self, unit: u32) {
        let Some(mut taken) = self.units.take(unit) else { return };
        for record in &mut taken.records {
            record.status.state = State::Cancelled;
            record.status.reason = None;
            record.cancelling = false;
        }
        self.store_results(unit, taken.records);
    }

    /// Ends units that wait, for a router that has room for them elsewhere. One that has used a retry
    /// stays, since another member would give it all of them again.
    pub(super) fn give_back(&mut self, units: u64) {
        if !self.job.record.spec.is_part {
            return;
        }
        let without_grants =
            self.units.startable().saturating_sub(self.demand.in_hand.len() as u64);
        for _ in 0..units.min(without_grants).min(MOST_GIVEN_BACK) {
            let Some(unit) = self.units.next_without_retries() else { return };
            let mut records = self.units.take(unit).expect("the unit waits").records;
            for TaskRecord { status, .. } in &mut records {
                status.state = State::Cancelled;
                status.reason = Some(Reason::Resources);
                status.message = Some("its router took it back, to start it elsewhere".to_owned());
            }
            self.store_results(unit, records);
        }
    }

    /// The active units that an action is for: that of the task at `position`, or all.
    fn running_units(
        &self,
        task: Option<TaskIndex>,
        position: Option<u32>,
    ) -> Result<Vec<u32>, Failure> {
        let range = match position {
            Some(position) => self.units.tasks_of(self.units.unit_of(position)),
            None => 0..self.job.record.tasks.count(),
        };
        let units = self.units.active_within(range);
        if units.is_empty() { Err(not_running(self.job.id, task)) } else { Ok(units) }
    }

    fn signal(
        &self,
        unit: u32,
        signal: i32,
        is_meant: impl Fn(Slot) -> bool,
        effects: &mut Vec<Effect>,
    ) {
        let attempt = self.units.attempt(unit).expect("the unit is active");
        attempt.allocation.signal(signal, is_meant, effects);
    }
}
