//! The router's machines and some model members, on a simulated clock and a network that loses
//! messages.

use std::collections::BTreeMap;

use fastrand::Rng;
use rota_lifecycle::job::{BacklogReader, Job, LiveJob, Message, Parents, Payload, Request};
use rota_lifecycle::records::{JobRecord, Progress, TaskRecord, Write};
use rota_lifecycle::{Reply, Requester};
use rota_model::config::Config;
use rota_model::job::{Command, JobSpec, List};
use rota_model::view::JobKind;
use rota_model::{JobId, Moment, Name, TaskIndex, TaskSet, Timestamp};
use rota_protocol::calls::Action;
use rota_protocol::failure;
use rota_protocol::handshake::{Caller, Role};
use uuid::Uuid;

use super::model_member::ModelMember;
use crate::dispatch::{self, Dispatcher, Surroundings};
use crate::job::{
    Contents, ContentsRead, Effect, Input, Outlook, PartSync, RoutedJob, RoutedWrite, Spread,
    ToMember,
};
use crate::{Member, Places};

pub(super) const STEP_MS: i64 = 20;
const TICK_MS: i64 = 500;

/// What a router's store has of one job.
pub(super) struct StoredJob {
    record: JobRecord,
    pub(super) progress: Progress,
    pub(super) tasks: BTreeMap<TaskIndex, TaskRecord>,
    spread: Spread,
}

/// A message on its way.
enum Flight {
    /// The job is unset if the router that sent it has died.
    Sync(Option<JobId>, Box<PartSync>),
    ToJob(JobId, Input),
    Measure(usize, usize),
}

pub(super) struct World {
    pub(super) now: Moment,
    pub(super) rng: Rng,
    /// The odds that a request, or its answer, is lost.
    pub(super) loss: f64,
    config: Config,
    pub(super) members: Vec<ModelMember>,
    /// As the router sees them.
    pub(super) views: Vec<Member>,
    /// Every start of a task, at any member.
    pub(super) starts: Vec<(JobId, TaskIndex)>,
    pub(super) stored: BTreeMap<JobId, StoredJob>,
    orphans: Vec<(usize, Uuid)>,

    dispatcher: Dispatcher,
    jobs: BTreeMap<JobId, RoutedJob>,
    watched: BTreeMap<(usize, JobId), (JobId, Uuid)>,
    flights: Vec<(Moment, Flight)>,
}

struct Nobody;

impl<T> Requester<T> for Nobody {
    fn receive(self: Box<Self>, _: T) {}

    fn is_gone(&self) -> bool {
        true
    }
}

impl World {
    /// The members are `m0`, `m1` and so on, with these slots.
    pub(super) fn new(seed: u64, slots: &[u64], config: &str) -> Self {
        let names = (0..slots.len()).map(|index| Name::from(format!("m{index}")));
        let views: Vec<_> = names
            .map(|name| Member { name, active: true, headroom: Some(1), ..Member::default() })
            .collect();
        let tickets: String =
            views.iter().map(|member| format!("members.{}.ticket = ''\n", member.name)).collect();
        Self {
            now: Moment(0),
            rng: Rng::with_seed(seed),
            loss: 0.0,
            config: format!("{tickets}{config}").parse().unwrap(),
            members: slots.iter().map(|&slots| ModelMember::new(slots)).collect(),
            views,
            starts: Vec::new(),
            stored: BTreeMap::new(),
            orphans: Vec::new(),
            dispatcher: Dispatcher::new(seed),
            jobs: BTreeMap::new(),
            watched: BTreeMap::new(),
            flights: Vec::new(),
        }
    }

    pub(super) fn submit(&mut self, tasks: u32, run_ms: i64) -> JobId {
        let id = JobId(self.stored.len() as u64 + 1);
        let spec = JobSpec {
            name: run_ms.to_string(),
            pool: Some("default".into()),
            ..JobSpec::default()
        };
        let owner = Caller::vouched("ann".into(), Role::User);
        let record =
            JobRecord::new(JobKind::Batch, &owner, Timestamp(0), spec, TaskSet::counted(tasks));
        let job = StoredJob {
            record,
            progress: Progress::default(),
            tasks: BTreeMap::new(),
            spread: Spread::default(),
        };
        self.stored.insert(id, job);
        self.load(id);
        id
    }

