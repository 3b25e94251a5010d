//! FleetActor: finds a NodeActor by its name, lists the nodes, and knows when recovery is over.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Bound;
use std::sync::Arc;

use actix::prelude::*;
use rota_model::view::{NodeState, NodeView};
use rota_model::{Amount, Epoch, Name, limits};
use rota_protocol::calls::{Event, ListNodes, NodeCounts};
use rota_protocol::failure;

use crate::Cluster;
use crate::cluster::{Outcome, Reply, messages};
use crate::directory::ToDirectory;
use crate::jobs::ToJobs;
use crate::node::{NodeActor, ToNode};
use crate::records::NodeRecord;

pub(crate) struct FleetActor {
    cluster: Arc<Cluster>,
    nodes: HashMap<Name, Addr<NodeActor>>,
    views: BTreeMap<Name, NodeView>,
    counts: NodeCounts,
    sizes: BTreeMap<[u64; 3], u64>,
    /// Nodes from before the restart that have neither reported nor been lost.
    awaited: HashSet<Name>,
    losses: Losses,
}

/// When each node last lost work.
pub(crate) type Losses = HashMap<Name, Epoch>;

pub(crate) enum ToFleet {
    Forward(Name, ToNode),
    /// The actor for a node that wants to join, started if it is new.
    Enrol(Name, Outcome<Addr<NodeActor>>),
    Stands(Box<NodeView>),
    Settled(Name, Epoch),
    Removed(Name),
    Reconfigured,
    List(ListNodes, Reply<Vec<NodeView>>),
    Count(Reply<NodeCounts>),
    /// Each size of node that is up, connected or not, and how many there are.
    Sizes(Reply<Vec<(Amount, u64)>>),
}

messages!(ToFleet);

impl FleetActor {
    pub(crate) fn new(cluster: Arc<Cluster>, stored: Vec<NodeRecord>) -> Self {
        let name = |record: &NodeRecord| record.spec.name.clone();
        let start = |record: NodeRecord| {
            (name(&record), NodeActor::new(cluster.clone(), name(&record), record).start())
        };
        Self {
            awaited: stored.iter().filter(|record| !record.lost).map(name).collect(),
            losses: stored.iter().map(|record| (name(record), record.lost_work_in)).collect(),
            nodes: stored.into_iter().map(start).collect(),
            views: BTreeMap::new(),
            counts: NodeCounts::default(),
            sizes: BTreeMap::new(),
            cluster,
        }
    }

    fn end_recovery_if_due(&mut self) {
        if self.awaited.is_empty() && self.cluster.mode().recovering {
            self.cluster
                .jobs
                .do_send(ToJobs::Recovered(Arc::new(std::mem::take(&mut self.losses))));
            self.cluster.mode.send_modify(|mode| mode.recovering = false);
        }
    }

    fn count(&mut self, view: &NodeView, by: i64) {
        if view.state == NodeState::Up {
            let alike = self.sizes.entry(view.total.amount().to_array()).or_default();
            *alike = alike.saturating_add_signed(by);
        }
        let counts = &mut self.counts;
        let count = match view.state {
            NodeState::Draining => &mut counts.draining,
            NodeState::Lost => &mut counts.lost,
            NodeState::Banned => &mut counts.banned,
            _ => &mut counts.up,
        };
        *count = count.saturating_add_signed(by);
        counts.ready =
            counts.ready.saturating_add_signed(if view.reason.is_none() { by } else { 0 });
    }

    fn enrol(&mut self, name: Name) -> Result<Addr<NodeActor>, rota_protocol::Failure> {
        if let Some(node) = self.nodes.get(&name) {
            return Ok(node.clone());
        }
        let is_plain =
            |letter: char| !letter.is_control() && !letter.is_whitespace() && letter != ',';
        if name.is_empty() || name.len() > limits::NAME_BYTES || !name.chars().all(is_plain) {
            return Err(failure!(Invalid, "{name:?} cannot name a node; use no spaces or commas"));
        }
        if !self.cluster.config().nodes.admits(&name) {
            return Err(failure!(
                Forbidden,
                "{name} is a disallowed node; see [nodes] in the configuration"
            ));
        }
        // Until it has reported, there is nothing to lose.
        let record = NodeRecord { lost: true, ..NodeRecord::default() };
        let node = NodeActor::new(self.cluster.clone(), name.clone(), record).start();
        self.nodes.insert(name, node.clone());
        Ok(node)
    }
}

impl Actor for FleetActor {
    type Context = Context<Self>;

    fn started(&mut self, _: &mut Context<Self>) {
        self.end_recovery_if_due();
    }
}

impl Handler<ToFleet> for FleetActor {
    type Result = ();

    fn handle(&mut self, message: ToFleet, _: &mut Context<Self>) {
        match message {
            ToFleet::Forward(name, message) => {
                let unknown = || failure!(NotFound, "there is no node {name:?}; see `rota nodes`");
                match (self.nodes.get(&name), message) {
                    (Some(node), message) => node.do_send(message),
                    (None, ToNode::Change(_, reply)) => reply.send(Err(unknown())),
                    (None, ToNode::Query(_, reply)) => reply.send(Err(unknown())),
                    (None, _) => {}
                }
            }
            ToFleet::Enrol(name, reply) => reply.send(self.enrol(name)),
            ToFleet::Stands(view) => {
                let (node, state) = (view.name.clone(), view.state);
                self.count(&view, 1);
                let old = self.views.insert(node.clone(), *view).inspect(|old| self.count(old, -1));
                if old.is_none_or(|old| old.state != state) {
                    self.cluster
                        .directory
                        .do_send(ToDirectory::Announce(Event::Node { node, state }));
                }
            }
            ToFleet::Settled(name, lost_work_in) => {
                if self.awaited.remove(&name) {
                    self.losses.insert(name, lost_work_in);
                    self.end_recovery_if_due();
                }
            }
            ToFleet::Removed(name) => {
                self.nodes.remove(&name);
                self.views.remove(&name).inspect(|old| self.count(old, -1));
            }
            ToFleet::Reconfigured => {
                let known = self.views.keys().filter_map(|name| self.nodes.get(name));
                known.for_each(|node| node.do_send(ToNode::Reconfigured));
            }
            ToFleet::List(ListNodes { only: Some(name), .. }, reply) => {
                reply.send(Vec::from_iter(self.views.get(&name).cloned()))
            }
            ToFleet::List(ListNodes { after, limit, .. }, reply) => {
                let from = after.map_or(Bound::Unbounded, Bound::Excluded);
                let page = self.views.range((from, Bound::Unbounded)).take(limit);
                reply.send(page.map(|(_, view)| view.clone()).collect());
            }
            ToFleet::Sizes(reply) => {
                reply.send(
                    self.sizes
                        .iter()
                        .map(|(&size, &count)| (Amount::from_array(size), count))
                        .collect(),
                );
            }
            ToFleet::Count(reply) => reply.send(self.counts),
        }
    }
}
