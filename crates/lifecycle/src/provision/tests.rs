//! The provisioner beside the real scheduler, with an outer system and a store that are tables.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use fastrand::Rng;
use rota_model::ask::{Gang, Shape};
use rota_model::config::Config;
use rota_model::node::NodeSpec;
use rota_model::provider::{OuterJob, OuterState, ProviderView};
use rota_model::{Amount, Epoch, JobId, Moment, Name, Timestamp};
use rota_protocol::agent::Runs;
use rota_scheduler::{
    Decisions, Grant, Lifespan, NodeKey, Request, Scheduler, SessionKey, SessionSpec,
};

use super::{Effect, Input, Operation, Order, Provisioner, StartRecord};
use crate::{Machine, Mode, World, trust};

const SECOND: Duration = Duration::from_secs(1);
const PROVIDER: &str = "[providers.p]\nkind = 'slurm'\ncpus = 4\nmax_nodes = 5\nidle_exit = '20s'\nstart_time = '60s'\n";

/// A cluster in which time passes a second at a time.
struct Site {
    config: Config,
    second: i64,
    epoch: u64,
    machine: Provisioner,
    scheduler: Scheduler,
    inputs: VecDeque<Input>,
    stored: BTreeMap<Name, StartRecord>,
    /// Each outer job, with its provider and the second at which its node joins.
    outer: BTreeMap<Name, (Name, i64)>,
    nodes: BTreeMap<Name, NodeKey>,
    /// Each task, with the second at which it ends.
    running: Vec<(Grant, i64)>,
    run_seconds: BTreeMap<SessionKey, i64>,
    /// How long the next starts take. The last stands for all later ones.
    start_seconds: VecDeque<i64>,
    refusal: Option<&'static str>,
    /// The second of each request for a node.
    requests: Vec<i64>,
    /// The manager is killed after this many more effects.
    effects_left: u64,
    /// What a node has, if that is not what its provider says.
    real_size: Option<Amount>,
}

fn cpus(count: u64, limit_s: Option<u64>) -> Request {
    let time_limit = limit_s.map(Duration::from_secs);
    Request {
        shape: Shape { resources: Amount::cpus(count).into(), time_limit, ..Shape::default() },
        ..Request::default()
    }
}

impl Site {
    fn new(config: &str) -> Self {
        let config: Config = config.parse().unwrap();
        let mut site = Self {
            scheduler: Scheduler::new(&config),
            config,
            second: 0,
            epoch: 0,
            machine: Provisioner::new(Vec::new(), Runs::Admins, SECOND),
            inputs: VecDeque::new(),
            stored: BTreeMap::new(),
            outer: BTreeMap::new(),
            nodes: BTreeMap::new(),
            running: Vec::new(),
            run_seconds: BTreeMap::new(),
            start_seconds: [60].into(),
            refusal: None,
            requests: Vec::new(),
            effects_left: u64::MAX,
            real_size: None,
        };
        site.restart();
        site
    }

    fn now(&self) -> Moment {
        Moment(self.second * 1000)
    }

    fn with_world<T>(&mut self, step: impl FnOnce(&mut Provisioner, &World) -> T) -> T {
        let now = self.now();
        let world = World {
            now,
            wall: Timestamp(now.0),
            epoch: Epoch(self.epoch),
            mode: Mode::default(),
            config: &self.config,
        };
        step(&mut self.machine, &world)
    }

    fn restart(&mut self) {
        self.epoch += 1;
        self.inputs.clear();
        self.effects_left = u64::MAX;
        self.machine =
            Provisioner::new(self.stored.values().cloned().collect(), Runs::Admins, SECOND);
        self.step(Machine::start);
    }

    fn step(&mut self, step: impl FnOnce(&mut Provisioner, &World, &mut Vec<Effect>)) {
        let mut effects = Vec::new();
        self.with_world(|machine, world| step(machine, world, &mut effects));
        self.machine.check_invariants();
        for effect in effects {
            self.carry_out(effect);
            self.effects_left -= 1;
            if self.effects_left == 0 {
                return self.restart();
            }
        }
    }

