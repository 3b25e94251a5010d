//! All that the dispatcher holds, and how it follows the jobs' standings.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fastrand::Rng;
use foldhash::HashMap;
use rota_model::{JobId, Moment};
use rota_protocol::calls::WorkClass;

use super::class::{Class, ClassId, Rank};
use super::limits::Usage;
use super::messages::{Effect, Order, Standing};
use super::rooms::Survey;

/// Decides where the tasks of all of a router's jobs go.
///
/// Its driver tells it of each job's standing and of each member's room. Soon after any of those, and
/// at [`Self::next_deadline`], the driver calls [`Self::pass`] and carries out the effects.
pub struct Dispatcher {
    pub(super) jobs: BTreeMap<JobId, Entry>,
    /// Jobs that may have tasks at members, and have not said so yet. Nothing goes out meanwhile,
    /// or a restarted router would pass its limits.
    pub(super) expected: BTreeSet<JobId>,
    pub(super) class_ids: HashMap<Arc<WorkClass>, ClassId>,
    pub(super) classes: BTreeMap<ClassId, Class>,
    pub(super) classes_made: ClassId,
    /// The classes that have a job in `ready`.
    pub(super) ready_classes: BTreeSet<ClassId>,
    pub(super) usage: Usage,
    /// By member.
    pub(super) surveys: Vec<Survey>,
    pub(super) next_deadline: Option<Moment>,
    pub(super) rng: Rng,
}

/// One job.
pub(super) struct Entry {
    /// As the job last gave it, with the orders since then applied.
    pub(super) standing: Standing,
    pub(super) class: ClassId,
    /// How often it has been moved since a unit last ended, and when it may be again.
    pub(super) moves: u32,
    pub(super) next_move: Moment,
}

impl Entry {
    pub(super) fn rank(&self, job: JobId) -> Rank {
        let Standing { booking, priority, .. } = &self.standing;
        Rank { is_unbooked: booking.is_none(), priority: Reverse(*priority), job }
    }

    pub(super) fn order(&mut self, job: JobId, order: Order, effects: &mut Vec<Effect>) {
        self.standing.orders_obeyed += 1;
        effects.push(Effect::Order(job, order));
    }
}

impl Dispatcher {
    pub fn new(seed: u64) -> Self {
        Self {
            jobs: BTreeMap::new(),
            expected: BTreeSet::new(),
            class_ids: HashMap::default(),
            classes: BTreeMap::new(),
            classes_made: 0,
            ready_classes: BTreeSet::new(),
            usage: Usage::default(),
            surveys: Vec::new(),
            next_deadline: None,
            rng: Rng::with_seed(seed),
        }
    }

    /// Says that a job may have tasks at members already. Its standing must follow.
    pub fn expect(&mut self, job: JobId) {
        self.expected.insert(job);
    }

    /// Replaces a job's standing, and makes the job ready if it has units to hand out.
    pub fn update(&mut self, now: Moment, job: JobId, standing: Standing) {
        self.expected.remove(&job);
        // A standing from before the latest order is ignored. The job sends another after the order.
        let has_crossed = |old: &Entry| standing.orders_obeyed < old.standing.orders_obeyed;
        if self.jobs.get(&job).is_some_and(has_crossed) {
            return;
        }
        let class = self.join_class(now, &standing.class);
        let mut entry = Entry { standing, class, moves: 0, next_move: now };
        if let Some(old) = self.take(job)
            && old.standing.ended() >= entry.standing.ended()
        {
            entry.moves = old.moves;
            entry.next_move = old.next_move;
        }

        let standing = &entry.standing;
        self.usage.add(&standing.class, 0, standing.open());
        let class = self.classes.get_mut(&entry.class).expect("it has just joined");
        if standing.unassigned > 0 {
            class.ready.insert(entry.rank(job));
            self.ready_classes.insert(entry.class);
        }
        if standing.tallies.values().any(|tally| tally.waiting > 0) {
            class.waiting.insert(entry.rank(job));
        }
        self.jobs.insert(job, entry);
    }

    /// Forgets a job that has ended.
    pub fn remove(&mut self, job: JobId) {
        self.expected.remove(&job);
        self.take(job);
    }

    /// Has every job looked at again, since a member's state or the configuration has changed.
    pub fn reconsider(&mut self) {
        for (&job, entry) in self.jobs.iter().filter(|(_, entry)| entry.standing.unassigned > 0) {
            let class = self.classes.get_mut(&entry.class).expect("a job has its class");
            class.ready.insert(entry.rank(job));
            self.ready_classes.insert(entry.class);
        }
    }

    fn join_class(&mut self, now: Moment, work: &Arc<WorkClass>) -> ClassId {
        let id = *self.class_ids.entry(work.clone()).or_insert_with(|| {
            self.classes_made += 1;
            self.classes_made
        });
        let class = self.classes.entry(id).or_insert_with(|| Class {
            work: work.clone(),
            since: now,
            jobs: 0,
            ready: BTreeSet::new(),
            waiting: BTreeSet::new(),
            rooms: BTreeMap::new(),
        });
        class.jobs += 1;
        id
    }

    fn take(&mut self, job: JobId) -> Option<Entry> {
        let entry = self.jobs.remove(&job)?;
        self.usage.subtract(&entry.standing.class, entry.standing.open());
        let class = self.classes.get_mut(&entry.class).expect("a job has its class");
        class.ready.remove(&entry.rank(job));
        class.waiting.remove(&entry.rank(job));
        class.jobs -= 1;
        if class.ready.is_empty() {
            self.ready_classes.remove(&entry.class);
        }
        if class.jobs == 0 {
            self.class_ids.remove(&class.work);
            self.classes.remove(&entry.class);
        }
        Some(entry)
    }

    /// Panics if the state contradicts itself. It reads all of the state, so it is for tests.
    pub fn check_invariants(&self) {
        let mut usage = Usage::default();
        for entry in self.jobs.values() {
            usage.add(&entry.standing.class, 0, entry.standing.open());
            assert_eq!(self.class_ids[&entry.standing.class], entry.class);
        }
        assert_eq!(usage, self.usage);
        assert_eq!(self.classes.values().map(|class| class.jobs).sum::<usize>(), self.jobs.len());
        for (id, class) in &self.classes {
            assert_eq!(self.ready_classes.contains(id), !class.ready.is_empty());
            assert!(
                class
                    .ready
                    .iter()
                    .chain(&class.waiting)
                    .all(|rank| self.jobs[&rank.job].class == *id)
            );
        }
    }
}
