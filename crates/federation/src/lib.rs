//! Which of a federation's clusters gets what. A *router* picks a job's home, and a *splitter*
//! spreads its asks. Members are known by their place in a list that is sorted by name.
//!
//! Internal to Rota, with no stable API.

mod apportion;
mod ranges;
mod route;
mod split;
#[cfg(test)]
mod tests;

use foldhash::HashMap;
use rota_model::Name;
use rota_model::config::Weights;

pub use apportion::apportion;
pub use ranges::Tally;
pub use route::route;
pub use split::{Ask, Refusal, Split};

#[derive(Clone, Debug, Default)]
pub struct Member {
    pub name: Name,
    pub active: bool,
    /// It has stopped answering, and has not been given up yet.
    pub timed_out: bool,
    /// Its free room, in any one unit. `None` until it has been heard from.
    pub headroom: Option<u64>,
    /// How many tasks wait there.
    pub load: Option<u64>,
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
            owners.extend((!owners.contains(&member)).then_some(member));
        }
    }

    pub fn owner(&self, node: &str) -> Option<usize> {
        self.nodes.get(node).copied()
    }
}

/// In thousandths, so that tenths add up exactly.
fn weight(weights: Option<&Weights>, member: &Member) -> u64 {
    weights.map_or(1000, |all| all.get(&member.name).map_or(0, |&it| thousandths(it)))
}

fn thousandths(number: f64) -> u64 {
    (number * 1000.0).round() as u64
}

/// An index, with odds in proportion to its weight. `None` if all are 0.
fn draw(weights: &[u64], rng: &mut fastrand::Rng) -> Option<usize> {
    let mut lot = rng.u64(..weights.iter().sum::<u64>().max(1));
    weights.iter().position(|&weight| {
        let is_drawn = lot < weight;
        lot = lot.saturating_sub(weight);
        is_drawn
    })
}
