//! NodeActor: one machine, its connection, and the processes that it has been told to run.

mod link;
mod membership;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use actix::prelude::*;
use rota_model::view::{NodeState, NodeView};
use rota_model::{Name, ProcessId};
use rota_protocol::agent::{
    Answer, Exit, FromAgent, Launch, Order, Query, Runs, StopCause, ToAgent,
};
use rota_protocol::calls::NodeChange;
use rota_protocol::{Document, failure};
use tokio::sync::mpsc::UnboundedSender;

use crate::Cluster;
use crate::cluster::{Outcome, messages};
use crate::records::NodeRecord;
use crate::session::Notice;
pub use link::AgentLink;

/// Heartbeats, and checks for them, in one `node_timeout`.
const TICKS: u32 = 10;
/// A partition may begin just before a heartbeat, and end just after an attempt to reconnect.
const SPARE_TICKS: u32 = 3;
/// Launch failures in a row, through the node's own fault, that take it out.
const STRIKES: u32 = 3;

/// The label by which a job finds the agents that may run it.
pub(crate) const RUNS_LABEL: &str = "rota.runs";

pub(crate) fn runs_label(runs: Runs) -> &'static str {
    match runs {
        Runs::Everyone => "everyone",
        Runs::Admins => "admins",
        Runs::NotRoot => "not-root",
    }
}

pub(crate) struct NodeActor {
    cluster: Arc<Cluster>,
    name: Name,
    record: NodeRecord,
    link: Option<Link>,
    processes: BTreeMap<ProcessId, Process>,
    /// What it held that nobody wants. It takes no work until they are gone.
    stale: BTreeSet<ProcessId>,
    queries: BTreeMap<u64, Outcome<Answer>>,
    next_query: u64,
    /// Counted in ticks and not in time, so that a manager that was paused loses nobody.
    silent_ticks: u32,
    strikes: u32,
    is_open: bool,
}

struct Link {
    serial: u64,
    outbox: UnboundedSender<ToAgent>,
}

struct Process {
    session: Recipient<Notice>,
    /// Kept to send again, if the agent turns out never to have got it.
    launch: Option<Document<Launch>>,
    stop: Option<StopCause>,
    /// Its session has its exit, and has not stored that yet.
    exited: bool,
}

pub(crate) enum ToNode {
    Launch(ProcessId, Document<Launch>, Recipient<Notice>),
    Stop(ProcessId, StopCause),
    Signal(ProcessId, i32),
    Forget(Vec<ProcessId>),
    Query(Query, Outcome<Answer>),
    /// A job that runs elsewhere could not be launched here.
    Strike(String),
    Change(NodeChange, Outcome<()>),
    Reconfigured,
}

/// From the connection with this serial number. `None` is its end.
struct Heard(u64, Option<FromAgent>);

messages!(ToNode, Heard);

impl Actor for NodeActor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        if !self.record.agent.is_nil() {
            self.describe_to_scheduler();
            self.publish();
        }
        // Nodes that join together must not all look at their clocks together.
        let phase = blake3::hash(self.name.as_bytes()).as_bytes()[0];
        ctx.run_later(heartbeat(&self.cluster) / 256 * u32::from(phase), |node, ctx| {
            node.tick_later(ctx)
        });
    }
}

impl Handler<ToNode> for NodeActor {
    type Result = ();

    fn handle(&mut self, message: ToNode, ctx: &mut Context<Self>) {
        match message {
            // The grant crossed the node's loss on the way.
            ToNode::Launch(process, _, session) if self.is_gone() || !self.stale.is_empty() => {
                let exit = Exit { stopped: Some(StopCause::Stale), ..Exit::default() };
                session.do_send(Notice::Exited(process, Box::new(exit)));
            }
            ToNode::Launch(process, launch, session) => {
                self.order(Order::Launch(launch.clone()));
                let launch = Some(launch);
                self.processes
                    .insert(process, Process { session, launch, stop: None, exited: false });
            }
            ToNode::Stop(process, cause) => {
                if let Some(known) = self.processes.get_mut(&process) {
                    known.stop.get_or_insert(cause);
                    self.order(Order::Stop(process, cause));
                }
            }
            ToNode::Signal(process, signal) => self.order(Order::Signal(process, signal)),
            ToNode::Forget(mut processes) => {
                processes.retain(|process| self.processes.remove(process).is_some());
                self.order(Order::Forget(processes));
            }
            ToNode::Query(_, reply) if self.link.is_none() => {
                reply.send(Err(failure!(Unavailable, "node {} is not connected", self.name)));
            }
            ToNode::Query(query, reply) => {
                self.next_query += 1;
                self.queries.insert(self.next_query, reply);
                self.send(ToAgent::Query(self.next_query, Document::new(&query)));
            }
            ToNode::Strike(message) => self.strike(&message, ctx),
            ToNode::Change(change, reply) => self.change(change, reply, ctx),
            ToNode::Reconfigured => {
                self.send(ToAgent::Settings(link::settings(&self.cluster)));
                self.silent_ticks = 0;
                self.publish();
            }
        }
    }
}

impl Handler<Heard> for NodeActor {
    type Result = ();

