//! A stand-in for a member: a queue in front of some slots, with a store that never fails.

use std::collections::BTreeMap;

use rota_model::view::{JobView, Reason, State, TaskCounts, TaskView};
use rota_model::{JobId, Moment, TaskIndex, Timestamp};
use rota_protocol::calls::{Action, Room, Submit};
use rota_protocol::{Failure, failure};
use uuid::Uuid;

use crate::job::{PartReport, PartSync, Target};

/// Runs tasks of one CPU in order. Each takes as many milliseconds as its job's name says.
#[derive(Default)]
pub(super) struct ModelMember {
    pub(super) slots: u64,
    pub(super) parts: Vec<Part>,
    keys: BTreeMap<Uuid, usize>,
}

pub(super) struct Part {
    /// The id of the router's job.
    pub(super) job: JobId,
    run_ms: i64,
    is_held: bool,
    pub(super) tasks: Vec<TaskView>,
}

impl ModelMember {
    pub(super) fn new(slots: u64) -> Self {
        Self { slots, ..Self::default() }
    }

    pub(super) fn count(&self, state: State) -> u64 {
        self.parts.iter().flat_map(|part| &part.tasks).filter(|task| task.state == state).count()
            as u64
    }

    pub(super) fn room(&self) -> Room {
        Room { now: self.slots.saturating_sub(self.count(State::Running)), when_idle: self.slots }
    }

    /// Ends and starts tasks. Gives the parts that have changed, and notes each start.
    pub(super) fn advance(
        &mut self,
        now: Moment,
        starts: &mut Vec<(JobId, TaskIndex)>,
    ) -> Vec<JobId> {
        let mut changed = Vec::new();
        for (part, id) in self.parts.iter_mut().zip(0..) {
            for task in part.tasks.iter_mut().filter(|task| task.state == State::Running) {
                if task.started_at.is_some_and(|start| start.0 + part.run_ms <= now.0) {
                    task.state = State::Succeeded;
                    task.finished_at = Some(Timestamp(now.0));
                    changed.push(JobId(id));
                }
            }
        }
        let mut free = self.room().now;
        for (part, id) in self.parts.iter_mut().zip(0..).filter(|(part, _)| !part.is_held) {
            for task in part
                .tasks
                .iter_mut()
                .filter(|task| task.state == State::Pending)
                .take(free as usize)
            {
                task.state = State::Running;
                task.attempt = 1;
                task.started_at = Some(Timestamp(now.0));
                starts.push((part.job, task.index));
                changed.push(JobId(id));
                free -= 1;
            }
        }
        changed.dedup();
        changed
    }

    pub(super) fn sync(&mut self, sync: &PartSync) -> Result<Box<PartReport>, Failure> {
        let place = match &sync.target {
            Target::Known(job) => job.0 as usize,
            Target::ToSubmit(submit) => self.submit(submit)?,
        };
        let part = &mut self.parts[place];
        part.cancel(|task| sync.cancelled_tasks.contains(&task.index));
        let waiting = part.tasks.iter_mut().filter(|task| task.state == State::Pending);
        for task in waiting.take(sync.take_back.min(u32::MAX.into()) as usize) {
            task.state = State::Cancelled;
            task.reason = Some(Reason::Resources);
        }
        let job = part.view(JobId(place as u64));
        match sync.correction(&job) {
            Some(Action::Cancel) => part.cancel(|_| true),
            Some(action) => part.is_held = action == Action::Hold,
            None => {}
        }
        let tasks =
            part.tasks.iter().filter(|task| task.index >= sync.first_open).cloned().collect();
        Ok(Box::new(PartReport { job, tasks }))
    }

    /// Cancels a part that was given up, or takes its key from a submit that is late.
    pub(super) fn cancel_orphan(&mut self, key: Uuid) {
        let place = *self.keys.entry(key).or_insert_with(|| {
            self.parts.push(Part { job: JobId(0), run_ms: 0, is_held: false, tasks: Vec::new() });
            self.parts.len() - 1
        });
        self.parts[place].cancel(|_| true);
    }

    fn submit(&mut self, submit: &Submit) -> Result<usize, Failure> {
        if self.slots == 0 {
            return Err(failure!(Refused, "the job could never run"));
        }
        let spec = &submit.job.spec;
        Ok(*self.keys.entry(submit.nonce.unwrap()).or_insert_with(|| {
            let indexes = spec.array.as_ref().map_or(vec![0], |tasks| tasks.iter().collect());
            self.parts.push(Part {
                job: submit.job.command.alias.unwrap(),
                run_ms: spec.name.parse().unwrap(),
                is_held: spec.hold,
                tasks: indexes
                    .into_iter()
                    .map(|index| TaskView { index, ..TaskView::default() })
                    .collect(),
            });
            self.parts.len() - 1
        }))
    }
}

impl Part {
    fn cancel(&mut self, is_meant: impl Fn(&TaskView) -> bool) {
        for task in self.tasks.iter_mut().filter(|task| !task.state.is_finished() && is_meant(task))
        {
            task.state = State::Cancelled;
        }
    }

    fn view(&self, id: JobId) -> JobView {
        let mut tasks = TaskCounts::default();
        for task in &self.tasks {
            *tasks.of(task.state) += 1;
        }
        let state =
            if tasks.finished() == tasks.total() { State::Succeeded } else { State::Running };
        JobView {
            id,
            state,
            tasks,
            reason: self.is_held.then_some(Reason::Held),
            ..JobView::default()
        }
    }
}
