//! Which of a job's tasks are left, by position. A task becomes an object only when it starts.

use std::collections::{BTreeMap, BTreeSet};

use rota_model::JobId;
use rota_protocol::Failure;

use crate::records::{JobRecord, Progress, TaskRecord, keys};
use crate::storage::Storage;

#[derive(Default)]
pub(crate) struct Backlog {
    /// Tasks from here on have never started...
    next: u32,
    /// ...and these of them have been cancelled.
    skipped: BTreeSet<u32>,
    /// Every task before `next` that has not ended for good.
    pub(super) open: BTreeMap<u32, TaskRecord>,
    /// Those of them that wait for a grant.
    pub(super) ready: BTreeSet<u32>,
    /// Those that may be running on a node that has not reported since the restart.
    pub(super) unknown: BTreeSet<u32>,
}

impl Backlog {
    pub(crate) async fn read(
        storage: &Storage,
        id: JobId,
        job: &JobRecord,
        progress: &Progress,
    ) -> Result<Self, Failure> {
        let mut backlog = Self { next: progress.mark, ..Self::default() };
        let is_untouched = progress.mark == 0 && progress.cancelled == 0;
        let Some(first) = job.tasks.index_at(progress.settled_below).filter(|_| !is_untouched)
        else {
            return Ok(backlog);
        };
        let mut unseen = progress.settled_below;
        let visit = |_: &[u8], task: TaskRecord| {
            let Some(position) = job.tasks.position_of(task.view.index) else { return };
            backlog.open.extend(
                (unseen..position.min(progress.mark)).map(|it| (it, TaskRecord::default())),
            );
            unseen = position + 1;
            match (task.view.state.is_finished(), position < progress.mark) {
                (true, false) => _ = backlog.skipped.insert(position),
                (false, true) => _ = backlog.open.insert(position, task),
                _ => {}
            }
        };
        storage.each(&keys::of_job(keys::TASKS, id), &keys::task(id, first), visit).await?;
        backlog
            .open
            .extend((unseen..progress.mark).map(|position| (position, TaskRecord::default())));
        backlog.unknown = backlog.open.keys().copied().collect();
        Ok(backlog)
    }

    pub(crate) fn with_nothing_running(mut self) -> Self {
        self.ready = std::mem::take(&mut self.unknown);
        self
    }

    /// How many of `total` tasks could start now.
    pub(super) fn startable(&self, total: u32) -> u64 {
        self.ready.len() as u64 + u64::from(total - self.next) - self.skipped.len() as u64
    }

    /// The task that starts next: one that runs again, or else a fresh one.
    pub(super) fn peek(&mut self, total: u32) -> Option<u32> {
        while self.skipped.remove(&self.next) {
            self.next += 1;
        }
        self.ready.first().copied().or((self.next < total).then_some(self.next))
    }

    /// `position` must be what [`Self::peek`] gave.
    pub(super) fn start(&mut self, position: u32) {
        if !self.ready.remove(&position) {
            self.open.insert(position, TaskRecord::default());
            self.next = position + 1;
        }
    }

    /// Ends a task that is not running, and gives its record. `None` if it has ended already.
    pub(super) fn strike(&mut self, position: u32) -> Option<TaskRecord> {
        if position >= self.next {
            return self.skipped.insert(position).then(TaskRecord::default);
        }
        self.ready.remove(&position);
        self.unknown.remove(&position);
        self.open.remove(&position)
    }

    pub(super) fn settled_below(&self) -> u32 {
        self.open.first_key_value().map_or(self.next, |(&position, _)| position)
    }
}