    fn carry_out(&mut self, effect: Effect) {
        match effect {
            Effect::TakeCensus => {
                self.inputs.push_back(Input::Census(Box::new(self.scheduler.census(self.now()))))
            }
            Effect::Store(record) => {
                self.inputs.push_back(Input::Stored(record.node.clone()));
                self.stored.insert(record.node.clone(), *record);
            }
            Effect::Forget(node) => {
                self.stored.remove(&node);
            }
            Effect::Order(order) => {
                let answer = self.obey(*order);
                self.inputs.push_back(answer);
            }
            Effect::Dismiss(name, _) => self.let_leave(name),
            Effect::Warn { .. } => {}
            Effect::Answer(answer) => answer.send(),
        }
    }

    fn obey(&mut self, Order { provider, operation, .. }: Order) -> Input {
        match operation {
            Operation::Start { node, .. } => {
                assert!(self.stored.contains_key(&node), "{node} is started before it is stored");
                self.requests.push(self.second);
                if let Some(refusal) = self.refusal {
                    return Input::Started(provider, Err(refusal.to_owned()));
                }
                let seconds = self.start_seconds[0];
                if self.start_seconds.len() > 1 {
                    self.start_seconds.pop_front();
                }
                let earlier = self.outer.insert(node, (provider.clone(), self.second + seconds));
                assert!(earlier.is_none(), "a name is used twice");
                Input::Started(provider, Ok(None))
            }
            Operation::List { submitted } => {
                let own = self.outer.iter().filter(|(_, (of, _))| *of == provider);
                let alive = own.map(|(node, _)| (node.clone(), OuterState::Alive { reason: None }));
                let absent = submitted.into_iter().filter(|node| !self.outer.contains_key(node));
                let ended =
                    absent.map(|node| (node, OuterState::Ended { cause: "it crashed".into() }));
                let jobs =
                    alive.chain(ended).map(|(node, state)| OuterJob { node, id: None, state });
                Input::Listed(provider.clone(), Ok(jobs.collect()))
            }
            Operation::Stop { node, .. } => {
                self.outer.remove(&node);
                Input::Stopped(provider, Ok(()))
            }
        }
    }

    fn let_leave(&mut self, name: Name) {
        let node = self.nodes[&name];
        self.scheduler.set_open(node, false);
        if self.running.iter().all(|(grant, _)| grant.node != node) {
            self.scheduler.forget_node(node);
            self.nodes.remove(&name);
            self.outer.remove(&name);
            self.inputs.push_back(Input::Left(name));
        }
    }

    fn join_nodes(&mut self) {
        for (name, (provider, joins_at)) in &self.outer {
            if *joins_at == self.second && self.stored.contains_key(name) {
                let mut spec =
                    NodeSpec { name: name.clone(), ..self.stored[name].config.node_spec() };
                assert_eq!(self.stored[name].provider, *provider);
                spec.resources.amount = self.real_size.unwrap_or(spec.resources.amount);
                trust::label_node(&mut spec, Runs::Admins);
                let node = self.scheduler.put_node(&spec);
                self.scheduler
                    .set_lifespan(node, Lifespan { ends: Moment::NEVER, may_end_early: true });
                self.scheduler.set_open(node, true);
                self.nodes.insert(name.clone(), node);
            }
        }
    }

    fn pass(&mut self, seconds: i64) {
        for _ in 0..seconds {
            self.second += 1;
            let now = self.now();
            self.join_nodes();
            for (grant, _) in self.running.extract_if(.., |(_, end)| *end <= self.second) {
                self.scheduler.release(now, grant.session, grant.ask);
            }
            let mut decisions = Decisions::default();
            self.scheduler.schedule(now, usize::MAX, &mut decisions);
            for grant in decisions.grants {
                let end = self.second + self.run_seconds[&grant.session];
                self.running.push((grant, end));
            }
            self.step(Machine::handle_deadline);
            while let Some(input) = self.inputs.pop_front() {
                self.step(|machine, world, effects| machine.handle(world, input, effects));
            }
        }
    }

