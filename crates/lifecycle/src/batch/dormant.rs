//! A batch job that has only ever waited, in a third of the memory of its machine.

use super::state::{BatchJob, ListStage, PayloadState};
use crate::job::{Backlog, Job, LiveJob, Parents};
use crate::machine::Machine;

/// All that such a job knows. The rest of its machine is as [`BatchJob::new`] makes it.
pub struct DormantJob {
    job: Job,
    parents: Parents,
    /// How many units the scheduler owes it grants for.
    asked: u64,
}

impl BatchJob {
    /// Whether [`Self::into_dormant`] would lose nothing.
    pub fn can_be_dormant(&self) -> bool {
        let demand = &self.demand;
        !self.job.has_ended()
            && self.job.progress.mark == 0
            && self.units.are_untouched(self.job.record.tasks.count())
            && self.journal.is_idle()
            && self.journal.written == self.job.progress
            && self.next_deadline().is_none()
            && self.list_stage == ListStage::Idle
            && matches!(self.payload, PayloadState::Unread)
            && self.retiming.is_none()
            && demand.in_hand.is_empty()
            && demand.withdrawals == 0
    }

    pub fn into_dormant(self) -> DormantJob {
        DormantJob { job: self.job, parents: self.parents, asked: self.demand.asked }
    }
}

impl DormantJob {
    /// The machine as it was. It has been started already.
    pub fn wake(self) -> BatchJob {
        let Self { job, parents, asked } = self;
        let backlog = Backlog::untouched(&job.record.tasks);
        let mut machine = BatchJob::new(LiveJob { job, backlog, parents });
        machine.demand.asked = asked;
        machine
    }
}
