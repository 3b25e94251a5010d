//! FleetActor: starts a NodeActor for each node, finds it by name, ends recovery, and limits
//! automatic drains.

use std::collections::BTreeMap;
use std::sync::Arc;

use actix::prelude::*;
use rota_lifecycle::drain_limit::{DrainLimit, Service};
use rota_lifecycle::job::Message;
use rota_lifecycle::node::{self, Input, Node, ProcessOrder};
use rota_lifecycle::records::NodeRecord;
use rota_lifecycle::recovery::Recovery;
use rota_lifecycle::registry;
use rota_model::Name;
use rota_protocol::Failure;

use super::node::{NodeActor, NodePeers};
use crate::messages::{ToControl, ToFleet, ToJobs, ToNode};

/// Owns the table of NodeActors, the state of recovery, and the limit on automatic drains.
pub(crate) struct FleetActor {
    peers: Arc<NodePeers>,
    control: Recipient<ToControl>,
    nodes: BTreeMap<Name, Addr<NodeActor>>,
    /// Unset once recovery is over.
    recovery: Option<Recovery>,
    drain_limit: DrainLimit,
}

impl FleetActor {
    pub(crate) fn new(
        peers: NodePeers,
        control: Recipient<ToControl>,
        stored: Vec<NodeRecord>,
    ) -> Self {
        let peers = Arc::new(peers);
        let recovery = Some(Recovery::new(&stored));
        let mut nodes = BTreeMap::new();
        for record in stored {
            nodes.insert(record.spec.name.clone(), NodeActor::start(record, peers.clone()));
        }
        Self { peers, control, nodes, recovery, drain_limit: DrainLimit::default() }
    }

    fn end_recovery_if_complete(&mut self) {
        if let Some(recovery) = self.recovery.take_if(|recovery| recovery.is_complete()) {
            let losses = Arc::new(recovery.into_losses());
            self.peers.jobs.do_send(ToJobs::Registry(registry::Input::Recovered(losses)));
            self.control.do_send(ToControl::Recovered);
        }
    }

    fn enrol(&mut self, name: Name) -> Result<Recipient<ToNode>, Failure> {
        if !self.nodes.contains_key(&name) {
            node::check_name(&name, &self.peers.settings.config())?;
            let node = NodeActor::start(NodeRecord::unreported(name.clone()), self.peers.clone());
            self.nodes.insert(name.clone(), node);
        }
        Ok(self.nodes[&name].clone().recipient())
    }

    /// Answers in the place of a node that does not exist, or has been removed.
    fn answer_for_missing(&self, name: &Name, input: Input) {
        match input {
            Input::Query(_, reply) => reply.send(Err(Node::no_such_node(name))),
            Input::Change(_, reply) | Input::ReportFault(.., reply) => {
                reply.send(Err(Node::no_such_node(name)))
            }
            Input::Order(ProcessOrder::Launch(launch)) => {
                let (process, exit) = Node::refuse_launch(&launch);
                self.peers
                    .jobs
                    .do_send(ToJobs::deliver(launch.tag.job, Message::Exited(process, exit)));
            }
            // Nothing else that is forwarded has an answer.
            _ => {}
        }
    }
}

impl Actor for FleetActor {
    type Context = Context<Self>;

    fn started(&mut self, _: &mut Context<Self>) {
        self.end_recovery_if_complete();
    }
}

impl Handler<ToFleet> for FleetActor {
    type Result = ();

    fn handle(&mut self, message: ToFleet, _: &mut Context<Self>) {
        match message {
            ToFleet::Forward(name, input) => match self.nodes.get(&name) {
                Some(node) => node.do_send(ToNode(input)),
                None => self.answer_for_missing(&name, input),
            },
            ToFleet::Enrol(name, reply) => reply.send(self.enrol(name)),
            ToFleet::AccountedFor(name, lost_work_in) => {
                if let Some(recovery) = &mut self.recovery {
                    recovery.account_for(name, lost_work_in);
                }
                self.end_recovery_if_complete();
            }
            ToFleet::Service(name, service) => self.drain_limit.set(name, service),
            ToFleet::RequestDrain(name) => {
                if let Some(node) = self.nodes.get(&name) {
                    let is_allowed = self.drain_limit.allow(name, &self.peers.settings.config());
                    node.do_send(ToNode(Input::DrainAllowed(is_allowed)));
                }
            }
            ToFleet::Removed(name) => {
                self.drain_limit.set(name.clone(), Service::Out);
                self.nodes.remove(&name);
            }
            ToFleet::Reconfigured => {
                let settings = self.peers.settings.for_agents();
                for node in self.nodes.values() {
                    node.do_send(ToNode(Input::Reconfigured(settings.clone())));
                }
            }
        }
    }
}
