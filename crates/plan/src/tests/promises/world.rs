//! Plays a scenario through the real planner and scheduler, with tasks that take no time to launch.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use rota_model::ask::{AskId, Gang, Shape};
use rota_model::config::Config;
use rota_model::node::NodeSpec;
use rota_model::reservation::{ChangeKind, Purpose, ReservationRequest, ReservationView};
use rota_model::{Amount, JobId, Moment, Name, ReservationId, Resources, Timestamp};
use rota_scheduler::{
    Adoption, Decisions, GpuSet, NodeKey, Request, Scheduler, SessionKey, SessionSpec,
};

use super::scenario::{Attempt, End, Event, Job, Promise, Record, Scenario, Size};
use crate::{
    Application, Booking, DeadlineRequest, Effect, Input, JobNeeds, Planner, Requester, Role,
    Survey,
};

/// A scenario ends here at the latest.
const HORIZON: i64 = 600_000;
/// The manager's planner ticks this often, so it may be this slow to see a loss.
const TICK: i64 = 500;
const LIMITED_POOL: &str = "limited";

/// The manager, the jobs and the nodes of one scenario.
pub(super) struct World<'a> {
    scenario: &'a Scenario,
    config: Arc<Config>,
    pub(super) now: i64,
    pub(super) scheduler: Scheduler,
    pub(super) planner: Planner,
    pub(super) store: BTreeMap<ReservationId, Booking>,
    pub(super) last_id: ReservationId,
    next_tick: Option<i64>,
    lost_nodes: Vec<usize>,
    jobs: Vec<JobState>,
    running: Vec<Running>,
    /// The reservation of each of the record's promises.
    promised: Vec<ReservationId>,
    pub(super) record: Record,
}

#[derive(Default)]
struct JobState {
    session: SessionKey,
    reservation: Option<ReservationId>,
    deadline: Option<i64>,
    group: u32,
    /// The jobs that must end first.
    after: Range<usize>,
    is_blocked: bool,
    /// How often each waiting task has failed. The last goes next.
    waiting: Vec<u32>,
    unfinished: u64,
}

struct Running {
    attempt: Attempt,
    asks: Vec<AskId>,
    failures: u32,
}

/// Plays a scenario to its end.
pub(super) fn play(scenario: &Scenario) -> Record {
    let mut world = World::new(scenario);
    world.play_until(HORIZON);
    world.finish()
}

impl<'a> World<'a> {
    pub(super) fn new(scenario: &'a Scenario) -> Self {
        let config = Arc::new(config_of(scenario));
        let mut world = Self {
            scenario,
            now: -1,
            scheduler: Scheduler::new(&config),
            planner: Planner::new(config.clone(), ReservationId(0), []),
            config,
            store: BTreeMap::new(),
            last_id: ReservationId(0),
            next_tick: None,
            lost_nodes: Vec::new(),
            jobs: Vec::new(),
            running: Vec::new(),
            promised: Vec::new(),
            record: Record::default(),
        };
        world.restart();
        world
    }

    pub(super) fn play_until(&mut self, end: i64) {
        let scenario = self.scenario;
        let mut events = scenario.events.iter().skip_while({
            let played_until = self.now;
            move |(time, _)| *time <= played_until
        });
        let mut next_event = events.next();
        loop {
            let times = [
                next_event.map(|(time, _)| *time),
                self.running.iter().map(|running| running.attempt.span.end).min(),
                self.scheduler.next_wakeup().map(|wakeup| wakeup.0),
                self.planner.next_wakeup().map(|wakeup| wakeup.0),
                self.next_tick,
            ];
            let Some(next) = times.into_iter().flatten().min().filter(|&next| next <= end) else {
                return;
            };
            if next_event.is_none() && self.has_nothing_to_prove() {
                return;
            }
            self.now = self.now.max(next);
            self.end_attempts();
            while let Some((_, event)) = next_event.filter(|(time, _)| *time <= self.now) {
                self.apply(event);
                next_event = events.next();
            }
            let planner_is_due =
                self.planner.next_wakeup().is_some_and(|wakeup| wakeup.0 <= self.now);
            if planner_is_due || self.next_tick.is_some_and(|tick| tick <= self.now) {
                self.next_tick = None;
                self.tell_planner(Input::Tick);
            }
            self.schedule();
        }
    }

