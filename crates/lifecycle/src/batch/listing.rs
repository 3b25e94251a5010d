//! How a batch job gets the tasks of its `--list-at-start`.

use super::state::{BatchJob, ListStage};
use super::units::Units;
use crate::broker::SessionUpdate;
use crate::job::{Backlog, Effect, Listing};
use crate::machine::World;

impl BatchJob {
    pub(super) fn ask_for_list_if_due(&mut self, effects: &mut Vec<Effect>) {
        if self.list_stage == ListStage::Idle && self.job.is_due_for_its_list(&self.parents) {
            self.list_stage = ListStage::Reading;
            effects.push(Effect::ReadList);
        }
    }

    pub(super) fn listed(&mut self, world: &World, read: Result<Box<Listing>, String>) {
        // It may have been read for the job as that was before `rota retry`.
        if self.list_stage != ListStage::Reading {
            return;
        }
        self.list_stage = ListStage::Idle;
        let Some(writes) = self.job.take_list(read, world.wall) else { return };
        self.units = Units::new(Backlog::untouched(&self.job.record.tasks), 1);
        self.list_stage = ListStage::Storing;
        for write in writes {
            self.journal.store_record(write);
        }
        self.journal.then_use_list();
    }

    /// The payload is read from the store, so no task may start before the list is there.
    pub(super) fn list_stored(&mut self, effects: &mut Vec<Effect>) {
        self.list_stage = ListStage::Idle;
        if !self.job.has_ended() {
            effects.push(Effect::Scheduler(SessionUpdate::Unblocked));
        }
    }
}
