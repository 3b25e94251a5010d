//! Every node, as it was last published.

use std::collections::BTreeMap;
use std::ops::Bound;

use rota_model::view::{NodeState, NodeView};
use rota_model::{Amount, Name};
use rota_protocol::calls::{ListNodes, NodeCounts};

use crate::messages::NodeTotals;

/// The views of nodes, and sums over them.
#[derive(Default)]
pub(super) struct NodeList {
    nodes: BTreeMap<Name, NodeView>,
    counts: NodeCounts,
    /// How many nodes of each size are up.
    sizes: BTreeMap<[u64; 3], u64>,
    /// What the draining nodes have in all.
    draining: Amount,
}

impl NodeList {
    /// Enters or replaces a node, and gives the state that it had.
    pub(super) fn put(&mut self, node: NodeView) -> Option<NodeState> {
        self.count(&node, 1);
        let old = self.nodes.insert(node.name.clone(), node)?;
        self.count(&old, -1);
        Some(old.state)
    }

    pub(super) fn remove(&mut self, name: &Name) {
        if let Some(old) = self.nodes.remove(name) {
            self.count(&old, -1);
        }
    }

    /// By name.
    pub(super) fn list(&self, query: ListNodes) -> Vec<NodeView> {
        if let Some(name) = &query.only {
            return Vec::from_iter(self.nodes.get(name).cloned());
        }
        let from = query.after.map_or(Bound::Unbounded, Bound::Excluded);
        let page = self.nodes.range((from, Bound::Unbounded)).take(query.limit);
        page.map(|(_, node)| node.clone()).collect()
    }

    pub(super) fn totals(&self) -> NodeTotals {
        let sizes = self.sizes.iter().map(|(&size, &count)| (Amount::from_array(size), count));
        NodeTotals { counts: self.counts, sizes: sizes.collect(), draining: self.draining }
    }

    fn count(&mut self, node: &NodeView, change: i64) {
        let in_state = match node.state {
            NodeState::Draining => &mut self.counts.draining,
            NodeState::Lost => &mut self.counts.lost,
            NodeState::Banned => &mut self.counts.banned,
            _ => &mut self.counts.up,
        };
        *in_state = in_state.strict_add_signed(change);
        if node.reason.is_none() {
            self.counts.ready = self.counts.ready.strict_add_signed(change);
        }
        if node.state == NodeState::Draining {
            let add = |sum: u64, part: u64| sum.saturating_add_signed(change * part as i64);
            self.draining = self.draining.zip(node.total.amount(), add);
        }
        if node.state == NodeState::Up {
            let size = node.total.amount().to_array();
            let alike = self.sizes.entry(size).or_default();
            *alike = alike.strict_add_signed(change);
            if *alike == 0 {
                self.sizes.remove(&size);
            }
        }
    }
}
