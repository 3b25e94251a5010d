//! An agent and its keeper that run no processes.
//!
//! A command's words are its script: `SECONDS [CODE]...` runs that long, and exits with the code for
//! its attempt, or the last, or 0. Code 137 stands for running out of memory. Any other command
//! cannot be launched.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use rota_model::job::Command;
use rota_model::node::NodeSpec;
use rota_model::{Amount, Name, ProcessId};
use rota_protocol::Document;
use rota_protocol::agent::{
    Answer, Exit, FromAgent, Held, Launch, Order, Report, StopCause, Tag, ToAgent,
};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until};
use uuid::Uuid;

use crate::Manager;

const FOREVER: Duration = Duration::from_secs(1 << 24);
/// How long a process takes to obey a stop.
const TIME_TO_STOP: Duration = Duration::from_millis(300);
const REDIAL_PAUSE: Duration = Duration::from_millis(50);
const MEMORY_MIB: u64 = 1024;
const OUT_OF_MEMORY: i32 = 137;
const TERMINATED: i32 = 143;

/// What the nodes share: the way to the manager, and the record of what they have run.
pub(super) struct Network {
    /// The one that leads, if any.
    pub(super) manager: RefCell<Option<Manager>>,
    /// Breaks every connection.
    pub(super) crashed: Notify,
    /// The longest that a message to or from a node may take.
    pub(super) latency_ms: Cell<u64>,
    pub(super) rng: RefCell<fastrand::Rng>,
    pub(super) launches: RefCell<Vec<Launched>>,
    /// What each `--notify` command has read.
    pub(super) notified: RefCell<Vec<serde_json::Value>>,
}

/// A process that has started.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Launched {
    pub(super) node: Name,
    pub(super) tag: Tag,
    pub(super) amount: Amount,
}

pub(super) struct ScriptedNode {
    network: Rc<Network>,
    pub(super) spec: NodeSpec,
    agent: Uuid,
    keeper: Cell<Uuid>,
    processes: RefCell<BTreeMap<ProcessId, Process>>,
    cut_until: Cell<Instant>,
    broken: Notify,
    pub(super) fails_launches: Cell<bool>,
}

struct Process {
    tag: Tag,
    amount: Amount,
    started: Instant,
    ends: Instant,
    exit: Exit,
    is_reported: bool,
}

/// Messages on their way, each with when it arrives. They keep their order.
type InTransit<T> = VecDeque<(Instant, T)>;

impl ScriptedNode {
    pub(super) fn start(network: Rc<Network>, name: &str, cpus: u64) -> Rc<Self> {
        let resources = Amount::cpus(cpus).with_memory_mib(MEMORY_MIB).into();
        let node = Rc::new(Self {
            network,
            spec: NodeSpec { name: name.into(), resources, ..NodeSpec::default() },
            agent: Uuid::new_v4(),
            keeper: Cell::new(Uuid::new_v4()),
            processes: RefCell::default(),
            cut_until: Cell::new(Instant::now()),
            broken: Notify::new(),
            fails_launches: Cell::new(false),
        });
        tokio::task::spawn_local(node.clone().keep_connected());
        node
    }

    /// Breaks its connection, losing what was on the way, and keeps it away for a while.
    pub(super) fn cut_off(&self, time: Duration) {
        self.cut_until.set(self.cut_until.get().max(Instant::now() + time));
        self.broken.notify_one();
    }

    pub(super) fn lose_keeper(&self) {
        self.processes.take();
        self.keeper.set(Uuid::new_v4());
        self.cut_off(Duration::ZERO);
    }

    /// How many processes it runs, or holds the exits of.
    pub(super) fn held(&self) -> usize {
        self.processes.borrow().len()
    }

    pub(super) fn running(&self) -> usize {
        self.processes.borrow().values().filter(|process| process.ends > Instant::now()).count()
    }

    async fn keep_connected(self: Rc<Self>) {
        loop {
            sleep_until(self.cut_until.get()).await;
            let manager = self.network.manager.borrow().clone();
            if let Some(manager) = manager.filter(|_| self.cut_until.get() <= Instant::now()) {
                tokio::select! {
                    biased;
                    () = self.broken.notified() => {}
                    () = self.network.crashed.notified() => {}
                    () = self.converse(&manager) => {}
                }
            }
            sleep(REDIAL_PAUSE).await;
        }
    }

    async fn converse(&self, manager: &Manager) {
        let Ok((link, mut orders)) =
            manager.join_agent(self.spec.name.clone(), self.report()).await
        else {
            return;
        };
        let mut beats = tokio::time::interval(manager.config().node_timeout.0 / 10);
        let mut inbound = InTransit::new();
        let mut outbound = InTransit::new();
        loop {
            let arrivals = [
                inbound.front().map(|&(at, _)| at),
                outbound.front().map(|&(at, _)| at),
                self.next_exit(),
            ];
            let next_event =
                arrivals.into_iter().flatten().min().unwrap_or(Instant::now() + FOREVER);
            tokio::select! {
                biased;
                // What is on its way is lost with the connection.
                order = orders.recv() => match order {
                    Some(order) => inbound.push_back((self.arrival(), order)),
                    None => return,
                },
                _ = beats.tick() => outbound.push_back((self.arrival(), FromAgent::Beat)),
                () = sleep_until(next_event) => {}
            }
            let now = Instant::now();
            while let Some((_, message)) = inbound.pop_front_if(|(at, _)| *at <= now) {
                if let Some(answer) = self.obey(message) {
                    outbound.push_back((self.arrival(), answer));
                }
            }
            for exit in self.take_exits(now) {
                outbound.push_back((self.arrival(), exit));
            }
            while let Some((_, message)) = outbound.pop_front_if(|(at, _)| *at <= now) {
                link.deliver(message);
            }
        }
    }

