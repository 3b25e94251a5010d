//! Carries each machine's effects to the others, and checks its invariants after every step.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};

use rota_model::config::Config;
use rota_model::job::{Command, List};
use rota_model::{Epoch, JobId, Name, Timestamp};
use rota_protocol::Document;
use rota_protocol::agent::{self, FromAgent, Held, Tag, ToAgent};

use super::Harness;
use crate::batch::BatchJob;
use crate::broker::Broker;
use crate::drain_limit::DrainLimit;
use crate::job::{self, Message, Payload, PayloadRead, Request};
use crate::node::{self, Node};
use crate::records::{NodeRecord, Write};
use crate::recovery::Recovery;
use crate::registry::{self, Registry, Revival};
use crate::tests::store::Store;
use crate::{Machine, Mode, Reply, Requester, World};

/// Something that is on its way. A restart loses all of these.
pub(super) enum Event {
    Registry(registry::Input),
    Job(JobId, job::Input),
    Node(Name, node::Input),
    /// Writes on their way to the store, and what says that they have arrived.
    Commit(Vec<Write>, Box<Event>),
    /// For the keeper of a node, on the link with this id.
    Keeper(Name, u64, ToAgent),
    /// The processes that a node has offered to their jobs, each with its job's answer.
    Offered(Name, Vec<(Tag, Receiver<bool>)>),
}

/// All that a restart loses.
pub(super) struct Machines {
    registry: Registry,
    broker: Broker,
    pub(super) jobs: BTreeMap<JobId, BatchJob>,
    pub(super) nodes: BTreeMap<Name, Node>,
    drain_limit: DrainLimit,
    recovery: Option<Recovery>,
    events: VecDeque<Event>,
}

/// What a step of a machine is to do.
pub(super) enum Step<Input> {
    Start,
    Handle(Input),
    Deadline,
}

impl Harness {
    /// Delivers the oldest event, if there is one.
    pub(in crate::tests) fn step(&mut self) -> bool {
        self.schedule();
        let Some(event) = self.machines.events.pop_front() else { return false };
        match event {
            Event::Registry(input) => self.step_registry(Step::Handle(input)),
            Event::Job(job, input) => self.step_job(job, Step::Handle(input)),
            Event::Node(node, input) => self.step_node(&node, Step::Handle(input)),
            Event::Commit(writes, committed) => {
                for write in writes {
                    self.store.apply(write);
                }
                self.send(*committed);
            }
            Event::Keeper(node, link, message) => self.tell_keeper(&node, link, message),
            Event::Offered(node, offers) => self.collect_adoptions(node, offers),
        }
        true
    }

    pub(super) fn wall(&self) -> Timestamp {
        Timestamp(self.now.0)
    }

    pub(super) fn send(&mut self, event: Event) {
        self.machines.events.push_back(event);
    }

    pub(super) fn deliver(&mut self, job: JobId, message: Message) {
        self.send(Event::Registry(registry::Input::Deliver(job, message)));
    }

    fn commit(&mut self, writes: Vec<Write>, committed: Event) {
        self.send(Event::Commit(writes, Box::new(committed)));
    }

    fn schedule(&mut self) {
        let broker = &mut self.machines.broker;
        broker.pass(self.now, usize::MAX);
        broker.check_invariants();
        for (job, notice) in broker.take_notices() {
            self.send(Event::Job(job, job::Input::Scheduler(notice)));
        }
    }

    /// Runs one step of the machine that `select` picks, if there still is one.
    fn run<M: Machine>(
        &mut self,
        select: impl FnOnce(&mut Machines) -> Option<&mut M>,
        step: Step<M::Input>,
    ) -> Vec<M::Effect> {
        let mode = Mode { safe: false, recovering: self.machines.recovery.is_some() };
        let config = &self.config;
        let world = World { now: self.now, wall: self.wall(), epoch: self.epoch, mode, config };
        let mut effects = Vec::new();
        if let Some(machine) = select(&mut self.machines) {
            match step {
                Step::Start => machine.start(&world, &mut effects),
                Step::Handle(input) => machine.handle(&world, input, &mut effects),
                Step::Deadline => machine.handle_deadline(&world, &mut effects),
            }
            machine.check_invariants();
        }
        effects
    }

