//! What a router knows of its members.

use foldhash::HashMap;
use rota_model::Name;

/// One cluster of a federation, as it stands now.
#[derive(Clone, Debug, Default)]
pub struct Member {
    pub name: Name,
    /// It has not been given up, so it may be sent work.
    pub active: bool,
    /// It has stopped answering, and has not been given up yet.
    pub timed_out: bool,
    /// Its free room, in any one unit. `None` until it has been heard from.
    pub headroom: Option<u64>,
    /// How many tasks wait there.
    pub load: Option<u64>,
}

impl Member {
    pub fn is_answering(&self) -> bool {
        self.active && !self.timed_out
    }
}

/// Which member each node belongs to, and which members have nodes in each rack.
#[derive(Clone, Debug, Default)]
pub struct Places {
    nodes: HashMap<Name, usize>,
    racks: HashMap<Name, Vec<usize>>,
}

impl Places {
    /// Replaces the member's nodes, each given with its rack.
    pub fn set(&mut self, member: usize, nodes: impl IntoIterator<Item = (Name, Name)>) {
        self.nodes.retain(|_, owner| *owner != member);
        self.racks.retain(|_, owners| {
            owners.retain(|&owner| owner != member);
            !owners.is_empty()
        });
        for (node, rack) in nodes {
            self.nodes.insert(node, member);
            let owners = self.racks.entry(rack).or_default();
            if !owners.contains(&member) {
                owners.push(member);
            }
        }
    }

    /// The member that has this node.
    pub fn owner(&self, node: &str) -> Option<usize> {
        self.nodes.get(node).copied()
    }

    /// The members that have nodes in this rack: none, if it is no rack.
    pub(crate) fn rack_owners(&self, rack: &str) -> &[usize] {
        self.racks.get(rack).map_or(&[], Vec::as_slice)
    }
}