    fn submit_as(
        &mut self,
        spec: SessionSpec,
        request: Request,
        tasks: u64,
        run_seconds: i64,
    ) -> SessionKey {
        let job = JobId(self.run_seconds.len() as u64);
        let spec = SessionSpec {
            job,
            user: "u".into(),
            pool: "default".into(),
            since: self.now(),
            ..spec
        };
        let session = self.scheduler.open_session(spec);
        self.scheduler.want(session, &request, tasks);
        self.run_seconds.insert(session, run_seconds);
        session
    }

    fn submit(&mut self, request: Request, tasks: u64, run_seconds: i64) -> SessionKey {
        self.submit_as(SessionSpec::default(), request, tasks, run_seconds)
    }

    fn is_done(&self, session: SessionKey) -> bool {
        self.scheduler.session_counts(session) == (0, 0)
    }

    fn view(&mut self) -> ProviderView {
        self.with_world(|machine, world| machine.views(world).remove(0))
    }

    fn why(&mut self, session: SessionKey) -> String {
        let why = self.scheduler.explain(self.now(), session).unwrap();
        let census = self.scheduler.census_of(session);
        self.with_world(|machine, world| machine.explain(world, census, why).message)
    }

    fn assert_nothing_is_left(&self) {
        assert!(
            self.outer.is_empty() && self.stored.is_empty() && !self.machine.has_starts(),
            "{:?}",
            self.outer
        );
    }
}

#[test]
fn as_many_nodes_are_started_as_the_work_is_worth() {
    // A start takes a minute, so each node is counted on for ten. A task is expected to take half its limit.
    for (request, tasks, nodes) in [
        (cpus(1, None), 9, 3),
        (cpus(3, None), 2, 2),
        (cpus(1, None), 1000, 5),
        (cpus(1, Some(10)), 480, 1),
        (cpus(1, Some(10)), 1400, 3),
        (cpus(5, None), 1, 0),
        (Request { gang: Some(Gang { size: 3, per_node: Some(1) }), ..cpus(1, None) }, 1, 3),
        (Request { gang: Some(Gang { size: 21, per_node: None }), ..cpus(1, None) }, 1, 0),
    ] {
        let mut site = Site::new(PROVIDER);
        site.submit(request.clone(), tasks, 5);
        site.pass(50);
        assert_eq!(site.requests.len(), nodes, "for {tasks} of {request:?}");
    }
}

#[test]
fn a_limit_bounds_the_nodes_but_not_to_fewer_than_it_allows() {
    let mut site = Site::new(PROVIDER);
    site.submit_as(
        SessionSpec { max_running: Some(8), ..SessionSpec::default() },
        cpus(1, Some(5)),
        10_000,
        5,
    );
    site.pass(600);
    assert_eq!((site.requests.len(), site.running.len()), (2, 8));
}

#[test]
fn nothing_is_started_for_what_a_present_node_will_soon_take() {
    let mut site = Site::new(PROVIDER);
    site.submit(cpus(4, Some(100)), 1, 100);
    site.pass(100);
    let next = site.submit(cpus(4, Some(30)), 2, 30);
    site.pass(200);
    assert!(site.is_done(next));
    assert_eq!(site.requests.len(), 1);
    site.assert_nothing_is_left();
}

#[test]
fn tasks_that_run_longer_than_was_learned_get_nodes_in_the_end() {
    let mut site = Site::new(PROVIDER);
    site.submit(cpus(4, None), 1, 1);
    site.pass(70);
    site.submit(cpus(4, None), 4, 10_000);
    site.pass(10);
    assert_eq!(site.requests.len(), 1);
    site.pass(3000);
    assert_eq!(site.running.len(), 4);
}

#[test]
fn the_first_nodes_of_a_gang_wait_for_the_last() {
    let mut site = Site::new(PROVIDER);
    site.start_seconds = [10, 500].into();
    let gang = site.submit(
        Request { gang: Some(Gang { size: 2, per_node: None }), ..cpus(4, None) },
        1,
        5,
    );
    site.pass(540);
    assert!(site.is_done(gang));
    assert_eq!(site.requests.len(), 2);
    site.assert_nothing_is_left();
}

