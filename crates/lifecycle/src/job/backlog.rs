//! Which of a job's tasks are left. Tasks are known by position, which counts from 0.

use std::collections::{BTreeMap, BTreeSet};

use rota_model::{TaskIndex, TaskSet};

use super::gate::Gate;
use crate::records::{JobRecord, Progress, TaskRecord};

/// The tasks that have never started. They are a range, so ten million cost what ten do.
#[derive(Debug, Default)]
pub struct Unstarted {
    next: u32,
    total: u32,
    /// Positions after `next` that were cancelled, or started out of turn.
    taken: BTreeSet<u32>,
}

impl Unstarted {
    pub fn count(&self) -> u64 {
        u64::from(self.total - self.next).strict_sub(self.taken.len() as u64)
    }

    pub fn first(&self) -> Option<u32> {
        (self.next < self.total).then_some(self.next)
    }

    /// Every task before this position has started, or was cancelled.
    pub fn boundary(&self) -> u32 {
        self.next
    }

    pub fn contains(&self, position: u32) -> bool {
        (self.next..self.total).contains(&position) && !self.taken.contains(&position)
    }

    /// Takes a task out of the range, and says whether it was in it.
    pub fn remove(&mut self, position: u32) -> bool {
        if !(self.next..self.total).contains(&position) {
            return false;
        }
        if position > self.next {
            return self.taken.insert(position);
        }
        self.next += 1;
        while self.taken.remove(&self.next) {
            self.next += 1;
        }
        true
    }
}

/// The tasks of a job that have not ended, as the store knows them.
#[derive(Debug, Default)]
pub struct Backlog {
    pub unstarted: Unstarted,
    /// The others, by position. They are below the job's mark, so they may have been launched.
    pub open: BTreeMap<u32, TaskRecord>,
    /// The open tasks are known not to be running, as after `rota retry`.
    pub is_idle: bool,
    /// Which of them may start, if not all may.
    pub gate: Option<Box<Gate>>,
}

impl Backlog {
    /// That of a job with no task records.
    pub fn untouched(tasks: &TaskSet) -> Self {
        let unstarted = Unstarted { next: 0, total: tasks.count(), taken: BTreeSet::new() };
        Self { unstarted, open: BTreeMap::new(), is_idle: true, gate: None }
    }
}

/// Builds a [`Backlog`] from a job's task records, which it is given in order.
#[derive(Debug)]
pub struct BacklogReader {
    backlog: Backlog,
    mark: u32,
    /// The position after that of the last record.
    unread: u32,
}

impl BacklogReader {
    pub fn new(job: &JobRecord, progress: &Progress) -> Self {
        let total = job.tasks.count();
        let mark = progress.mark.min(total);
        let unstarted = Unstarted { next: mark, total, taken: BTreeSet::new() };
        let backlog = Backlog { unstarted, open: BTreeMap::new(), is_idle: false, gate: None };
        Self { backlog, mark, unread: progress.ended_below }
    }

    /// The index from which records must be read, or `None` if there are none that matter.
    pub fn first_index(job: &JobRecord, progress: &Progress) -> Option<TaskIndex> {
        let is_untouched = progress.mark == 0 && progress.cancelled == 0;
        if is_untouched { None } else { job.tasks.index_at(progress.ended_below) }
    }

    pub fn add(&mut self, job: &JobRecord, task: TaskRecord) {
        let Some(position) = job.tasks.position_of(task.status.index) else { return };
        self.open_unrecorded_below(position);
        self.unread = position + 1;
        if task.status.state.is_finished() {
            self.backlog.unstarted.remove(position);
        } else if position < self.mark {
            self.backlog.open.insert(position, task);
        }
    }

    pub fn finish(mut self) -> Backlog {
        self.open_unrecorded_below(self.mark);
        self.backlog
    }

    /// A task below the mark that has no record has not ended.
    fn open_unrecorded_below(&mut self, end: u32) {
        for position in self.unread..end.min(self.mark) {
            self.backlog.open.insert(position, TaskRecord::default());
        }
    }
}