    fn has_nothing_to_prove(&self) -> bool {
        let promises = self.record.promises.iter().map(|promise| promise.by);
        let maintenance = self.record.maintenance.iter().map(|(_, _, span)| span.end);
        promises.chain(maintenance).all(|time| time < self.now)
    }

    pub(super) fn finish(mut self) -> Record {
        for running in self.running {
            // What became of it later is not known.
            let span = running.attempt.span.start..running.attempt.span.end.min(self.now + 1);
            let end = if running.attempt.end == End::Succeeded {
                End::Failed
            } else {
                running.attempt.end
            };
            self.record.attempts.push(Attempt { span, end, ..running.attempt });
        }
        for (promise, id) in self.record.promises.iter_mut().zip(&self.promised) {
            let mut kinds = self.store[id].history.iter().map(|change| change.kind);
            promise.was_warned =
                kinds.any(|kind| matches!(kind, ChangeKind::AtRisk | ChangeKind::Dropped));
        }
        self.record
    }

    fn apply(&mut self, event: &Event) {
        match event {
            Event::Submit(job) => self.submit(job, JobState::default()),
            Event::Deadline { levels, by, takes_offer } => {
                self.submit_with_deadline(levels, *by, *takes_offer)
            }
            Event::Reserve { job, window } => self.reserve_room(job, window),
            Event::Maintenance { nodes, span } => {
                let request = ReservationRequest {
                    arrival: Timestamp(span.start),
                    deadline: Timestamp(span.end),
                    purpose: Purpose::Maintenance {
                        nodes: nodes.iter().map(|&node| node_name(node)).collect(),
                    },
                    ..ReservationRequest::default()
                };
                if self.reserve(0, request).accepted {
                    self.record.maintenance.push((self.now, nodes.clone(), span.clone()));
                }
            }
            Event::Restart => self.restart(),
            Event::Lose(node) => self.lose(*node),
        }
    }

    pub(super) fn reserve(&mut self, user: u8, request: ReservationRequest) -> ReservationView {
        let requester = Requester { user: user_name(user), role: Role::Admin };
        let view =
            self.tell_planner(Input::Reserve(Box::new(Application::new(requester, request))));
        let view = view.expect("a request is answered");
        if !view.accepted {
            self.record.refusals.extend(view.message.clone());
        }
        self.next_tick.get_or_insert(self.now + TICK);
        view
    }

    fn submit_with_deadline(&mut self, levels: &[Vec<Job>], by: i64, takes_offer: bool) {
        let needs =
            |level: &Vec<Job>| level.iter().map(|job| needs_of(job, self.scenario)).collect();
        let DeadlineRequest { mut request, groups } =
            DeadlineRequest::new(&levels.iter().map(needs).collect::<Vec<_>>());
        request.deadline = Timestamp(by);
        let user = levels[0][0].user;
        let mut view = self.reserve(user, request.clone());
        if let Some(offered) =
            view.earliest_deadline.filter(|offered| takes_offer && offered.0 < HORIZON)
        {
            request.deadline = offered;
            view = self.reserve(user, request);
            assert!(view.accepted, "the deadline on offer was refused: {view:?}");
        }
        let Some(id) = view.id else { return };
        let first = self.jobs.len();
        let mut groups = groups.into_iter();
        let mut after = first..first;
        for level in levels {
            for (job, group) in level.iter().zip(&mut groups) {
                let deadline = Some(view.deadline.0);
                let state = JobState {
                    reservation: Some(id),
                    deadline,
                    group,
                    after: after.clone(),
                    ..JobState::default()
                };
                self.submit(job, state);
            }
            after = after.end..self.jobs.len();
        }
        self.promise(id, first, view.deadline.0);
    }