    pub(super) fn step_registry(&mut self, step: Step<registry::Input>) {
        use registry::{Effect, Input};
        for effect in self.run(|machines| Some(&mut machines.registry), step) {
            match effect {
                Effect::Commit(job, writes) => {
                    self.commit(writes, Event::Registry(Input::Committed(job, Ok(()))));
                }
                Effect::StartSession(live) => {
                    let job = live.job.id;
                    self.machines.jobs.insert(job, BatchJob::new(*live));
                    self.step_job(job, Step::Start);
                }
                // At once, since the session may be closed before a queued message would reach it.
                Effect::Deliver(job, message) => {
                    self.step_job(job, Step::Handle(job::Input::Message(message)));
                }
                Effect::CloseSession(job) => {
                    self.machines.jobs.remove(&job);
                    self.machines
                        .events
                        .retain(|event| !matches!(event, Event::Job(id, _) if *id == job));
                }
                Effect::PrepareRevival(retry) => {
                    let job = retry.call.job;
                    let mut revival = Revival::new(self.store.job(job), *retry, self.wall());
                    if let Ok(revival) = &mut revival {
                        for task in self.store.tasks(job) {
                            revival.add_task(task);
                        }
                    }
                    let prepared = Input::RevivalPrepared(job, revival.map(Box::new));
                    self.send(Event::Registry(prepared));
                }
                Effect::Answer(answer) => answer.send(),
                Effect::ListEnded(_) | Effect::Unlist(_) | Effect::EndReservation(_) => {}
                Effect::FollowParent(..) => unreachable!("only the ends of parents matter here"),
                Effect::SettleDoubt(..) | Effect::DeleteBlob(_) => unreachable!("no commit fails"),
                Effect::DeleteTasks(_) | Effect::Delete(_) => unreachable!("nothing expires"),
            }
        }
    }

    pub(super) fn step_job(&mut self, job: JobId, step: Step<job::Input>) {
        use job::{Effect, Input};
        for effect in self.run(|machines| machines.jobs.get_mut(&job), step) {
            match effect {
                Effect::Scheduler(update) => {
                    self.machines.broker.update_session(self.now, job, update)
                }
                Effect::Node(node, order) => {
                    self.send(Event::Node(node, node::Input::Order(order)))
                }
                Effect::Commit(writes) => self.commit(writes, Event::Job(job, Input::Committed)),
                Effect::Publish(view, _) if view.state.is_finished() => {
                    assert_eq!(self.store.job(job).progress.state, view.state, "shown, not stored");
                    self.send(Event::Registry(registry::Input::Ended(
                        job,
                        view.state,
                        self.wall(),
                    )));
                }
                Effect::ReadPayload => {
                    let payload = Box::new(Payload::new(&Command::default(), List::default()));
                    self.send(Event::Job(job, Input::PayloadRead(PayloadRead::Read(payload))));
                }
                Effect::FindPort(_, grant) => {
                    let rendezvous = job::Rendezvous { address: None, port: 1 };
                    self.send(Event::Job(job, Input::PortFound(grant, Some(rendezvous))));
                }
                Effect::Answer(answer) => answer.send(),
                Effect::Publish(..) | Effect::Started(_) => {}
                Effect::ReadList => unreachable!("no job has a list"),
                Effect::Push(..) => unreachable!("a batch job has no client"),
            }
        }
    }

    pub(super) fn start_node(&mut self, record: NodeRecord) {
        let name = record.spec.name.clone();
        self.machines.nodes.insert(name.clone(), Node::new(record));
        self.step_node(&name, Step::Start);
    }

