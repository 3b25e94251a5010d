//! An agent and its keeper that run no processes. A command's words are its script:
//! `SECONDS [CODE]...` runs that long, and exits with the code for its attempt, or the last, or 0.
//! Code 137 stands for running out of memory.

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

use super::harness::Harness;
use crate::{AgentLink, Cluster};

/// Every process that has started on any node, in order.
pub(super) type Launches = Vec<(Name, Tag)>;

pub(super) struct ScriptedNode {
    harness: Rc<Harness>,
    spec: NodeSpec,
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
    reported: bool,
}

const FOREVER: Duration = Duration::from_secs(1 << 24);
/// How long a process takes to obey a stop.
const SLOW_TO_STOP: Duration = Duration::from_millis(300);

impl ScriptedNode {
    pub(super) fn start(harness: Rc<Harness>, name: &str, cpus: u64) -> Rc<Self> {
        let node = Rc::new(Self {
            harness,
            spec: NodeSpec {
                name: name.into(),
                resources: Amount::cpus(cpus).with_memory_mib(1024).into(),
                ..NodeSpec::default()
            },
            agent: Uuid::new_v4(),
            keeper: Cell::new(Uuid::new_v4()),
            processes: RefCell::default(),
            cut_until: Cell::new(Instant::now()),
            broken: Notify::new(),
            fails_launches: Cell::new(false),
        });
        tokio::task::spawn_local(node.clone().live());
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

    pub(super) fn held(&self) -> usize {
        self.processes.borrow().len()
    }

    async fn live(self: Rc<Self>) {
        loop {
            sleep_until(self.cut_until.get()).await;
            let cluster = self
                .harness
                .manager
                .borrow()
                .clone()
                .filter(|_| self.cut_until.get() <= Instant::now());
            if let Some(cluster) = cluster {
                tokio::select! {
                    biased;
                    () = self.broken.notified() => {}
                    () = self.harness.crashed.notified() => {}
                    _ = self.converse(&cluster) => {}
                }
            }
            sleep(Duration::from_millis(50)).await;
        }
    }

    async fn converse(&self, cluster: &Cluster) -> Option<()> {
        let (link, mut orders) =
            AgentLink::join(cluster, self.spec.name.clone(), self.report()).await.ok()?;
        let mut beats = tokio::time::interval(cluster.config().node_timeout.0 / 10);
        // Messages on their way, each with when it arrives. They keep their order.
        let (mut inbound, mut outbound) = (VecDeque::new(), VecDeque::new());
        loop {
            let ends =
                self.processes.borrow().values().filter(|it| !it.reported).map(|it| it.ends).min();
            let arrivals = [
                inbound.front().map(|it: &(_, _)| it.0),
                outbound.front().map(|it: &(_, _)| it.0),
                ends,
            ];
            tokio::select! {
                biased;
                order = orders.recv() => inbound.push_back((self.arrival(), order?)),
                _ = beats.tick() => outbound.push_back((self.arrival(), FromAgent::Beat)),
                () = sleep_until(arrivals.into_iter().flatten().min().unwrap_or(Instant::now() + FOREVER)) => {}
            }
            let now = Instant::now();
            while let Some((_, message)) = inbound.pop_front_if(|it| it.0 <= now) {
                outbound.extend(self.obey(message).map(|answer| (self.arrival(), answer)));
            }
            for (&id, process) in self
                .processes
                .borrow_mut()
                .iter_mut()
                .filter(|(_, it)| !it.reported && it.ends <= now)
            {
                process.reported = true;
                outbound.push_back((
                    self.arrival(),
                    FromAgent::Exited(id, Document::new(&process.exit)),
                ));
            }
            while let Some((_, message)) = outbound.pop_front_if(|it| it.0 <= now) {
                link.deliver(message);
            }
        }
    }

    fn arrival(&self) -> Instant {
        Instant::now()
            + Duration::from_millis(
                self.harness.rng.borrow_mut().u64(..=self.harness.latency_ms.get()),
            )
    }

    fn report(&self) -> Report {
        let held = |process: &mut Process| {
            process.reported = process.ends <= Instant::now();
            let exit = process.reported.then(|| process.exit.clone());
            Held {
                tag: process.tag.clone(),
                started_at: Default::default(),
                running_for: process.started.elapsed(),
                exit,
            }
        };
        let held = self.processes.borrow_mut().values_mut().map(held).collect();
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
                return Some(FromAgent::Answer(
                    id,
                    Ok(Document::new(&Answer::Port { address: None, port: 1 })),
                ));
            }
            ToAgent::Order(Order::Launch(launch)) => self.launch(launch.read().unwrap()),
            ToAgent::Order(Order::Stop(id, cause)) => {
                if let Some(process) =
                    self.processes.borrow_mut().get_mut(&id).filter(|it| it.ends > Instant::now())
                {
                    let grace =
                        if cause == StopCause::Stale { Duration::ZERO } else { SLOW_TO_STOP };
                    process.ends = process.ends.min(Instant::now() + grace);
                    process.exit = Exit {
                        code: Some(143),
                        stopped: process.exit.stopped.or(Some(cause)),
                        ..Exit::default()
                    };
                }
            }
            ToAgent::Order(Order::Forget(ids)) => {
                self.processes.borrow_mut().retain(|id, it| !(it.reported && ids.contains(id)))
            }
            _ => {}
        }
        None
    }

    fn launch(&self, Launch { tag, command, amount, .. }: Launch) {
        let (mut processes, now) = (self.processes.borrow_mut(), Instant::now());
        if processes.contains_key(&tag.process) {
            return;
        }
        let busy: Amount = processes.values().filter(|it| it.ends > now).map(|it| it.amount).sum();
        assert!(
            (busy + amount).fits_in(self.spec.resources.amount),
            "node {} is overcommitted",
            self.spec.name
        );

        let Command { argv: mut words, input, .. } =
            command.map(|it| it.read().unwrap()).unwrap_or_default();
        if let Some(event) = input {
            self.harness.notified.borrow_mut().push(serde_json::from_slice(&event).unwrap());
            words.drain(..words.len() - 1);
        }
        let numbers: Vec<f64> =
            words.iter().map(|word| word.to_string().parse().unwrap()).collect();
        let code = numbers
            .iter()
            .skip(1)
            .take(tag.attempt as usize)
            .next_back()
            .map_or(0, |&code| code as i32);
        let (time, exit) = if self.fails_launches.get() {
            (
                Duration::ZERO,
                Exit {
                    node_at_fault: true,
                    message: Some("cannot fork".to_owned()),
                    ..Exit::default()
                },
            )
        } else {
            self.harness.launches.borrow_mut().push((self.spec.name.clone(), tag.clone()));
            (
                numbers.first().map_or(FOREVER, |&it| Duration::from_secs_f64(it)),
                Exit {
                    code: Some(code),
                    stopped: (code == 137).then_some(StopCause::OutOfMemory),
                    ..Exit::default()
                },
            )
        };
        processes.insert(
            tag.process,
            Process { tag, amount, started: now, ends: now + time, exit, reported: false },
        );
    }
}