    pub(super) fn control(&mut self, job: JobId, task: Option<TaskIndex>, action: Action) {
        let request = Request::Control { task, action, reply: Reply::new(Nobody) };
        self.feed(job, Input::Message(Message::Request(request)));
    }

    /// The router forgets all that it has not stored. Its requests may still arrive.
    pub(super) fn restart_router(&mut self) {
        self.dispatcher = Dispatcher::new(self.rng.u64(..));
        self.jobs.clear();
        self.watched.clear();
        self.flights.retain_mut(|(_, flight)| match flight {
            Flight::Sync(job, _) => {
                *job = None;
                true
            }
            Flight::ToJob(..) | Flight::Measure(..) => false,
        });
        for id in self.live_jobs() {
            self.load(id);
        }
    }

    /// `is_lost` is whether the router has given it up.
    pub(super) fn set_away(&mut self, member: usize, is_away: bool, is_lost: bool) {
        self.views[member].timed_out = is_away;
        self.views[member].active = !is_lost;
        self.dispatcher.reconsider();
        let watched = self.watched.iter().filter(|((other, _), _)| *other == member && !is_away);
        for (job, key) in watched.map(|(_, &part)| part).collect::<Vec<_>>() {
            self.feed(job, Input::PartChanged(key));
        }
    }

    pub(super) fn live_jobs(&self) -> Vec<JobId> {
        let live = self.stored.iter().filter(|(_, job)| !job.progress.state.is_finished());
        live.map(|(&id, _)| id).collect()
    }

    pub(super) fn step(&mut self) {
        self.now.0 += STEP_MS;
        for member in 0..self.members.len() {
            if !self.views[member].timed_out {
                for (_, key) in self.orphans.extract_if(.., |(at, _)| *at == member) {
                    self.members[member].cancel_orphan(key);
                }
            }
            for part in self.members[member].advance(self.now, &mut self.starts) {
                self.tell_of_change(member, part);
            }
        }
        let now = self.now;
        for (_, flight) in self.flights.extract_if(.., |(due, _)| *due <= now).collect::<Vec<_>>() {
            self.land(flight);
        }
        if self.now.0 % TICK_MS == 0 {
            for id in self.live_jobs() {
                self.feed(id, Input::Tick);
            }
        }
        self.dispatch(Dispatcher::pass);
        self.dispatcher.check_invariants();
    }

    fn tell_of_change(&mut self, member: usize, part: JobId) {
        if let Some(&(job, key)) =
            self.watched.get(&(member, part)).filter(|_| !self.views[member].timed_out)
        {
            self.send(0, Flight::ToJob(job, Input::PartChanged(key)));
        }
    }

    fn load(&mut self, id: JobId) {
        let StoredJob { record, progress, tasks, spread } = &self.stored[&id];
        let mut reader = BacklogReader::new(record, progress);
        if let Some(first) = BacklogReader::first_index(record, progress) {
            for (_, task) in tasks.range(first..) {
                reader.add(record, task.clone());
            }
        }
        let job = Job { id, record: record.clone(), progress: progress.clone() };
        let live = LiveJob { job, backlog: reader.finish(), parents: Parents::default() };
        self.jobs.insert(id, RoutedJob::new(live, spread.clone(), None, self.rng.u64(..)));
        self.dispatcher.expect(id);
        self.send(0, Flight::ToJob(id, Input::Tick));
    }

    fn send(&mut self, pause_ms: i64, flight: Flight) {
        let due = Moment(self.now.0 + pause_ms + self.rng.i64(0..2 * STEP_MS));
        self.flights.push((due, flight));
    }

    fn index_of(&self, member: &Name) -> usize {
        self.views.iter().position(|view| view.name == *member).unwrap()
    }

