//! All that a routed job holds, and how it records what becomes of its tasks.

use std::collections::{BTreeMap, BTreeSet};

use rota_lifecycle::job::{Backlog, Gate, Job, Listing, LiveJob, ParentNews, Parents, Unstarted};
use rota_lifecycle::records::{Origin, Progress, TaskRecord, TaskStatus, Write};
use rota_manager::request::Outcome;
use rota_manager::store::{changes_for, put};
use rota_model::job::Need;
use rota_model::view::{JobView, Reason, State, TaskView};
use rota_model::{JobId, Name, ReservationId, Timestamp};
use rota_store::Change;
use tokio::time::Instant;
use uuid::Uuid;

use crate::records::Spread;

/// Where each of a job's tasks is, and what has to be stored about that.
pub(super) struct RoutedJob {
    pub(super) job: Job,
    pub(super) parents: Parents,
    unstarted: Unstarted,
    /// With `--after-each`, it knows which tasks may be put in a part.
    gate: Option<Box<Gate>>,
    /// Every task that has been in a part and has not ended, by position.
    pub(super) open: BTreeMap<u32, TaskRecord>,
    /// Those of them that are in no part now.
    pub(super) unassigned: BTreeSet<u32>,
    /// Those of them that run.
    pub(super) running: BTreeSet<u32>,
    pub(super) spread: Spread,
    /// For each of the spread's parts.
    pub(super) trackers: BTreeMap<Uuid, Tracker>,
    /// The member that holds its reservation, and the id there.
    pub(super) reserved: Option<(Name, ReservationId)>,
    /// The members that will not have it, and why.
    pub(super) refusals: BTreeMap<Name, String>,
    /// Why its parts last said that they wait.
    pub(super) waiting_reason: Option<Reason>,
    stored_progress: Progress,
    stored_spread: Spread,
    pub(super) unsaved: Unsaved,
}

/// What the router knows of one part while it runs.
pub(super) struct Tracker {
    /// The positions of its tasks that have not ended.
    pub(super) open: BTreeSet<u32>,
    /// It may differ from what its member has.
    pub(super) is_stale: bool,
    pub(super) is_syncing: bool,
    pub(super) next_sync: Instant,
}

impl Tracker {
    pub(super) fn new(open: BTreeSet<u32>) -> Self {
        Self { open, is_stale: true, is_syncing: false, next_sync: Instant::now() }
    }
}

/// What the next commit stores, and what follows from it.
#[derive(Default)]
pub(super) struct Unsaved {
    pub(super) changes: Vec<Change>,
    pub(super) task_views: Vec<TaskView>,
    pub(super) replies: Vec<Outcome<()>>,
    /// The members at which a part has been given up.
    pub(super) orphaned_at: Vec<Name>,
    /// The parts that have been closed, each by its member and its id there.
    pub(super) closed: Vec<(Name, JobId)>,
}

impl RoutedJob {
    pub(super) fn new(live: LiveJob) -> Self {
        let LiveJob { job, backlog, parents } = live;
        Self {
            // The registry may have failed it for a parent, which is not stored yet. Its end will be.
            stored_progress: job.progress.clone(),
            job,
            parents,
            unstarted: backlog.unstarted,
            gate: backlog.gate,
            unassigned: backlog.open.keys().copied().collect(),
            open: backlog.open,
            running: BTreeSet::new(),
            spread: Spread::default(),
            trackers: BTreeMap::new(),
            reserved: None,
            refusals: BTreeMap::new(),
            waiting_reason: None,
            stored_spread: Spread::default(),
            unsaved: Unsaved::default(),
        }
    }

    /// Takes up its stored parts. A task that is in none is nowhere, since a part is stored before
    /// it is sent.
    pub(super) fn resume(&mut self, spread: Spread) {
        for (&key, part) in &spread.parts {
            let mut open = BTreeSet::new();
            for index in part.tasks.iter() {
                let position = self.job.record.tasks.position_of(index);
                open.extend(position.and_then(|position| self.unassigned.take(&position)));
            }
            self.trackers.insert(key, Tracker::new(open));
        }
        for (&position, record) in &self.open {
            if record.status.state == State::Running {
                self.running.insert(position);
                self.unsaved.task_views.push(record.status.clone().into());
            }
        }
        self.stored_spread = spread.clone();
        self.spread = spread;
    }

    pub(super) fn hear_of_parent(&mut self, news: &ParentNews) {
        if news.parent.need != Need::EachTask {
            return self.parents.hear(news, &mut self.job.progress);
        }
        let Some(gate) = &mut self.gate else { return };
        let is_waiting = |task| self.unassigned.contains(&task) || self.unstarted.contains(task);
        gate.hear(news, &self.job.record, &mut self.job.progress, is_waiting);
        self.gate.take_if(|gate| gate.is_open());
    }

    /// Makes tasks whose part has been closed wait for another.
    pub(super) fn unassign(&mut self, positions: &BTreeSet<u32>) {
        self.unassigned.extend(positions);
        if let Some(gate) = &mut self.gate {
            for &position in positions {
                gate.note_waiting(position);
            }
        }
    }

