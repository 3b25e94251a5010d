//! The scheduler itself: its tables, and the calls that concern nodes and the configuration.

use rota_model::config::{Config, Slots};
use rota_model::node::NodeSpec;
use rota_model::view::ResourcesView;
use rota_model::{Amount, JobId, Moment, Name};
use slotmap::SlotMap;

use crate::keys::{DemandKey, GrantKey, NodeKey, SessionKey};
use crate::load::Load;
use crate::offers::Offer;
use crate::packing::GpuMix;
use crate::room::Need;
use crate::state::allotments::Allotments;
use crate::state::claims::Claims;
use crate::state::classes::Classes;
use crate::state::demand::Demand;
use crate::state::depth::Depth;
use crate::state::guarantees::Guarantees;
use crate::state::holds::FirmHolds;
use crate::state::ledger::Ledger;
use crate::state::nodes::Nodes;
use crate::state::pools::Pools;
use crate::state::session::Session;
use crate::state::shapes::{ShapeEntry, Shapes};
use crate::state::waits::Waits;

/// Decides which waiting work is granted room next, on which node, and what is preempted for it.
///
/// It reads no clock, opens no file and starts no thread. Time is an argument, and the same calls
/// give the same decisions. The manager, the simulator and the tests all drive this one type.
///
/// # Driving it
///
/// 1. **Tell it what changed.** These calls are cheap, and decide nothing.
///    - Nodes: [`put_node`](Self::put_node), [`set_open`](Self::set_open),
///      [`set_lifespan`](Self::set_lifespan), [`lose_nodes`](Self::lose_nodes),
///      [`forget_node`](Self::forget_node).
///    - Sessions: [`open_session`](Self::open_session), then [`want`](Self::want) for a batch job
///      or [`ask`](Self::ask) for a framework, [`release`](Self::release) for each grant that
///      ends, and [`close_session`](Self::close_session). After a restart,
///      [`adopt`](Self::adopt) enters the grants that are still in use.
///    - Rules: [`reconfigure`](Self::reconfigure), [`set_guarantee`](Self::set_guarantee).
/// 2. **Run a pass** with [`schedule`](Self::schedule), once for any number of changes, and carry
///    out its decisions.
/// 3. **Run another pass** at [`next_wakeup`](Self::next_wakeup), even if nothing has changed.
///
/// Questions may come at any time: [`admit`](Self::admit), [`explain`](Self::explain),
/// [`estimates`](Self::estimates), [`pools`](Self::pools). What it has learned of its users
/// outlasts it through [`take_learned`](Self::take_learned).
///
/// A call that names a closed session does nothing, since a driver's messages may cross. A broken
/// invariant panics, and [`check_invariants`](Self::check_invariants) looks for one.
///
/// # How the tables refer to each other
///
/// A *session* has one *demand* for each kind of thing that it asks for. A demand has a *shape*,
/// which is what each of its grants needs, and belongs to an *account*, which is one user in one
/// pool. Each grant in the *ledger* names its demand and its node.
pub struct Scheduler {
    pub(crate) config: Config,
    pub(crate) nodes: Nodes,
    /// Nodes that have left, and are kept empty until nothing has their keys.
    pub(crate) departed: Vec<NodeKey>,
    pub(crate) offers: Vec<Offer>,
    pub(crate) shapes: Shapes,
    pub(crate) pools: Pools,
    pub(crate) sessions: SlotMap<SessionKey, Session>,
    pub(crate) demands: SlotMap<DemandKey, Demand>,
    pub(crate) classes: Classes,
    pub(crate) ledger: Ledger,
    pub(crate) gpu_mix: GpuMix,
    pub(crate) guarantees: Guarantees,
    pub(crate) allotments: Allotments,
    pub(crate) claims: Claims,
    pub(crate) firm_holds: FirmHolds,
    pub(crate) waits: Waits,
    pub(crate) depth: Depth,
    /// Under `fcfs`, the job at which the last pass stopped.
    pub(crate) fcfs_stopped_at: Option<JobId>,
    /// The demands whose place in the order is out of date. Some may have been removed since.
    pub(crate) stale: Vec<DemandKey>,
    /// When a demand will next accept a place further from those that it prefers.
    pub(crate) locality_wakeup: Option<Moment>,
}

