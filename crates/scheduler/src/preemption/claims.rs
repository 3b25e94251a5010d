//! Granting the room that preemption has freed.

use foldhash::HashSet;
use rota_model::Moment;
use rota_model::ask::Locality;

use crate::decisions::Decisions;
use crate::placement::{Placement, Placements};
use crate::scheduler::Scheduler;
use crate::state::claims::Claim;

impl Scheduler {
    /// Serves the claims whose victims are gone, and drops those that can no longer be served.
    pub(crate) fn serve_claims(&mut self, now: Moment, decisions: &mut Decisions) {
        self.claims.wakeup = None;
        if self.claims.waiting.is_empty() {
            return;
        }
        let claimed_before: Vec<_> = self.claims.nodes().collect();
        let claims = std::mem::take(&mut self.claims.waiting);
        let victims = claims.iter().flat_map(|claim| &claim.victims);
        let still_running = victims.filter_map(|&victim| self.ledger.entries.get(victim));
        let being_cleared: HashSet<_> = still_running.map(|entry| entry.node).collect();

        for claim in claims {
            let demand = self.demands.get(claim.demand);
            let is_wanted = demand.is_some_and(|demand| self.usable(demand) > 0);
            if !is_wanted {
                continue;
            }
            self.demands[claim.demand].queue.skip_withdrawn();
            if self.can_serve(now, &claim) {
                self.serve_claim(now, &claim, decisions);
            } else if claim.nodes.iter().any(|node| being_cleared.contains(node)) {
                self.claims.waiting.push(claim);
            }
        }
        for node in claimed_before {
            self.nodes.set_claimed(node, false);
        }
        self.close_claimed_nodes();
    }

    pub(super) fn close_claimed_nodes(&mut self) {
        for node in self.claims.nodes() {
            self.nodes.set_claimed(node, true);
        }
    }

    /// Whether the claim's nodes have the room, and its demand is still allowed to take it.
    fn can_serve(&self, now: Moment, claim: &Claim) -> bool {
        let demand = &self.demands[claim.demand];
        let excluded = demand.wishes().exclude;
        let has_room = claim.nodes.chunk_by(PartialEq::eq).all(|ranks| {
            let node = ranks[0];
            self.nodes.is_open(node)
                && !self.nodes.is_among(node, excluded)
                && self.outlasts(node, demand, now)
                && self.room_for(now, demand, node).copies(self.need(demand)) >= ranks.len() as u64
        });
        let is_reserved = self.session(demand).spec.reservation.is_some();
        let is_allowed = if is_reserved {
            self.may_use_guarantee(now, demand)
        } else {
            self.check_limits(now, claim.demand).is_ok()
        };
        has_room && is_allowed
    }

    fn serve_claim(&mut self, now: Moment, claim: &Claim, decisions: &mut Decisions) {
        let demand = &self.demands[claim.demand];
        let mut placements = Placements::new();
        for ranks in claim.nodes.chunk_by(PartialEq::eq) {
            let mut room = self.room_for(now, demand, ranks[0]);
            let need = &self.shapes[demand.class.shape].fit.need;
            for &node in ranks {
                let gpus = room.pick_devices(need);
                room.take(need, gpus);
                self.nodes.take(node, need, gpus);
                placements.push(Placement { node, gpus, locality: Locality::Anywhere });
            }
        }
        self.grant_unit(now, claim.demand, &placements, decisions);
    }
}