    /// The room may come a grace period late, so each container is booked for that much longer.
    fn reserve_room(&mut self, job: &Job, window: &Range<i64>) {
        let mut request = DeadlineRequest::new(&[vec![needs_of(job, self.scenario)]]).request;
        request.purpose = Purpose::Room;
        request.stages[0].duration += duration(self.scenario.grace);
        request.arrival = Timestamp(window.start);
        request.deadline = Timestamp(window.end);
        let Some(id) = self.reserve(job.user, request).id else { return };
        self.submit(job, JobState { reservation: Some(id), ..JobState::default() });
        self.promise(id, self.jobs.len() - 1, window.end);
    }

    fn promise(&mut self, id: ReservationId, first_job: usize, by: i64) {
        self.promised.push(id);
        self.record.promises.push(Promise {
            jobs: first_job..self.jobs.len(),
            by,
            was_warned: false,
        });
    }

    fn submit(&mut self, job: &Job, state: JobState) {
        let is_blocked = !state.after.is_empty();
        self.jobs.push(JobState {
            is_blocked,
            waiting: vec![0; job.tasks as usize],
            unfinished: job.tasks,
            ..state
        });
        self.record.jobs.push(job.clone());
        self.open_session(self.jobs.len() - 1);
    }

    fn open_session(&mut self, index: usize) {
        let job = &self.record.jobs[index];
        let state = &mut self.jobs[index];
        state.session = self.scheduler.open_session(SessionSpec {
            job: JobId(index as u64),
            user: user_name(job.user),
            pool: pool_of(job),
            since: Moment(self.now),
            deadline: state.deadline.map(Moment),
            no_requeue: job.no_requeue,
            reservation: state.reservation,
            group: state.group,
            grace: job.grace.map(duration),
            ..SessionSpec::default()
        });
        if !state.is_blocked {
            self.scheduler.want(state.session, &request_of(job), state.waiting.len() as u64);
        }
    }

    /// In the order of a real start: the store is read, and then the nodes report.
    pub(super) fn restart(&mut self) {
        self.scheduler = Scheduler::new(&self.config);
        self.planner = Planner::new(self.config.clone(), self.last_id, self.store.clone());
        let effects = self.planner.start(Timestamp(self.now));
        self.carry_out(effects, true);
        self.scheduler.schedule(Moment(self.now), usize::MAX, &mut Decisions::default());
        for (index, node) in self.scenario.nodes.iter().enumerate() {
            let labels = BTreeMap::from([("k".into(), node.kind.into())]);
            let spec = NodeSpec {
                name: node_name(index),
                resources: resources(node.size),
                labels,
                ..NodeSpec::default()
            };
            let key = self.scheduler.put_node(&spec);
            self.scheduler.set_open(key, !self.lost_nodes.contains(&index));
        }
        for index in 0..self.jobs.len() {
            if self.jobs[index].unfinished > 0 {
                self.open_session(index);
            }
        }
        for running in &mut self.running {
            let session = self.jobs[running.attempt.job].session;
            let request = request_of(&self.record.jobs[running.attempt.job]);
            let since = Moment(running.attempt.span.start);
            for (ask, &(node, gpus)) in running.asks.iter_mut().zip(&running.attempt.ranks) {
                let found =
                    Adoption { node: NodeKey(node as u32), gpus: GpuSet(gpus), since, ask: None };
                *ask =
                    self.scheduler.adopt(Moment(self.now), session, &request, found).unwrap().ask;
            }
        }
        self.tell_planner(Input::Tick);
    }

    fn lose(&mut self, node: usize) {
        self.lost_nodes.push(node);
        self.scheduler.lose_nodes(
            Moment(self.now),
            &[NodeKey(node as u32)],
            &mut Decisions::default(),
        );
        for running in &mut self.running {
            if running.attempt.ranks.iter().any(|&(on, _)| on == node) {
                running.attempt.span.end = self.now;
                running.attempt.end = End::Lost;
            }
        }
        self.end_attempts();
        self.next_tick = Some(self.now + TICK);
    }