impl Scheduler {
    /// A scheduler with no nodes and no sessions.
    pub fn new(config: &Config) -> Self {
        let mut nodes = Nodes::default();
        Self {
            config: config.clone(),
            offers: Offer::all(config, &mut nodes),
            nodes,
            departed: Vec::new(),
            shapes: Shapes::default(),
            pools: Pools::new(config),
            sessions: SlotMap::default(),
            demands: SlotMap::default(),
            ledger: Ledger::default(),
            gpu_mix: GpuMix::default(),
            guarantees: Guarantees::default(),
            allotments: Allotments::default(),
            claims: Claims::default(),
            classes: Classes::default(),
            firm_holds: FirmHolds::default(),
            waits: Waits::default(),
            depth: Depth::default(),
            fcfs_stopped_at: None,
            stale: Vec::new(),
            locality_wakeup: None,
        }
    }

    /// Takes up a new configuration, and disturbs no grant. A pool that is gone from it keeps its
    /// jobs until they end.
    pub fn reconfigure(&mut self, config: &Config) {
        self.config = config.clone();
        self.pools.configure(config);
        self.pools.recount_users();
        self.nodes.apply_slot_table(&config.slots);
        self.offers = Offer::all(config, &mut self.nodes);
        self.rebuild_calendars();
        let demands: Vec<_> = self.demands.keys().collect();
        for demand in demands {
            self.apply_pool_labels(demand);
            self.mark_stale(demand);
        }
    }

    /// Adds a node, closed to new work, or changes the one of that name.
    pub fn put_node(&mut self, spec: &NodeSpec) -> NodeKey {
        let node = self.nodes.put(spec, &self.config.slots);
        self.departed.retain(|&other| other != node);
        self.note_node_in_allotments(node);
        node
    }

    /// Opens a node to new work, or closes it. A closed node keeps its grants.
    pub fn set_open(&mut self, node: NodeKey, open: bool) {
        self.nodes.set_open(node, open);
        if open {
            self.nodes.set_in_service(node, true);
        }
    }

    /// Sets the operator's limits on a node's slots, which replace those of the configuration.
    pub fn set_slot_limits(&mut self, node: NodeKey, limits: Slots) {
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
        let for_allotments = self.allotments.wakeup.map(|wall| self.allotments.moment(wall));
        [self.locality_wakeup, self.claims.wakeup, self.firm_holds.next_look, for_allotments]
            .into_iter()
            .chain([self.depth.wakeup()])
            .flatten()
            .min()
    }

    /// Notes that a demand's place in the order must be worked out again before the next pass.
    #[inline]
    pub(crate) fn mark_stale(&mut self, key: DemandKey) {
        let demand = &mut self.demands[key];
        if !demand.is_stale {
            demand.is_stale = true;
            self.stale.push(key);
        }
    }

    #[inline]
    pub(crate) fn shape(&self, demand: &Demand) -> &ShapeEntry {
        &self.shapes[demand.class.shape]
    }

    /// What each of the demand's grants takes from its node.
    #[inline]
    pub(crate) fn need(&self, demand: &Demand) -> &Need {
        &self.shape(demand).fit.need
    }

    /// The load of one of the demand's units.
    #[inline]
    pub(crate) fn unit_load(&self, demand: &Demand) -> Load {
        let load = self.shape(demand).load;
        if demand.class.gang.is_some() { load.times(demand.width()) } else { load }
    }

    #[inline]
    pub(crate) fn session(&self, demand: &Demand) -> &Session {
        &self.sessions[demand.session]
    }

    pub(crate) fn job(&self, demand: &Demand) -> JobId {
        self.session(demand).spec.job
    }

    /// The demand that a grant was made to.
    #[inline]
    pub(crate) fn demand_of(&self, grant: GrantKey) -> &Demand {
        &self.demands[self.ledger[grant].demand]
    }
}
