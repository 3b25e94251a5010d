//! What a test can do to a manager's machines. `wiring.rs` is the driver behind it.

mod wiring;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use rota_model::config::Config;
use rota_model::job::{JobChange, JobSpec, Submission};
use rota_model::node::NodeSpec;
use rota_model::{Amount, Epoch, JobId, Moment, Name, ProcessId, TaskSet};
use rota_protocol::Failure;
use rota_protocol::agent::{self, Exit, FromAgent, Query, Tag};
use rota_protocol::calls::{Action, NodeChange, RetryTasks};
use rota_protocol::handshake::{Caller, Role};

use self::wiring::{Event, Machines, Step, reply};
use super::keeper::Keeper;
use super::store::Store;
use crate::Link;
use crate::job::{Amendment, Message, Request};
use crate::node::{self, heartbeat_period};
use crate::records::NodeRecord;
use crate::registry::{self, NewJob};

/// Where a test finds the answer to a request, once there is one.
pub(super) type Answered<T> = Receiver<Result<T, Failure>>;

/// A manager's machines, with a store and keepers. Time stands still unless the test moves it.
pub(super) struct Harness {
    pub(super) store: Store,
    pub(super) keepers: BTreeMap<Name, Keeper>,
    config: Arc<Config>,
    now: Moment,
    epoch: Epoch,
    links_made: u64,
    machines: Machines,
}

impl Harness {
    /// Nodes of these names and CPUs, which have all joined.
    pub(super) fn new(nodes: &[(&str, u64)]) -> Self {
        let config = Arc::new(Config::default());
        let mut harness = Self {
            machines: Machines::new(&config, Epoch(0), &Store::default()),
            store: Store::default(),
            keepers: BTreeMap::new(),
            config,
            now: Moment(0),
            epoch: Epoch(0),
            links_made: 0,
        };
        harness.restart();
        for &(name, cpus) in nodes {
            let mut spec = NodeSpec { name: name.into(), ..NodeSpec::default() };
            spec.resources.amount = Amount::cpus(cpus).with_memory_mib(cpus * 4096);
            harness.keepers.insert(name.into(), Keeper::new(spec));
            harness.connect(name);
        }
        harness.settle();
        harness
    }

    /// Kills the manager, and starts another from the store. No node is connected to that yet.
    pub(super) fn restart(&mut self) {
        self.epoch.0 += 1;
        self.machines = Machines::new(&self.config, self.epoch, &self.store);
        for keeper in self.keepers.values_mut() {
            keeper.link = None;
        }
        self.step_registry(Step::Start);
        for id in Vec::from_iter(self.store.jobs.keys().copied()) {
            let job = self.store.job(id);
            let backlog = self.store.backlog(&job);
            self.step_registry(Step::Handle(registry::Input::Load(Box::new(job), backlog)));
        }
        for record in Vec::from_iter(self.store.nodes.values().cloned()) {
            self.start_node(record);
        }
        self.end_recovery_if_complete();
    }

    pub(super) fn connect(&mut self, node: &str) {
        let name = Name::from(node);
        if !self.machines.nodes.contains_key(&name) {
            self.start_node(NodeRecord::unreported(name.clone()));
        }
        self.links_made += 1;
        let keeper = self.keepers.get_mut(&name).unwrap();
        keeper.link = Some(self.links_made);
        // The harness reads what is sent from the effects, so the link carries nothing itself.
        let link = Link::new(self.links_made, |_| {});
        let join = node::Input::Join { report: Box::new(keeper.report()), link, reply: reply().0 };
        self.send(Event::Node(name, join));
    }

    /// Cuts a node off, with no word to either side.
    pub(super) fn cut_off(&mut self, node: &str) {
        self.keepers.get_mut(node).unwrap().link = None;
    }

    pub(super) fn submit(&mut self, spec: JobSpec, tasks: u32) -> Answered<JobId> {
        let owner = Caller::vouched("ann".into(), Role::User);
        let submission = Submission { spec, ..Submission::default() };
        let job = NewJob::batch(&owner, self.wall(), submission, TaskSet::counted(tasks));
        let (reply, answered) = reply();
        self.send(Event::Registry(registry::Input::Submit(vec![job], reply)));
        answered
    }

    pub(super) fn control(
        &mut self,
        job: JobId,
        task: Option<u32>,
        action: Action,
    ) -> Answered<()> {
        let (reply, answered) = reply();
        self.deliver(job, Message::Request(Request::Control { task, action, reply }));
        answered
    }

    pub(super) fn update(&mut self, job: JobId, change: &JobChange) -> Answered<()> {
        let owner = Caller::vouched("ann".into(), Role::User);
        let amendment = Amendment::new(self.store.job(job).record, change, &owner, false).unwrap();
        let (reply, answered) = reply();
        self.deliver(job, Message::Request(Request::Amend(Box::new(amendment), reply)));
        answered
    }

    pub(super) fn retry(&mut self, retry: impl Into<RetryTasks>) -> Answered<u64> {
        let (reply, answered) = reply();
        let retry =
            Box::new(registry::Retry { call: retry.into(), by: "ann".into(), no_room: None });
        self.send(Event::Registry(registry::Input::Retry(retry, reply)));
        answered
    }

    pub(super) fn change_node(&mut self, node: &str, change: NodeChange) -> Answered<()> {
        let (reply, answered) = reply();
        self.send(Event::Node(node.into(), node::Input::Change(change, reply)));
        answered
    }

    pub(super) fn ask_agent(&mut self, node: &str) -> Answered<agent::Answer> {
        let (reply, answered) = reply();
        self.send(Event::Node(node.into(), node::Input::Query(Query::FreePort, reply)));
        answered
    }

    /// Every process that runs, with its node.
    pub(super) fn running(&self) -> Vec<(Name, Tag)> {
        let mut running = Vec::new();
        for (node, keeper) in &self.keepers {
            running.extend(keeper.running().map(|held| (node.clone(), held.tag.clone())));
        }
        running
    }

    pub(super) fn exit(&mut self, node: &Name, process: ProcessId, code: i32) {
        let exit = Exit { code: Some(code), ..Exit::default() };
        let message = self.keepers.get_mut(node).unwrap().end(process, exit);
        self.say(node, message.expect("the process runs"));
    }

    /// Lets time pass, a heartbeat at a time, and the machines do all that they have to.
    pub(super) fn wait(&mut self, duration: Duration) {
        let end = self.now + duration;
        while self.now < end {
            self.settle();
            self.now = end.min(self.now + heartbeat_period(&self.config));
            for name in Vec::from_iter(self.keepers.keys().cloned()) {
                self.say(&name, FromAgent::Beat);
            }
            for name in Vec::from_iter(self.machines.nodes.keys().cloned()) {
                self.step_node(&name, Step::Deadline);
            }
            for job in Vec::from_iter(self.machines.jobs.keys().copied()) {
                self.step_job(job, Step::Deadline);
            }
        }
        self.settle();
    }

    /// Runs until nothing is on its way.
    pub(super) fn settle(&mut self) {
        while self.step() {}
    }
}