    pub(super) fn step_node(&mut self, name: &Name, step: Step<node::Input>) {
        use node::{Effect, Input};
        for effect in self.run(|machines| machines.nodes.get_mut(name), step) {
            match effect {
                Effect::Agent(link, message) => {
                    self.send(Event::Keeper(name.clone(), link.id(), message))
                }
                Effect::Scheduler(update) => {
                    self.machines.broker.update_node(self.now, name.clone(), update)
                }
                Effect::Exited(job, process, exit) => {
                    self.deliver(job, Message::Exited(process, exit))
                }
                Effect::Waiting(job, process, wait) => {
                    self.deliver(job, Message::Waiting(process, wait))
                }
                Effect::OfferForAdoption(held) => self.offer(name, held),
                Effect::Commit(write) => {
                    self.commit(vec![*write], Event::Node(name.clone(), Input::Committed));
                }
                Effect::AccountedFor(lost_work_in) => {
                    if let Some(recovery) = &mut self.machines.recovery {
                        recovery.account_for(name.clone(), lost_work_in);
                    }
                    self.end_recovery_if_complete();
                }
                Effect::Service(service) => self.machines.drain_limit.set(name.clone(), service),
                Effect::RequestDrain => {
                    let is_allowed = self.machines.drain_limit.allow(name.clone(), &self.config);
                    self.send(Event::Node(name.clone(), Input::DrainAllowed(is_allowed)));
                }
                Effect::Answer(answer) => answer.send(),
                Effect::Publish(_) | Effect::Log { .. } => {}
                Effect::SendChunk { .. } | Effect::KeepOutput(_) | Effect::Removed { .. } => {
                    unreachable!("no test asks for this")
                }
            }
        }
    }

    pub(super) fn end_recovery_if_complete(&mut self) {
        if let Some(recovery) = self.machines.recovery.take_if(|recovery| recovery.is_complete()) {
            self.send(Event::Registry(registry::Input::Recovered(Arc::new(
                recovery.into_losses(),
            ))));
        }
    }

    fn offer(&mut self, node: &Name, processes: Vec<Held>) {
        let mut offers = Vec::new();
        for held in processes {
            let (reply, answered) = reply();
            let tag = held.tag.clone();
            let adopt = Request::Adopt { node: node.clone(), held: Box::new(held), reply };
            self.deliver(tag.job, Message::Request(adopt));
            offers.push((tag, answered));
        }
        self.send(Event::Offered(node.clone(), offers));
    }

    /// An offer to a job whose end is being stored is answered late, and the answer is then no.
    fn collect_adoptions(&mut self, node: Name, offers: Vec<(Tag, Receiver<bool>)>) {
        let mut adopted = Vec::new();
        for (tag, answered) in offers {
            if answered.try_recv() == Ok(true) {
                adopted.push((tag.process, tag.job));
            }
        }
        self.send(Event::Node(node, node::Input::Adopted(adopted)));
    }

    fn tell_keeper(&mut self, node: &Name, link: u64, message: ToAgent) {
        let now = self.wall();
        let keeper = self.keepers.get_mut(node).unwrap();
        if keeper.link != Some(link) {
            return;
        }
        match message {
            ToAgent::Order(order) => {
                if let Some(message) = keeper.obey(order, now) {
                    self.say(node, message);
                }
            }
            ToAgent::Query(number, _) => {
                let port = Document::new(&agent::Answer::Port { address: None, port: 1 });
                self.say(node, FromAgent::Answer(number, Ok(port)));
            }
            ToAgent::Refused(_) => keeper.link = None,
            _ => {}
        }
    }

    /// Sends a message from a node, if that is connected.
    pub(super) fn say(&mut self, node: &Name, message: FromAgent) {
        if let Some(link) = self.keepers[node].link {
            self.send(Event::Node(node.clone(), node::Input::Agent(link, message)));
        }
    }
}

impl Machines {
    pub(super) fn new(config: &Config, epoch: Epoch, store: &Store) -> Self {
        let nodes = Vec::from_iter(store.nodes.values().cloned());
        Self {
            registry: Registry::new(store.last_job),
            broker: Broker::new(config, epoch),
            jobs: BTreeMap::new(),
            nodes: BTreeMap::new(),
            drain_limit: DrainLimit::default(),
            recovery: Some(Recovery::new(&nodes)),
            events: VecDeque::new(),
        }
    }
}

/// A return address, and the place where its answer will be.
pub(super) fn reply<T: Send + 'static>() -> (Reply<T>, Receiver<T>) {
    let (sender, receiver) = channel();
    (Reply::new(sender), receiver)
}

impl<T: Send> Requester<T> for Sender<T> {
    fn receive(self: Box<Self>, answer: T) {
        // The test may have no use for the answer.
        let _ = self.send(answer);
    }

    fn is_gone(&self) -> bool {
        false
    }
}
