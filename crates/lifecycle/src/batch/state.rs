//! All that a batch job's machine holds.

use std::collections::VecDeque;

use rota_model::ask::AskId;
use rota_model::view::{JobView, Reason};
use rota_model::{Moment, Resources};

use super::avoidance::Avoidance;
use super::journal::Journal;
use super::units::Units;
use crate::broker::Placement;
use crate::job::{Amendment, Job, LiveJob, Parents, Payload};
use crate::reply::Outcome;

/// The state machine of a batch job. It asks for grants, launches a unit on each set of them, and
/// stores what comes of that. See [`crate::Machine`] for how to drive it.
pub struct BatchJob {
    pub(super) job: Job,
    pub(super) parents: Parents,
    pub(super) units: Units,
    pub(super) demand: Demand,
    pub(super) payload: PayloadState,
    pub(super) journal: Journal,
    /// When to check that its tasks have started in time for its deadline.
    pub(super) deadline_check: Option<Moment>,
    /// When a wait for the clock ends.
    pub(super) time_check: Option<Moment>,
    /// An amendment about whose time limit the scheduler has been asked, and who waits for it.
    pub(super) retiming: Option<Box<(Amendment, Outcome<()>)>>,
    pub(super) list_stage: ListStage,
    /// Set by its first failure.
    pub(super) avoidance: Option<Box<Avoidance>>,
    /// The ask id for the next grant that it adopts. These count down, and the scheduler's count up.
    pub(super) next_adopted_ask: AskId,
}

/// What the job has asked of the scheduler, and has not used yet.
#[derive(Default)]
pub(super) struct Demand {
    /// How many units the scheduler owes it grants for.
    pub(super) asked: u64,
    /// The grants for one unit each, that wait for the payload or for the mark.
    pub(super) in_hand: VecDeque<Vec<Placement>>,
    /// The memory that it asks for, if `--retry-mem` has raised that above the job's own.
    pub(super) raised_memory_mib: Option<u64>,
    /// Withdrawals that the scheduler has not confirmed. A grant that comes meanwhile is not wanted.
    pub(super) withdrawals: u32,
}

/// What is under way for its `--list-at-start`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ListStage {
    Idle,
    Reading,
    Storing,
}

/// Whether the job has what it needs to launch.
pub(super) enum PayloadState {
    Unread,
    Reading,
    /// The store could not be read. It is tried again at this moment.
    Postponed(Moment),
    Read(Box<Payload>),
}

impl BatchJob {
    pub fn new(live: LiveJob) -> Self {
        let LiveJob { job, backlog, parents } = live;
        Self {
            units: Units::new(backlog, job.record.tasks_per_unit()),
            journal: Journal::new(&job.progress),
            job,
            parents,
            demand: Demand::default(),
            payload: PayloadState::Unread,
            deadline_check: None,
            time_check: None,
            retiming: None,
            list_stage: ListStage::Idle,
            avoidance: None,
            next_adopted_ask: AskId::MAX,
        }
    }

    pub(super) fn view(&self) -> JobView {
        let tasks_per_unit = u64::from(self.job.record.tasks_per_unit());
        let running = self.units.active_count() as u64 * tasks_per_unit;
        let mut view = self.job.view(running);
        if !self.job.has_ended() {
            let awaits_nodes = running == 0 && !self.units.unaccounted().is_empty();
            let blocked = self.job.blocked_by(&self.parents);
            view.reason = blocked
                .or(awaits_nodes.then_some(Reason::SafeMode))
                .or(self.units.is_held_back().then_some(Reason::Dependency));
            view.estimated_start = self.parents.known_end().filter(|_| !self.job.progress.held);
        }
        view
    }

    pub(super) fn may_start_units(&self) -> bool {
        // Tasks that have not been found yet may be running, and would count against the limit.
        let may_pass_max_running =
            self.job.record.spec.max_running.is_some() && !self.units.unaccounted().is_empty();
        self.job.blocked_by(&self.parents).is_none()
            && !self.job.progress.cancelling
            && self.list_stage != ListStage::Storing
            && !may_pass_max_running
    }

    /// What each grant is for: the job's own resources, or those with more memory.
    pub(super) fn resources(&self, raised_memory_mib: Option<u64>) -> Resources {
        let mut resources = self.job.record.spec.shape.resources.clone();
        if let Some(memory_mib) = raised_memory_mib {
            resources.amount.memory_mib = resources.amount.memory_mib.max(memory_mib);
        }
        resources
    }
}
