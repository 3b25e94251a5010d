//! The oracle: what callers were told, and what must therefore be true.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use fastrand::Rng;
use rota_model::job::JobSpec;
use rota_model::reservation::ReservationState;
use rota_model::view::{JobView, Reason, State, TaskView};
use rota_model::{Epoch, JobId, ReservationId, TaskIndex};
use rota_protocol::calls::GetReservation;

use crate::tests::harness::Harness;
use crate::tests::scripted_node::Launched;

/// What a job's tasks do if they are left alone.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Work {
    Succeeds,
    /// The first attempt of each fails, and it has no retries of its own.
    FailsOnce,
    Endless,
}

/// Everything that has been acknowledged, or seen.
pub(super) struct Ledger {
    is_destructive: bool,
    jobs: BTreeMap<JobId, Expected>,
    /// Each reservation, and whether its cancel was acknowledged.
    reservations: BTreeMap<ReservationId, bool>,
}

struct Expected {
    spec: JobSpec,
    work: Work,
    /// A cancel was sent, of the job or of a task, whatever came of it.
    may_be_cancelled: bool,
    /// The cancels that were acknowledged since the last retry. `None` is the whole job's.
    cancels: BTreeSet<Option<TaskIndex>>,
    retries_sent: usize,
    /// Each task's result, once that was seen, and how many launches there had been by then.
    results: BTreeMap<TaskIndex, (State, usize)>,
}

impl Ledger {
    pub(super) fn new(is_destructive: bool) -> Self {
        Self { is_destructive, jobs: BTreeMap::new(), reservations: BTreeMap::new() }
    }

    pub(super) fn pick_job(&self, rng: &mut Rng) -> Option<JobId> {
        // The latest are the likeliest to be running.
        let count = if rng.bool() { 2 } else { usize::MAX };
        rng.choice(self.jobs.keys().rev().take(count).copied())
    }

    pub(super) fn pick_reservation(&self, rng: &mut Rng) -> Option<ReservationId> {
        rng.choice(self.reservations.keys().copied())
    }

    pub(super) fn submitted(&mut self, job: JobId, spec: JobSpec, work: Work) {
        let expected = Expected {
            spec,
            work,
            may_be_cancelled: false,
            cancels: BTreeSet::new(),
            retries_sent: 0,
            results: BTreeMap::new(),
        };
        assert!(self.jobs.insert(job, expected).is_none(), "job id {job} was given out twice");
    }

    pub(super) fn cancelled(&mut self, job: JobId, task: Option<TaskIndex>, is_acknowledged: bool) {
        let expected = self.jobs.get_mut(&job).unwrap();
        expected.may_be_cancelled = true;
        if is_acknowledged {
            expected.cancels.insert(task);
        }
    }

    /// From now on, whatever did not succeed may run again. A gang may run again whole.
    pub(super) fn may_be_retried(&mut self, job: JobId) {
        let expected = self.jobs.get_mut(&job).unwrap();
        expected.retries_sent += 1;
        expected.cancels.clear();
        let is_gang = expected.spec.gang.is_some() && !expected.spec.leader_only;
        expected.results.retain(|_, (state, _)| *state == State::Succeeded && !is_gang);
    }

    pub(super) fn reserved(&mut self, id: ReservationId) {
        assert!(
            self.reservations.insert(id, false).is_none(),
            "reservation id {id} was given out twice"
        );
    }

    pub(super) fn reservation_cancelled(&mut self, id: ReservationId) {
        self.reservations.insert(id, true);
    }

    /// No acknowledged job is missing, and no result ever changes.
    pub(super) async fn observe(&mut self, harness: &Harness) {
        for (&job, expected) in &mut self.jobs {
            for task in harness.tasks(job).await {
                // A retry that was not answered may still take effect.
                let may_change = expected.retries_sent > 0
                    && (task.state != State::Succeeded || expected.spec.gang.is_some());
                if task.state.is_finished() && !may_change {
                    let launches = harness.network.launches.borrow().len();
                    expected.results.entry(task.index).or_insert((task.state, launches));
                }
                if let Some(&(state, _)) = expected.results.get(&task.index) {
                    assert_eq!(
                        task.state, state,
                        "the result of task {job}.{} changed",
                        task.index
                    );
                }
            }
        }
    }

    /// Waits for each acknowledged cancel of an endless job or task to end it, since nothing else
    /// can. Gives the endless jobs that are left.
    pub(super) async fn endless_jobs_to_cancel(&self, harness: &Harness) -> Vec<JobId> {
        let mut left = Vec::new();
        for (&job, expected) in self.jobs.iter().filter(|(_, job)| job.work == Work::Endless) {
            for &cancelled in &expected.cancels {
                let is_meant = |task: &&TaskView| cancelled.is_none_or(|index| index == task.index);
                let has_taken_effect = async || {
                    harness
                        .tasks(job)
                        .await
                        .iter()
                        .filter(is_meant)
                        .all(|task| task.state == State::Cancelled)
                };
                harness.until(has_taken_effect).await;
            }
            left.push(job);
        }
        left
    }