    fn handle(&mut self, Heard(serial, message): Heard, ctx: &mut Context<Self>) {
        if self.link.as_ref().is_none_or(|link| link.serial != serial) {
            return;
        }
        self.silent_ticks = 0;
        match message {
            Some(FromAgent::Beat) => self.send(ToAgent::Beat),
            Some(FromAgent::Exited(process, exit)) => {
                let exit = exit.read().unwrap_or(Exit { lost: true, ..Exit::default() });
                self.exited(process, exit, ctx);
            }
            Some(FromAgent::Answer(query, answer)) => {
                if let Some(reply) = self.queries.remove(&query) {
                    reply.send(answer.and_then(|answer| answer.read()));
                }
            }
            Some(FromAgent::Fetch(process, number)) => {
                let snapshot = self
                    .processes
                    .get(&process)
                    .and_then(|it| it.launch.as_ref()?.read().ok()?.snapshot);
                let (storage, outbox) =
                    (self.cluster.storage.clone(), self.link.as_ref().map(|it| it.outbox.clone()));
                let chunk = async move { storage.chunk(snapshot?, number).await };
                ctx.spawn(
                    chunk
                        .into_actor(self)
                        .map(|chunk, _, _| _ = outbox.map(|it| it.send(ToAgent::Chunk(chunk)))),
                );
            }
            Some(FromAgent::Report(_)) | None => {
                self.disconnect();
                self.publish();
            }
        }
    }
}

impl NodeActor {
    pub(crate) fn new(cluster: Arc<Cluster>, name: Name, record: NodeRecord) -> Self {
        Self {
            cluster,
            name,
            record,
            link: None,
            processes: BTreeMap::new(),
            stale: BTreeSet::new(),
            queries: BTreeMap::new(),
            next_query: 0,
            silent_ticks: 0,
            strikes: 0,
            is_open: false,
        }
    }

    fn send(&self, message: ToAgent) {
        if let Some(link) = &self.link {
            _ = link.outbox.send(message);
        }
    }

    fn order(&self, order: Order) {
        self.send(ToAgent::Order(order));
    }

    fn disconnect(&mut self) {
        self.link = None;
        self.queries.clear();
    }

    fn is_gone(&self) -> bool {
        self.record.lost || self.record.banned.is_some()
    }

    fn exited(&mut self, process: ProcessId, exit: Exit, ctx: &mut Context<Self>) {
        if self.stale.remove(&process) {
            self.order(Order::Forget(vec![process]));
            return self.publish();
        }
        let Some(known) = self.processes.get_mut(&process).filter(|known| !known.exited) else {
            return;
        };
        (known.exited, known.launch) = (true, None);
        let session = known.session.clone();
        match &exit {
            Exit { node_at_fault: true, message, .. } => {
                self.strike(message.as_deref().unwrap_or(""), ctx)
            }
            Exit { code: Some(_), .. } => self.strikes = 0,
            _ => {}
        }
        session.do_send(Notice::Exited(process, Box::new(exit)));
    }

    fn strike(&mut self, message: &str, ctx: &mut Context<Self>) {
        self.strikes += 1;
        if self.strikes >= STRIKES && self.record.drained.is_none() {
            tracing::warn!(node = %self.name, message, "the node fails its launches, and is drained");
            self.record.drained =
                Some(format!("{STRIKES} launches in a row failed; the last {message}"));
            ctx.spawn(self.save().into_actor(self));
            self.publish();
        }
    }

    fn tick_later(&self, ctx: &mut Context<Self>) {
        ctx.run_later(heartbeat(&self.cluster), |node, ctx| {
            node.silent_ticks =
                if node.cluster.mode().safe { 0 } else { node.silent_ticks.saturating_add(1) };
            if node.silent_ticks > TICKS + SPARE_TICKS && !node.is_gone() {
                tracing::warn!(node = %node.name, "the node is lost");
                node.record.lost = true;
                node.give_up(ctx);
            }
            node.tick_later(ctx);
        });
    }

    /// Tells the scheduler whether the node takes work, and the fleet how it stands.
    fn publish(&mut self) {
        let record = &self.record;
        let denied = || "it is not allowed by [nodes] in the configuration".to_owned();
        let drained = (record.drained.clone())
            .or_else(|| (!self.cluster.config().nodes.admits(&self.name)).then(denied));
        let (state, reason) = match (&record.banned, drained) {
            (Some(reason), _) => (NodeState::Banned, Some(reason.clone())),
            _ if record.lost => (NodeState::Lost, Some("its agent fell silent".to_owned())),
            (_, Some(reason)) => (NodeState::Draining, Some(reason)),
            _ if self.link.is_none() => {
                (NodeState::Up, Some("its agent is not connected".to_owned()))
            }
            _ if !self.stale.is_empty() => {
                (NodeState::Up, Some("it is ending stale tasks".to_owned()))
            }
            _ => (NodeState::Up, None),
        };
        if std::mem::replace(&mut self.is_open, reason.is_none()) != self.is_open {
            self.tell_scheduler(crate::scheduler::NodeChange::Open(self.is_open));
        }
        let (rack, labels) = (self.record.spec.rack(), self.record.spec.labels.clone());
        let (name, total) = (self.name.clone(), self.record.spec.resources.amount.into());
        let view = NodeView { name, state, reason, rack, labels, total, ..NodeView::default() };
        self.cluster.fleet.do_send(crate::fleet::ToFleet::Stands(Box::new(view)));
    }

    fn tell_scheduler(&self, change: crate::scheduler::NodeChange) {
        self.cluster.scheduler.do_send(crate::scheduler::FromNode(self.name.clone(), change));
    }

    fn describe_to_scheduler(&self) {
        let mut spec = Box::new(self.record.spec.clone());
        spec.labels
            .insert(Name::new_static(RUNS_LABEL), Name::new_static(runs_label(self.record.runs)));
        self.tell_scheduler(crate::scheduler::NodeChange::Put(
            spec,
            self.record.slot_limits.clone(),
        ));
    }
}

fn heartbeat(cluster: &Cluster) -> Duration {
    (cluster.config.borrow().node_timeout.0 / TICKS).min(Duration::from_secs(60 * 60))
}