    fn tell_planner(&mut self, input: Input) -> Option<ReservationView> {
        let effects = self.planner.handle(Timestamp(self.now), input);
        self.carry_out(effects, false)
    }

    fn carry_out(&mut self, effects: Vec<Effect>, is_partial: bool) -> Option<ReservationView> {
        let now = Moment(self.now);
        let wall = Timestamp(self.now);
        let mut answer = None;
        for effect in effects {
            match effect {
                Effect::Survey(request) => {
                    let cluster = self.scheduler.survey(now, request);
                    return self.tell_planner(Input::Surveyed(Ok(Survey { cluster, is_partial })));
                }
                Effect::Propose(proposal) => {
                    let is_taken = proposal.apply(&mut self.scheduler, now, wall);
                    return self.tell_planner(Input::Proposed(Ok(is_taken)));
                }
                Effect::Commit { last_id, bookings } => {
                    self.last_id = last_id;
                    self.store_all(bookings);
                    return self.tell_planner(Input::Committed(Ok(())));
                }
                Effect::Persist(bookings) => {
                    self.store_all(bookings);
                    self.next_tick.get_or_insert(self.now + TICK);
                    return self.tell_planner(Input::Persisted);
                }
                Effect::Update(update) => update.apply(&mut self.scheduler, now, wall),
                Effect::Answer(given) => answer = Some(*given.expect("the request is well formed")),
                Effect::Delete(_) | Effect::Notify(_) | Effect::Warn(..) => {}
            }
        }
        self.planner.check_invariants();
        answer
    }

    fn store_all(&mut self, bookings: Vec<(ReservationId, Booking)>) {
        for (id, booking) in &bookings {
            let mut line = format!("at {}, reservation {id}:", self.now);
            for allotment in booking.layout.iter().flat_map(|layout| &layout.allotments) {
                line += &format!(" group {} {:?} on", allotment.group, allotment.span());
                for part in &allotment.parts {
                    line += &format!(" {}x{}{:?}", part.count, part.node, part.devices);
                }
                line += ";";
            }
            self.record.layouts.push(line);
        }
        self.store.extend(bookings);
    }

    fn schedule(&mut self) {
        let mut decisions = Decisions::default();
        self.scheduler.schedule(Moment(self.now), usize::MAX, &mut decisions);
        self.scheduler.check_invariants();
        let mut grants = &decisions.grants[..];
        while let Some(first) = grants.first() {
            let index = self.job_of(first.session);
            let job = &self.record.jobs[index];
            let (unit, rest) = grants.split_at(job.ranks as usize);
            grants = rest;
            let failures = self.jobs[index].waiting.pop().expect("only what waits is granted");
            let killed_after = job
                .limit
                .map_or(i64::MAX, |limit| limit + job.grace.unwrap_or(self.scenario.grace));
            let end = match job.limit {
                Some(limit) if job.run > limit => End::TimedOut,
                _ if failures < job.retries => End::Failed,
                _ => End::Succeeded,
            };
            let ranks = unit.iter().map(|grant| (grant.node.index(), grant.gpus.0)).collect();
            let attempt = Attempt {
                job: index,
                ranks,
                span: self.now..self.now + job.run.min(killed_after),
                end,
            };
            self.running.push(Running {
                attempt,
                asks: unit.iter().map(|grant| grant.ask).collect(),
                failures,
            });
        }
        for revocation in decisions.revocations {
            let index = self.job_of(revocation.session);
            let killed_at = self.now + self.record.jobs[index].grace.unwrap_or(self.scenario.grace);
            let mut of_job = self.running.iter_mut().filter(|running| running.attempt.job == index);
            let attempt =
                &mut of_job.find(|running| running.asks.contains(&revocation.ask)).unwrap().attempt;
            attempt.span.end = attempt.span.end.min(killed_at);
            if attempt.end != End::TimedOut {
                attempt.end = End::Preempted;
            }
        }
    }

    fn job_of(&self, session: SessionKey) -> usize {
        self.jobs.iter().position(|job| job.unfinished > 0 && job.session == session).unwrap()
    }