    fn arrival(&self) -> Instant {
        let latency_ms = self.network.rng.borrow_mut().u64(..=self.network.latency_ms.get());
        Instant::now() + Duration::from_millis(latency_ms)
    }

    fn next_exit(&self) -> Option<Instant> {
        let processes = self.processes.borrow();
        processes.values().filter(|process| !process.is_reported).map(|process| process.ends).min()
    }

    fn take_exits(&self, now: Instant) -> Vec<FromAgent> {
        let mut exits = Vec::new();
        for (&id, process) in self.processes.borrow_mut().iter_mut() {
            if !process.is_reported && process.ends <= now {
                process.is_reported = true;
                exits.push(FromAgent::Exited(id, Document::new(&process.exit)));
            }
        }
        exits
    }

    fn report(&self) -> Report {
        let mut held = Vec::new();
        for process in self.processes.borrow_mut().values_mut() {
            process.is_reported = process.ends <= Instant::now();
            held.push(Held {
                tag: process.tag.clone(),
                started_at: Default::default(),
                running_for: process.started.elapsed(),
                exit: process.is_reported.then(|| process.exit.clone()),
            });
        }
        Report {
            spec: self.spec.clone(),
            agent: self.agent,
            keeper: self.keeper.get(),
            held,
            ..Report::default()
        }
    }

    fn obey(&self, message: ToAgent) -> Option<FromAgent> {
        match message {
            ToAgent::Query(id, _) => {
                let port = Answer::Port { address: None, port: 1 };
                return Some(FromAgent::Answer(id, Ok(Document::new(&port))));
            }
            ToAgent::Order(Order::Launch(launch)) => self.launch(launch.read().unwrap()),
            ToAgent::Order(Order::Stop(id, cause)) => self.stop(id, cause),
            ToAgent::Order(Order::Forget(ids)) => {
                self.processes
                    .borrow_mut()
                    .retain(|id, process| !(process.is_reported && ids.contains(id)));
            }
            _ => {}
        }
        None
    }

    fn stop(&self, id: ProcessId, cause: StopCause) {
        let now = Instant::now();
        let mut processes = self.processes.borrow_mut();
        let Some(process) = processes.get_mut(&id).filter(|process| process.ends > now) else {
            return;
        };
        let grace = if cause == StopCause::Stale { Duration::ZERO } else { TIME_TO_STOP };
        process.ends = process.ends.min(now + grace);
        if process.exit.code != Some(TERMINATED) {
            process.exit = Exit { code: Some(TERMINATED), stopped: Some(cause), ..Exit::default() };
        }
    }

    fn launch(&self, launch: Launch) {
        if self.processes.borrow().contains_key(&launch.tag.process) {
            return;
        }
        self.check_room(&launch);
        let Launch { tag, command, amount, time_limit, .. } = launch;
        let (mut time, mut exit) = self.outcome_of(command, tag.attempt);
        if let Some(limit) = time_limit.filter(|&limit| limit < time) {
            time = limit;
            exit = Exit {
                code: Some(OUT_OF_MEMORY),
                stopped: Some(StopCause::TimeLimit),
                ..Exit::default()
            };
        }
        if exit.code.is_some() {
            let launched = Launched { node: self.spec.name.clone(), tag: tag.clone(), amount };
            self.network.launches.borrow_mut().push(launched);
        }
        let started = Instant::now();
        let process =
            Process { tag, amount, started, ends: started + time, exit, is_reported: false };
        self.processes.borrow_mut().insert(process.tag.process, process);
    }

    /// The processes of one grant share its room, and so must agree on what that is.
    fn check_room(&self, launch: &Launch) {
        let name = &self.spec.name;
        let mut grants = BTreeMap::from([(launch.tag.process.grant, launch.amount)]);
        for process in
            self.processes.borrow().values().filter(|process| process.ends > Instant::now())
        {
            let amount = grants.entry(process.tag.process.grant).or_insert(process.amount);
            assert_eq!(
                *amount, process.amount,
                "a step on node {name} has another size than its task"
            );
        }
        let busy: Amount = grants.into_values().sum();
        assert!(busy.fits_in(self.spec.resources.amount), "node {name} is overcommitted");
    }

    /// How long a command runs, and how it ends.
    fn outcome_of(&self, command: Option<Document<Command>>, attempt: u32) -> (Duration, Exit) {
        let not_launched = |cause: &str, node_at_fault| {
            (
                Duration::ZERO,
                Exit { node_at_fault, message: Some(cause.to_owned()), ..Exit::default() },
            )
        };
        if self.fails_launches.get() {
            return not_launched("cannot fork", true);
        }
        // With no command, a process only holds its grant.
        let Some(command) = command else {
            return (FOREVER, Exit { code: Some(0), ..Exit::default() });
        };
        let Command { argv: mut words, input, .. } = command.read().unwrap_or_default();
        if let Some(Ok(event)) = input.map(|event| serde_json::from_slice(&event)) {
            self.network.notified.borrow_mut().push(event);
            words = Vec::from_iter(words.pop());
        }
        let numbers: Result<Vec<f64>, _> =
            words.iter().map(|word| word.to_string().parse()).collect();
        let Ok([seconds, codes @ ..]) = numbers.as_deref() else {
            return not_launched("no such program", false);
        };

        let code = codes.iter().take(attempt as usize).next_back().map_or(0, |&code| code as i32);
        let stopped = (code == OUT_OF_MEMORY).then_some(StopCause::OutOfMemory);
        let time = Duration::try_from_secs_f64(*seconds).unwrap_or_default().min(FOREVER);
        (time, Exit { code: Some(code), stopped, ..Exit::default() })
    }
}