#[test]
fn work_that_needs_no_gpus_goes_to_a_provider_without_them() {
    let mut site =
        Site::new(&format!("[providers.a]\nkind = 'slurm'\ncpus = 4\ngpus = 1\n{PROVIDER}"));
    site.submit(cpus(4, None), 6, 5);
    site.pass(5);
    let from = |provider: &str| site.outer.values().filter(|(of, _)| of == provider).count();
    assert_eq!((from("a"), from("p")), (1, 5));
}

#[test]
fn starts_are_taken_back_when_their_work_is_cancelled() {
    let mut site = Site::new(PROVIDER);
    let session = site.submit(cpus(4, None), 3, 5);
    site.pass(5);
    assert!(site.why(session).contains("provider p has 3 node(s) queued"), "{}", site.why(session));
    site.scheduler.close_session(site.now(), session);
    site.pass(15);
    site.assert_nothing_is_left();
}

#[test]
fn a_provider_that_fails_backs_off_and_says_why() {
    let mut site = Site::new(PROVIDER);
    site.refusal = Some("no such partition");
    let session = site.submit(cpus(4, None), 5, 5);
    site.pass(100);
    let pauses: Vec<_> = site.requests.windows(2).map(|pair| pair[1] - pair[0]).collect();
    assert_eq!(pauses, [2, 4, 8, 16, 32]);
    assert_eq!(site.view().last_error.unwrap(), "no such partition");
    assert!(site.why(session).ends_with("no such partition"));

    site.refusal = None;
    site.pass(40);
    assert_eq!((site.view().queued, site.view().retry_at), (5, None));
}

#[test]
fn after_nodes_die_before_they_join_one_is_tried_at_a_time() {
    let mut site = Site::new(PROVIDER);
    site.submit(cpus(4, None), 5, 500);
    site.pass(5);
    site.outer.clear();
    site.pass(40);
    assert_eq!(site.outer.len(), 1);
    assert!(site.view().last_error.unwrap().contains("did not join: it crashed"));
    site.pass(40);
    assert_eq!(site.outer.len(), 5);
}

#[test]
fn nodes_that_are_too_small_are_not_started_again_and_again() {
    let mut site = Site::new(PROVIDER);
    site.start_seconds = [1].into();
    site.real_size = Some(Amount::cpus(2));
    site.submit(cpus(4, None), 1, 5);
    site.pass(3600);
    assert!(site.requests.len() < 20, "{:?}", site.requests);
    assert!(site.view().last_error.unwrap().ends_with("it has 2 CPUs, and not 4 CPUs"));
}

#[test]
fn a_provider_that_is_taken_out_of_the_configuration_gives_its_nodes_back() {
    let mut site = Site::new(PROVIDER);
    site.start_seconds = [2, 500].into();
    site.submit(cpus(4, None), 3, 20);
    site.pass(5);
    site.config = Config::default();
    site.scheduler.reconfigure(&site.config);
    site.restart();
    site.pass(5);
    assert_eq!((site.outer.len(), site.running.len()), (1, 1));
    site.pass(60);
    site.assert_nothing_is_left();
}

#[test]
fn a_manager_that_is_killed_at_any_step_neither_leaks_nor_doubles_outer_jobs() {
    for seed in 0..100 {
        let mut rng = Rng::with_seed(seed);
        let mut site = Site::new(PROVIDER);
        site.start_seconds = (0..50).map(|_| rng.i64(1..40)).collect();
        let mut sessions = Vec::new();
        for _ in 0..200 {
            match rng.u8(..40) {
                0 => sessions.push(site.submit(
                    cpus(rng.u64(1..=4), None),
                    rng.u64(1..10),
                    rng.i64(1..20),
                )),
                1..4 => site.effects_left = rng.u64(1..12),
                4 => site.refusal = rng.bool().then_some("it is down"),
                _ => {}
            }
            site.pass(1);
            assert!(site.outer.len() <= 5, "seed {seed}: {:?}", site.outer);
            assert!(site.outer.keys().all(|node| site.stored.contains_key(node)), "seed {seed}");
        }
        site.refusal = None;
        site.pass(700);
        assert!(sessions.iter().all(|&session| site.is_done(session)), "seed {seed}");
        site.assert_nothing_is_left();
    }
}
