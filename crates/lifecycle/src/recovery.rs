//! Recovery after a restart: it lasts until every node has reported or is lost.

use std::collections::{HashMap, HashSet};

use rota_model::{Epoch, Name};

use crate::records::NodeRecord;

/// The nodes that recovery still waits for, and what is known of the others.
pub struct Recovery {
    awaited: HashSet<Name>,
    losses: Losses,
}

impl Recovery {
    pub fn new(stored: &[NodeRecord]) -> Self {
        let mut recovery = Self { awaited: HashSet::new(), losses: Losses::default() };
        for node in stored {
            recovery.losses.record(node.spec.name.clone(), node.lost_work_in);
            if !node.lost {
                recovery.awaited.insert(node.spec.name.clone());
            }
        }
        recovery
    }

    /// Notes that a node has reported what it holds, or has been given up.
    pub fn account_for(&mut self, node: Name, lost_work_in: Epoch) {
        if self.awaited.remove(&node) {
            self.losses.record(node, lost_work_in);
        }
    }

    pub fn is_complete(&self) -> bool {
        self.awaited.is_empty()
    }

    pub fn into_losses(self) -> Losses {
        self.losses
    }
}

/// The epoch in which each node last lost work. Epoch 0 stands for never.
///
/// A task that no node reports either never started, or was lost. This tells which.
#[derive(Debug, Default)]
pub struct Losses {
    by_node: HashMap<Name, Epoch>,
    latest: Epoch,
}

impl Losses {
    fn record(&mut self, node: Name, epoch: Epoch) {
        self.latest = self.latest.max(epoch);
        self.by_node.insert(node, epoch);
    }

    /// Whether any node has lost work in that epoch or a later one.
    pub(crate) fn any_since(&self, epoch: Epoch) -> bool {
        self.latest > Epoch(0) && self.latest >= epoch
    }

    /// The same for one node. A node that has been removed has lost all of its work.
    pub(crate) fn on_node_since(&self, node: &Name, epoch: Epoch) -> bool {
        self.by_node.get(node).is_none_or(|&lost_in| lost_in >= epoch)
    }
}
