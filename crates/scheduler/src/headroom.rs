//! How much more of some work the cluster could run. A router chooses among members by this.

use rota_model::Name;
use rota_model::ask::Gang;
use rota_model::node::TRUST_LABEL;

use crate::calendar::ceilings_of;
use crate::gangs::{GANG_OF_ONE, gang_fits};
use crate::labels::common_labels;
use crate::scheduler::Scheduler;
use crate::state::demand::Request;

/// How many units of one request could run at once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Headroom {
    /// Beside what runs now.
    pub now: u64,
    /// If nothing else did. The nodes that providers could start count too.
    pub when_idle: u64,
}

impl Scheduler {
    /// How many units of the request the user could run at once in the pool, within its ceilings
    /// and on the nodes that take work. It reads every node.
    pub fn headroom(&self, user: &Name, pool: &Name, request: &Request) -> Headroom {
        let Some(id) = self.pools.find(pool) else { return Headroom::default() };
        let labels = common_labels(&request.shape.require, &self.pools.pools[id].config.require);
        let need = self.need_of(&request.shape.resources, &labels);
        let mut free = Vec::new();
        let mut total = Vec::new();
        for node in self.nodes_allowed(&request.exclude, &labels) {
            if self.nodes.is_available(node) {
                free.push(self.nodes.free(node).copies(&need));
            }
            if self.nodes.is_open(node) {
                total.push(self.nodes.total(node).copies(&need));
            }
        }
        let mut of_offers = labels;
        of_offers.remove(TRUST_LABEL);
        for offer in &self.offers {
            total.extend(std::iter::repeat_n(
                offer.copies(&need, &of_offers, None),
                offer.max_nodes as usize,
            ));
        }

        let gang = request.gang.unwrap_or(GANG_OF_ONE);
        let unit = request.shape.resources.amount.times(gang.size.into());
        let mut room = Headroom { now: units_in(&free, gang), when_idle: units_in(&total, gang) };
        for ceiling in ceilings_of(&self.config, pool, user) {
            room.now =
                room.now.min(unit.copies_in(ceiling.limit - self.used_under(&ceiling.subject)));
            room.when_idle = room.when_idle.min(unit.copies_in(ceiling.limit));
        }
        room
    }
}

/// About how many gangs fit on nodes that have room for so many ranks each. It is exact as to
/// whether one does.
fn units_in(copies_by_node: &[u64], gang: Gang) -> u64 {
    if !gang_fits(gang, copies_by_node.iter().copied()) {
        return 0;
    }
    let ranks: u64 = copies_by_node.iter().map(|&copies| copies.min(u32::MAX.into())).sum();
    (ranks / u64::from(gang.size.max(1))).clamp(1, u32::MAX.into())
}
