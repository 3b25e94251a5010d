//! Who goes next, and where.
//!
//! [`Scheduler`] reads no clock, opens no file and starts no thread. Its driver tells it of nodes,
//! sessions, asks and releases, then calls [`Scheduler::schedule`] and carries out the
//! [`Decisions`]; with nothing to tell, it calls again at [`Scheduler::next_wakeup`].
//! The same calls give the same decisions. A key that has gone stale is ignored.
//!
//! Internal to Rota, with no stable API.

mod admission;
mod ask_ids;
mod asks;
mod demand;
mod estimate;
mod explain;
mod fairness;
mod holds;
mod index;
mod ledger;
mod load;
mod nodes;
mod order;
mod packing;
mod pass;
mod placement;
mod pools;
mod preemption;
mod reservations;
mod room;
mod session;
mod shapes;
pub mod shares;
#[cfg(test)]
mod tests;
mod tournament;

use std::collections::BTreeSet;

use rota_model::ask::{AskId, Locality, RevokeReason};
use rota_model::config::Config;
use rota_model::view::ResourcesView;
use rota_model::{Amount, Moment, Name, node::NodeSpec};
use slotmap::SlotMap;

pub use demand::Request;
pub use fairness::entitlements;
pub use ledger::Adoption;
pub use nodes::NodeKey;
pub use room::GpuSet;
pub use session::SessionSpec;

slotmap::new_key_type! {
    pub struct SessionKey;
    pub struct GrantKey;
    pub(crate) struct DemandKey;
}

impl GrantKey {
    /// No two grants of one scheduler have the same number.
    pub fn number(self) -> u64 {
        slotmap::Key::data(&self).as_ffi()
    }
}

pub struct Scheduler {
    config: Config,
    nodes: nodes::Nodes,
    shapes: shapes::Shapes,
    pools: pools::Pools,
    sessions: SlotMap<SessionKey, session::Session>,
    demands: SlotMap<DemandKey, demand::Demand>,
    ledger: ledger::Ledger,
    mix: packing::Mix,
    reservations: reservations::Reservations,
    preemption: preemption::Preemption,
    /// Demands that wait with nothing running, by how long they have.
    unserved: BTreeSet<(Moment, DemandKey)>,
    /// Demands whose rank is out of date.
    stale: Vec<DemandKey>,
    locality_wakeup: Option<Moment>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grant {
    pub key: GrantKey,
    pub session: SessionKey,
    /// The framework's own id, or for a batch job one that counts from 0.
    pub ask: AskId,
    pub node: NodeKey,
    pub gpus: GpuSet,
    pub locality: Locality,
}

/// After `Preempted` the grant stands until it is released. After `NodeLost` it is already gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Revocation {
    pub session: SessionKey,
    pub ask: AskId,
    pub reason: RevokeReason,
}

#[derive(Debug, Default)]
pub struct Decisions {
    /// A gang's members are neighbours, in the order of their ranks.
    pub grants: Vec<Grant>,
    pub revocations: Vec<Revocation>,
}

impl Scheduler {
    pub fn new(config: &Config) -> Self {
        Self {
            config: config.clone(),
            nodes: nodes::Nodes::default(),
            shapes: shapes::Shapes::default(),
            pools: pools::Pools::new(config),
            sessions: SlotMap::default(),
            demands: SlotMap::default(),
            ledger: ledger::Ledger::default(),
            mix: packing::Mix::default(),
            reservations: reservations::Reservations::default(),
            preemption: preemption::Preemption::default(),
            unserved: BTreeSet::new(),
            stale: Vec::new(),
            locality_wakeup: None,
        }
    }

    /// Disturbs no grant. A pool that is gone from the file keeps its jobs until they end.
    pub fn reconfigure(&mut self, config: &Config) {
        self.config = config.clone();
        self.pools.configure(config);
        self.nodes.apply_slot_table(&config.slots);
        let demands: Vec<_> = self.demands.keys().collect();
        demands.into_iter().for_each(|demand| self.mark_stale(demand));
    }

    /// Adds a node, closed to new work, or changes the one of that name.
    pub fn put_node(&mut self, spec: &NodeSpec) -> NodeKey {
        self.nodes.put(spec, &self.config.slots)
    }

    /// A closed node keeps its grants, and gets no more.
    pub fn set_open(&mut self, node: NodeKey, open: bool) {
        self.nodes.set_open(node, open);
    }

    /// The operator's limits on a node's slots, which replace those of the configuration.
    pub fn set_slot_limits(&mut self, node: NodeKey, limits: rota_model::config::Slots) {
        self.nodes.set_slot_limits(node, limits, &self.config.slots);
    }

    pub fn node_name(&self, node: NodeKey) -> &Name {
        &self.nodes.spec(node).name
    }

    /// What the node offers, and how much of that is granted.
    pub fn node_usage(&self, node: NodeKey) -> (ResourcesView, ResourcesView) {
        self.nodes.usage(node)
    }

    /// The total of the open nodes.
    pub fn capacity(&self) -> Amount {
        self.nodes.capacity().amount()
    }

    /// When to call [`Self::schedule`] even if nothing happens.
    pub fn next_wakeup(&self) -> Option<Moment> {
        self.locality_wakeup.into_iter().chain(self.preemption.wakeup).min()
    }
}