    pub(super) async fn check_the_end(&mut self, harness: &Harness) {
        for &job in self.jobs.keys() {
            harness.ended(job).await;
        }
        self.observe(harness).await;
        let launches = harness.launches();
        for (&job, expected) in &self.jobs {
            let view = harness.job(job).await;
            let tasks = harness.tasks(job).await;
            self.check_job(expected, &view, &tasks);
            for task in &tasks {
                self.check_task(job, expected, task, &launches);
            }
        }
        check_no_process_started_twice(&launches);
        for (&id, &is_cancelled) in &self.reservations {
            let (view, _) = harness.call(GetReservation { id }).await;
            assert!(!is_cancelled || view.state == Some(ReservationState::Cancelled), "{view:?}");
        }
    }

    fn check_job(&self, expected: &Expected, view: &JobView, tasks: &[TaskView]) {
        let count = |state| tasks.iter().filter(|task| task.state == state).count() as u64;
        assert_eq!(view.tasks.succeeded, count(State::Succeeded), "{view:?}");
        assert_eq!(view.tasks.failed, count(State::Failed), "{view:?}");
        assert_eq!(view.tasks.cancelled, count(State::Cancelled), "{view:?}");

        let was_interrupted = matches!(view.reason, Some(Reason::NodeLost | Reason::Preempted));
        let may_fail = expected.may_be_cancelled
            || (expected.work == Work::FailsOnce && view.reason == Some(Reason::ExitCode))
            || (was_interrupted && expected.spec.no_requeue && self.is_destructive);
        assert!(view.state == State::Succeeded || may_fail, "{view:?}");
    }

    fn check_task(&self, job: JobId, expected: &Expected, task: &TaskView, launches: &[Launched]) {
        let spec = &expected.spec;
        let is_its_own = |launch: &Launched| {
            let tag = &launch.tag;
            tag.job == job
                && tag.index == task.index
                && tag.process.step == 0
                && (tag.member == 0 || !spec.leader_only)
        };
        let mut own: Vec<(usize, &Launched)> =
            launches.iter().enumerate().filter(|(_, launch)| is_its_own(launch)).collect();
        if self.is_destructive && !spec.no_requeue {
            // A deposed leader may still launch on a node that the new one has given up. That
            // attempt is on the far side of a partition, and must only have a number of its own.
            let mut latest = Epoch(0);
            own.retain(|(_, launch)| {
                latest = latest.max(launch.tag.process.grant.epoch);
                launch.tag.process.grant.epoch == latest
            });
        }
        let attempts: Vec<u32> = own.iter().map(|(_, launch)| launch.tag.attempt).collect();
        let name = format!("task {job}.{}, with attempts {attempts:?}", task.index);

        assert!(
            attempts.is_sorted_by(|earlier, later| earlier < later),
            "an attempt ran twice in {name}"
        );
        let most_starts = if spec.no_requeue { 1 + expected.retries_sent } else { usize::MAX };
        assert!(attempts.len() <= most_starts, "a --no-requeue task started again in {name}");
        if task.state != State::Succeeded {
            return;
        }
        let (place, last) = *own.last().unwrap_or_else(|| panic!("{name} succeeded and never ran"));
        assert_eq!(last.tag.attempt, task.attempt, "{name}");
        // A leader is launched with all that its gang has on its node.
        if !spec.leader_only {
            assert_eq!(task.memory_mib, Some(last.amount.memory_mib), "{name}");
        }
        if let Some(&(_, launches_by_then)) = expected.results.get(&task.index) {
            assert!(place < launches_by_then, "{name} ran after it was seen to have ended");
        }
        if !self.is_destructive && spec.gang.is_none() && expected.retries_sent == 0 {
            assert_eq!(attempts.len() as u32, 1 + spec.retries, "{name}");
        }
    }
}

/// This covers steps, and the commands of frameworks.
fn check_no_process_started_twice(launches: &[Launched]) {
    let mut started = HashSet::new();
    for Launched { tag, .. } in launches {
        let ask = tag.ask.as_ref().map(|(ask, _)| *ask);
        let index = if tag.process.step == 0 { tag.index } else { 0 };
        let name = (tag.job, index, tag.attempt, tag.member, tag.process.step, ask);
        assert!(started.insert(name), "{tag:?} started twice");
    }
}