    pub(super) fn session_of(&self, job: usize) -> SessionKey {
        self.jobs[job].session
    }

    fn end_attempts(&mut self) {
        let now = self.now;
        let ended: Vec<Running> =
            self.running.extract_if(.., |running| running.attempt.span.end <= now).collect();
        for Running { attempt, asks, failures } in ended {
            let index = attempt.job;
            let state = &mut self.jobs[index];
            for ask in asks {
                self.scheduler.release(Moment(now), state.session, ask);
            }
            if matches!(attempt.end, End::Succeeded | End::TimedOut) {
                state.unfinished -= 1;
            } else {
                state.waiting.push(failures + u32::from(attempt.end == End::Failed));
                self.scheduler.want(state.session, &request_of(&self.record.jobs[index]), 1);
            }
            self.record.attempts.push(attempt);
            if state.unfinished == 0 {
                self.end_job(index);
            }
        }
    }

    fn end_job(&mut self, index: usize) {
        self.scheduler.close_session(Moment(self.now), self.jobs[index].session);
        for other in 0..self.jobs.len() {
            let state = &self.jobs[other];
            if state.is_blocked
                && self.jobs[state.after.clone()].iter().all(|job| job.unfinished == 0)
            {
                self.scheduler.want(
                    state.session,
                    &request_of(&self.record.jobs[other]),
                    state.unfinished,
                );
                self.jobs[other].is_blocked = false;
            }
        }
        let JobState { reservation, deadline, .. } = self.jobs[index];
        let is_needed =
            self.jobs.iter().any(|job| job.reservation == reservation && job.unfinished > 0);
        if let Some(id) = reservation.filter(|_| deadline.is_some() && !is_needed) {
            self.tell_planner(Input::GiveBack(id));
        }
    }
}

fn config_of(scenario: &Scenario) -> Config {
    let mut text = format!(
        "kill_grace = '{}ms'\nnode_timeout = '{}ms'\n",
        scenario.grace, scenario.node_timeout
    );
    if scenario.preempts_for_shares {
        text += "[pools.default]\npreempt_after = '2s'\n";
    }
    text += &format!("[pools.{LIMITED_POOL}]\n");
    if let Some((max, max_per_user)) = scenario.pool_limits {
        text += &format!("max = {{ cpus = {max} }}\nmax_per_user = {{ cpus = {max_per_user} }}\n");
    }
    text.parse().unwrap()
}

fn duration(millis: i64) -> Duration {
    Duration::from_millis(millis as u64)
}

fn node_name(node: usize) -> Name {
    format!("n{node}").into()
}

fn user_name(user: u8) -> Name {
    format!("user{user}").into()
}

fn pool_of(job: &Job) -> Name {
    if job.is_in_limited_pool { LIMITED_POOL.into() } else { "default".into() }
}

fn resources(size: Size) -> Resources {
    let amount = Amount {
        cpu_milli: size.cpus * 1000,
        memory_mib: size.memory_gib * 1024,
        gpu_milli: size.gpu_milli,
    };
    let licences = (size.licences > 0).then(|| ("licence".into(), size.licences));
    Resources { amount, named: licences.into_iter().collect() }
}

fn request_of(job: &Job) -> Request {
    let require = job.kind.map(|kind| ("k".into(), kind.into())).into_iter().collect();
    Request {
        shape: Shape {
            resources: resources(job.size),
            require,
            time_limit: job.limit.map(duration),
        },
        gang: (job.ranks > 1).then_some(Gang { size: job.ranks, per_node: job.per_node }),
        exclude: job.excluded_node.map(node_name).into_iter().collect(),
        ..Request::default()
    }
}

pub(super) fn needs_of(job: &Job, scenario: &Scenario) -> JobNeeds {
    let Request { shape, gang, exclude, .. } = request_of(job);
    let extra_grace = duration(job.grace.map_or(0, |grace| (grace - scenario.grace).max(0)));
    JobNeeds {
        shape,
        gang,
        exclude,
        pool: Some(pool_of(job)),
        units: job.tasks,
        retries: job.retries,
        extra_grace,
    }
}
