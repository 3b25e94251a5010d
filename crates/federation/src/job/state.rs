//! All that a routed job holds, and how it records what becomes of its tasks.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fastrand::Rng;
use rota_lifecycle::Answer;
use rota_lifecycle::job::{Backlog, Gate, Job, Listing, LiveJob, ParentNews, Parents, Unstarted};
use rota_lifecycle::records::{Origin, Progress, TaskRecord, TaskStatus, Write};
use rota_model::job::Need;
use rota_model::view::{JobView, Reason, State, TaskView};
use rota_model::{Moment, Name, ReservationId, Timestamp};
use rota_protocol::calls::WorkClass;
use uuid::Uuid;

use super::errands::Contents;
use super::messages::{RoutedWrite, ToMember};
use super::records::Spread;
use crate::dispatch::Standing;

/// The state machine of one batch job at a router: where each of its tasks is.
///
/// Its driver gives it each input by [`Self::handle`], and carries out the effects in order.
/// Nothing is sent or shown until it is stored.
pub struct RoutedJob {
    pub(super) job: Job,
    pub(super) parents: Parents,
    pub(super) unstarted: Unstarted,
    /// With `--after-each`, it knows which tasks may be put in a part.
    pub(super) gate: Option<Box<Gate>>,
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
    pub(super) class: Arc<WorkClass>,
    pub(super) orders_obeyed: u64,
    /// Kept only while there is something to submit.
    pub(super) contents: Option<Contents>,
    /// It has asked for its `--list-at-start`, and has had no answer.
    pub(super) awaits_list: bool,
    pub(super) unsaved: Unsaved,
    pub(super) last: Last,
    /// For the keys of parts.
    pub(super) rng: Rng,
}

/// What the router knows of one part while it runs.
pub(super) struct Tracker {
    /// The positions of its tasks that have not ended.
    pub(super) open: BTreeSet<u32>,
    /// How many of those waited at the last sync.
    pub(super) waiting: u64,
    /// It may differ from what its member has.
    pub(super) is_stale: bool,
    pub(super) is_syncing: bool,
    pub(super) next_sync: Moment,
    pub(super) take_back: Option<TakeBack>,
}

/// Units that a part's member is to give back.
pub(super) struct TakeBack {
    pub(super) units: u64,
    /// Where they go next, if that is decided.
    pub(super) to: Option<Name>,
    /// The sync that is under way asks for them.
    pub(super) is_asked: bool,
}

impl Tracker {
    pub(super) fn new(open: BTreeSet<u32>) -> Self {
        let next_sync = Moment(i64::MIN);
        Self { open, waiting: 0, is_stale: true, is_syncing: false, next_sync, take_back: None }
    }
}

/// What the next commit stores, and what follows once it has.
#[derive(Default)]
pub(super) struct Unsaved {
    pub(super) writes: Vec<RoutedWrite>,
    pub(super) task_views: Vec<TaskView>,
    pub(super) answers: Vec<Answer>,
    pub(super) for_members: Vec<(Name, ToMember)>,
}

/// What was last stored and told, so that only changes are.
#[derive(Default)]
pub(super) struct Last {
    pub(super) progress: Progress,
    pub(super) spread: Spread,
    pub(super) view: Option<JobView>,
    pub(super) standing: Option<Standing>,
}