    /// Takes on the tasks of its `--list-at-start`.
    pub(super) fn take_list(&mut self, read: Result<Box<Listing>, String>, now: Timestamp) {
        if let Some(writes) = self.job.take_list(read, now) {
            self.unstarted = Backlog::untouched(&self.job.record.tasks).unstarted;
            self.unsaved.changes.extend(changes_for(writes));
        }
    }

    /// How many tasks wait to be put in a part.
    pub(super) fn tasks_to_assign(&self) -> u64 {
        if let Some(gate) = &self.gate {
            return gate.startable().len() as u64;
        }
        self.unassigned.len() as u64 + self.unstarted.count()
    }

    /// Takes the next such task: one that runs again, or else a fresh one.
    pub(super) fn assign_next(&mut self) -> Option<u32> {
        let position = match &mut self.gate {
            Some(gate) => {
                let position = *gate.startable().first()?;
                gate.note_not_waiting(position);
                position
            }
            None => self.unassigned.first().copied().or(self.unstarted.first())?,
        };
        if !self.unassigned.remove(&position) {
            self.unstarted.remove(position);
            self.open.insert(position, TaskRecord::default());
        }
        Some(position)
    }

    pub(super) fn is_at_a_member(&self, position: u32) -> bool {
        self.trackers.values().any(|tracker| tracker.open.contains(&position))
    }

    /// Cancels a task that is in no part, unless it has ended.
    pub(super) fn cancel_unassigned(&mut self, position: u32) {
        let was_unstarted = self.unstarted.remove(position);
        let record = match self.open.get(&position) {
            Some(record) => record.clone(),
            None if was_unstarted => TaskRecord::default(),
            None => return,
        };
        let status = TaskStatus { state: State::Cancelled, reason: None, ..record.status };
        self.record_task(position, status, record.origin);
    }

    /// Stores how a task stands.
    pub(super) fn record_task(
        &mut self,
        position: u32,
        mut status: TaskStatus,
        origin: Option<Origin>,
    ) {
        status.index = self.job.index_at(position);
        let progress = &mut self.job.progress;
        progress.started_at = progress.started_at.or(status.started_at);
        progress.count(&status);
        if status.state == State::Failed {
            self.job.note_failure(
                position,
                status.reason,
                status.exit_code,
                status.message.as_deref(),
            );
        }
        if status.state == State::Running {
            self.running.insert(position);
        } else {
            self.running.remove(&position);
        }

        self.unsaved.task_views.push(status.clone().into());
        let record = TaskRecord { status, origin, ..TaskRecord::default() };
        self.unsaved.changes.extend(changes_for([Write::Task(self.job.id, record.clone())]));
        if record.status.state.is_finished() {
            self.open.remove(&position);
            self.unassigned.remove(&position);
            if let Some(gate) = &mut self.gate {
                gate.note_not_waiting(position);
            }
        } else {
            self.open.insert(position, record);
        }
    }

    /// Ends the job once no member has any of it, and there is no more to hand out.
    pub(super) fn end_if_done(&mut self, now: Timestamp) {
        let can_never_start = self.gate.as_ref().is_some_and(|gate| gate.is_shut_for_good());
        if self.spread.parts.is_empty() && (self.job.has_nothing_to_start() || can_never_start) {
            if let Some(gate) = &self.gate {
                gate.note_end(&self.job.record, &mut self.job.progress);
            }
            self.running.clear();
            self.job.end(&self.parents, now);
        }
    }

    /// Takes all that must be stored before anything more is sent or shown.
    pub(super) fn take_unsaved(&mut self) -> Unsaved {
        let id = self.job.id;
        let mut unsaved = std::mem::take(&mut self.unsaved);
        let first_open = self.open.keys().next().copied().unwrap_or(self.unstarted.boundary());
        let progress = &mut self.job.progress;
        progress.ended_below = first_open.min(self.unstarted.boundary()).min(progress.mark);
        if self.stored_progress != *progress {
            self.stored_progress.clone_from(progress);
            unsaved.changes.extend(changes_for([Write::Progress(id, progress.clone())]));
        }
        if self.job.has_ended() {
            unsaved.changes.push(Change::Delete(Spread::key(id)));
        } else if self.stored_spread != self.spread {
            self.stored_spread.clone_from(&self.spread);
            unsaved.changes.push(put(Spread::key(id), &self.spread));
        }
        unsaved
    }

    pub(super) fn view(&self) -> JobView {
        let mut view = self.job.view(self.running.len() as u64);
        if !self.job.has_ended() {
            let own_reason = if !self.running.is_empty() {
                None
            } else if self.spread.parts.is_empty()
                && self.tasks_to_assign() == 0
                && self.gate.is_some()
            {
                Some(Reason::Dependency)
            } else if self.spread.parts.is_empty() {
                Some(Reason::NoNodeFits)
            } else {
                self.waiting_reason
            };
            view.reason = self.job.blocked_by(&self.parents).or(own_reason);
            view.estimated_start = self.parents.known_end().filter(|_| !self.job.progress.held);
        }
        view
    }
}