    fn land(&mut self, flight: Flight) {
        match flight {
            Flight::ToJob(job, input) => self.feed(job, input),
            Flight::Measure(member, classes) => {
                let answers = if self.views[member].timed_out { 0 } else { classes };
                let rooms = vec![self.members[member].room(); answers];
                self.dispatch(|dispatcher, around, effects| {
                    dispatcher.measured(around, member, rooms, effects)
                });
            }
            Flight::Sync(job, sync) => {
                let member = self.index_of(&sync.member);
                let mut report = Err(failure!(Unavailable, "it was lost"));
                if !self.views[member].timed_out && self.rng.f64() >= self.loss {
                    let answer = self.members[member].sync(&sync);
                    if let Ok(answer) = &answer
                        && (sync.correction(&answer.job).is_some() || job.is_none())
                    {
                        self.tell_of_change(member, answer.job.id);
                    }
                    if self.rng.f64() >= self.loss {
                        report = answer;
                    }
                }
                if let Some(job) = job {
                    self.send(0, Flight::ToJob(job, Input::Synced(sync.key, report)));
                }
            }
        }
    }

    fn dispatch(
        &mut self,
        step: impl FnOnce(&mut Dispatcher, &Surroundings, &mut Vec<dispatch::Effect>),
    ) {
        let places = Places::default();
        let around = Surroundings {
            now: self.now,
            config: &self.config,
            members: &self.views,
            places: &places,
        };
        let mut effects = Vec::new();
        step(&mut self.dispatcher, &around, &mut effects);
        for effect in effects {
            match effect {
                // A job gets its orders in the order in which they were given.
                dispatch::Effect::Order(job, order) => {
                    self.flights.push((self.now, Flight::ToJob(job, Input::Order(order))))
                }
                dispatch::Effect::Measure(member, classes) => {
                    self.send(0, Flight::Measure(member, classes.len()))
                }
            }
        }
    }

    fn feed(&mut self, id: JobId, input: Input) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        let is_lost =
            |name: &Name| self.views.iter().any(|view| view.name == *name && !view.active);
        let mut effects = Vec::new();
        job.handle(
            &Outlook { now: self.now, wall: Timestamp(self.now.0), is_lost: &is_lost },
            input,
            &mut effects,
        );
        job.check_invariants();
        for effect in effects {
            self.carry_out(id, effect);
        }
    }

    fn carry_out(&mut self, id: JobId, effect: Effect) {
        match effect {
            Effect::Commit(writes) => {
                for write in writes {
                    self.store(id, write);
                }
                self.feed(id, Input::Committed);
            }
            Effect::ReadContents => {
                let payload = Box::new(Payload::new(&Command::default(), List::default()));
                self.feed(
                    id,
                    Input::ContentsRead(ContentsRead::Read(Contents { payload, snapshot: None })),
                );
            }
            Effect::Sync(sync) => {
                self.send(sync.pause.as_millis() as i64, Flight::Sync(Some(id), sync))
            }
            Effect::Member(member, ToMember::Watch(part, key)) => {
                self.watched.insert((self.index_of(&member), part), (id, key));
            }
            Effect::Dispatcher(Some(standing)) => self.dispatcher.update(self.now, id, *standing),
            Effect::Dispatcher(None) => self.dispatcher.remove(id),
            Effect::Member(..) | Effect::Publish(..) | Effect::Answer(_) => {}
            Effect::ChangeParts(..) | Effect::PassOn(..) | Effect::ReadList => {
                unreachable!("no job here does that")
            }
        }
    }

    fn store(&mut self, id: JobId, write: RoutedWrite) {
        let job = self.stored.get_mut(&id).unwrap();
        match write {
            RoutedWrite::Record(write) => match *write {
                Write::Progress(_, progress) => job.progress = progress,
                Write::Task(_, task) => {
                    let old = job.tasks.insert(task.status.index, task);
                    assert!(
                        old.is_none_or(|old| !old.status.state.is_finished()),
                        "a result was replaced"
                    );
                }
                other => unreachable!("no job here writes {other:?}"),
            },
            RoutedWrite::Spread(spread) => job.spread = spread.unwrap_or_default(),
            RoutedWrite::Orphan(member, orphan) => {
                self.orphans.push((self.index_of(&member), orphan.key))
            }
        }
    }
}