impl RoutedJob {
    /// Builds the machine from what is stored of the job.
    ///
    /// A task that is in none of the stored parts is at no member, since a part is stored before it
    /// is sent.
    pub fn new(
        live: LiveJob,
        spread: Spread,
        reserved: Option<(Name, ReservationId)>,
        seed: u64,
    ) -> Self {
        let LiveJob { job, backlog, parents } = live;
        let mut unassigned: BTreeSet<u32> = backlog.open.keys().copied().collect();
        let mut trackers = BTreeMap::new();
        for (&key, part) in &spread.parts {
            let kept = part.tasks.iter().filter(|index| !part.taken_back.contains(index));
            let positions = kept.filter_map(|index| job.record.tasks.position_of(index));
            let open = positions.filter_map(|position| unassigned.take(&position)).collect();
            trackers.insert(key, Tracker::new(open));
        }
        let mut running = BTreeSet::new();
        let mut unsaved = Unsaved::default();
        for (&position, record) in &backlog.open {
            if record.status.state == State::Running {
                running.insert(position);
                unsaved.task_views.push(record.status.clone().into());
            }
        }
        // The registry may have failed it for a parent, which is not stored yet. Its end will be.
        let last =
            Last { progress: job.progress.clone(), spread: spread.clone(), ..Last::default() };
        Self {
            class: class_of(&job),
            job,
            parents,
            unstarted: backlog.unstarted,
            gate: backlog.gate,
            open: backlog.open,
            unassigned,
            running,
            spread,
            trackers,
            reserved,
            refusals: BTreeMap::new(),
            waiting_reason: None,
            orders_obeyed: 0,
            contents: None,
            awaits_list: false,
            unsaved,
            last,
            rng: Rng::with_seed(seed),
        }
    }

    pub fn job(&self) -> &Job {
        &self.job
    }

    pub(super) fn write(&mut self, write: Write) {
        self.unsaved.writes.push(RoutedWrite::Record(Box::new(write)));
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

    /// Takes on the tasks of its `--list-at-start`.
    pub(super) fn take_list(&mut self, read: Result<Box<Listing>, String>, now: Timestamp) {
        if let Some(writes) = self.job.take_list(read, now) {
            self.unstarted = Backlog::untouched(&self.job.record.tasks).unstarted;
            for write in writes {
                self.write(write);
            }
        }
    }

    /// Makes a task that has left its part wait for another, unless it was cancelled there.
    pub(super) fn unassign(&mut self, position: u32) {
        self.unassigned.insert(position);
        if let Some(gate) = &mut self.gate {
            gate.note_waiting(position);
        }
        if self.open[&position].cancelling {
            self.cancel_unassigned(position);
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
            let message = status.message.as_deref();
            self.job.note_failure(position, status.reason, status.exit_code, message);
        }
        if status.state == State::Running {
            self.running.insert(position);
        } else {
            self.running.remove(&position);
        }

        self.unsaved.task_views.push(status.clone().into());
        let has_ended = status.state.is_finished();
        let cancelling = !has_ended && self.open[&position].cancelling;
        let record = TaskRecord { status, origin, cancelling, ..TaskRecord::default() };
        self.write(Write::Task(self.job.id, record.clone()));
        if has_ended {
            self.open.remove(&position);
            self.unassigned.remove(&position);
            if let Some(gate) = &mut self.gate {
                gate.note_not_waiting(position);
            }
        } else {
            self.open.insert(position, record);
        }
    }

    /// Marks a job with a deadline as likely to miss it. Only the first cause is kept.
    pub(super) fn put_at_risk(&mut self, cause: String) {
        if self.job.record.spec.deadline.is_some() {
            self.job.progress.at_risk.get_or_insert(cause);
        }
    }

    /// Panics if the state contradicts itself. It reads all of the state, so it is for tests.
    pub fn check_invariants(&self) {
        assert!(self.trackers.keys().eq(self.spread.parts.keys()));
        let mut placed = self.unassigned.clone();
        for position in self.trackers.values().flat_map(|tracker| &tracker.open) {
            assert!(placed.insert(*position), "task {position} is in two places");
        }
        assert!(placed.iter().eq(self.open.keys()), "a task is nowhere");
        assert!(self.running.is_disjoint(&self.unassigned), "a task runs at no member");
    }
}

pub(super) fn class_of(job: &Job) -> Arc<WorkClass> {
    let spec = &job.record.spec;
    let mut shape = spec.shape.clone();
    shape.time_limit = None;
    Arc::new(WorkClass {
        user: job.record.user.clone(),
        pool: spec.pool.clone().unwrap_or_default(),
        shape,
        gang: spec.gang,
        exclude: spec.exclude.clone(),
    })
}
