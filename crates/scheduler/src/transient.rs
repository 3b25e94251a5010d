//! Nodes that come and go: when each ends, and how one that has left is forgotten.

use rota_model::Moment;

use crate::keys::NodeKey;
use crate::scheduler::Scheduler;
use crate::state::allotments::Precedence;
use crate::state::demand::Demand;
use crate::state::nodes::Lifespan;

impl Scheduler {
    /// Sets how long a node stays. No task starts there whose time limit would outlast it.
    pub fn set_lifespan(&mut self, node: NodeKey, lifespan: Lifespan) {
        self.nodes.set_lifespan(node, lifespan);
    }

    /// Forgets a node that has no grants. Its key may then be given to another.
    pub fn forget_node(&mut self, node: NodeKey) {
        self.nodes.empty(node);
        self.departed.push(node);
        for (key, open) in &mut self.allotments.open {
            if key.precedence == Precedence::Maintenance {
                open.parts.retain(|part| part.node != node);
            }
        }
        for node in std::mem::take(&mut self.departed) {
            if self.is_referred_to(node) {
                self.departed.push(node);
            } else {
                self.allotments.calendars.forget_node(&self.nodes.spec(node).name);
                self.nodes.remove(node);
            }
        }
        self.forget_unused_names();
    }

    /// Whether a claim or an open allotment still has the node's key.
    fn is_referred_to(&self, node: NodeKey) -> bool {
        let mut parts = self.allotments.open.values().flat_map(|open| &open.parts);
        parts.any(|part| part.node == node) || self.claims.nodes().any(|claimed| claimed == node)
    }

    /// Whether the node stays for as long as a grant made at `start` may.
    #[inline]
    pub(crate) fn outlasts(&self, node: NodeKey, demand: &Demand, start: Moment) -> bool {
        self.nodes.has_time_for(node, start, demand.class.longest_stay())
    }
}
