//! The manager's planner, as a replay uses it.

use std::sync::Arc;

use rota_model::config::Config;
use rota_model::{Name, ReservationId, Timestamp};
use rota_plan::{Application, DeadlineRequest, Input, JobNeeds, Planner, Requester, Role};
use rota_scheduler::{Request, Scheduler};

/// Books a reservation for each job with a deadline, and keeps the scheduler in step with them.
pub(crate) struct Reserver {
    planner: Planner,
    /// Something was booked or given back since the last tick.
    has_changed: bool,
}

/// A job that wants its deadline promised.
pub(crate) struct DeadlineJob<'a> {
    pub(crate) user: &'a Name,
    pub(crate) pool: Option<Name>,
    pub(crate) request: &'a Request,
    /// How many tasks, or gangs, it has.
    pub(crate) tasks: u64,
    pub(crate) deadline: i64,
}

impl Reserver {
    pub(crate) fn new(config: &Config) -> Self {
        Self {
            planner: Planner::new(Arc::new(config.clone()), ReservationId(0), []),
            has_changed: false,
        }
    }

    /// The job's reservation, unless it is refused. Every user of a trace may reserve.
    pub(crate) fn reserve(
        &mut self,
        now: i64,
        job: DeadlineJob<'_>,
        scheduler: &mut Scheduler,
    ) -> Option<ReservationId> {
        let needs = JobNeeds {
            shape: job.request.shape.clone(),
            gang: job.request.gang,
            exclude: job.request.exclude.clone(),
            pool: job.pool,
            units: job.tasks,
            ..JobNeeds::default()
        };
        let mut request = DeadlineRequest::new(&[vec![needs]]).request;
        request.deadline = Timestamp(job.deadline);
        let requester = Requester { user: job.user.clone(), role: Role::Admin };
        let input = Input::Reserve(Box::new(Application::new(requester, request)));
        self.has_changed = true;
        self.planner.drive(Timestamp(now), input, scheduler)?.ok()?.id
    }

    pub(crate) fn give_back(&mut self, now: i64, id: ReservationId, scheduler: &mut Scheduler) {
        self.has_changed = true;
        self.planner.drive(Timestamp(now), Input::GiveBack(id), scheduler);
    }

    pub(crate) fn next_wakeup(&self) -> Option<i64> {
        self.planner.next_wakeup().map(|wakeup| wakeup.0)
    }

    /// No node of a trace comes or goes, so the planner ticks only when its own state calls for it.
    pub(crate) fn tick_if_due(&mut self, now: i64, scheduler: &mut Scheduler) {
        if self.has_changed || self.next_wakeup().is_some_and(|wakeup| wakeup <= now) {
            self.has_changed = false;
            self.planner.drive(Timestamp(now), Input::Tick, scheduler);
        }
    }
}
