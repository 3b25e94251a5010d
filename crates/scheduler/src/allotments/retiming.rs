//! A new time limit for a grant that the calendars allow for.
//!
//! A borrower may run for as long as it likes, since it is preempted when a reservation needs its
//! room. A pin may stay longer only where the calendars leave it room.

use std::ops::Range;

use rota_model::{Invalid, Moment, Timestamp, invalid};

use crate::keys::{GrantKey, NodeKey};
use crate::scheduler::Scheduler;
use crate::state::allotments::{Pin, gone_by};

impl Scheduler {
    /// For each grant, until when on the wall clock it may stay whatever a reservation needs.
    pub(crate) fn pinned_until(&self, grants: &[GrantKey]) -> Vec<(GrantKey, Option<i64>)> {
        let until = |grant| {
            let pin = self.allotments.pins.get(&(self.ledger[grant].node, grant))?;
            let limit_end = self.allotments.wall(pin.limit_end);
            (!pin.is_preemptible).then(|| gone_by(limit_end, pin.grace, false, 0))
        };
        grants.iter().map(|&grant| (grant, until(grant))).collect()
    }

    /// Brings a grant's pin in line with the time limit that its demand has now.
    pub(crate) fn note_new_limit_in_allotments(&mut self, grant: GrantKey) {
        // A plan that was made against an earlier survey must be checked again.
        self.allotments.grants_made += 1;
        let old = self.allotments.pins.remove(&(self.ledger[grant].node, grant));
        let class = &self.demand_of(grant).class;
        let stays_pinned = class.time_limit.is_some() && old.is_some_and(|pin| !pin.is_preemptible);
        self.pin_if_slow(grant, !class.pinned && !stays_pinned);
    }

    /// Refuses pins that now stay longer than they did `before`, into room that is reserved.
    pub(crate) fn check_longer_pins(
        &mut self,
        now: Moment,
        before: &[(GrantKey, Option<i64>)],
    ) -> Result<(), Invalid> {
        if self.allotments.calendars.is_empty() {
            return Ok(());
        }
        let now = self.allotments.wall(now);
        for &(grant, old_end) in before {
            let node = self.ledger[grant].node;
            // It is taken out for the test, as if it were about to be granted.
            let Some(pin) = self.allotments.pins.remove(&(node, grant)) else { continue };
            let stay = self.allotments.span_of(grant, &pin, now);
            let added = stay.start.max(old_end.unwrap_or(now))..stay.end;
            let obstacle = self.obstacle_to(&pin, node, now, added);
            self.allotments.pins.insert((node, grant), pin);
            if let Some(obstacle) = obstacle {
                return Err(invalid!(
                    "it cannot be preempted and would run until {}, and {obstacle} before then; \
                     ask for less",
                    Timestamp(stay.end)
                ));
            }
        }
        Ok(())
    }

    /// What keeps a pin from staying on its node throughout `span`.
    fn obstacle_to(&self, pin: &Pin, node: NodeKey, now: i64, span: Range<i64>) -> Option<String> {
        if pin.is_preemptible || span.is_empty() {
            return None;
        }
        let unreserved = self.allotments.unreserved(&self.nodes, node, now, span.clone());
        if unreserved.is_some_and(|room| !room.covers(&pin.room)) {
            let name = self.node_name(node);
            return Some(format!("a reservation or maintenance needs node {name}"));
        }
        let fits = self.fits_under_ceilings(now, span, pin.account, pin.room.amount());
        (!fits).then(|| "a reservation needs its room under its pool's or its user's limit".into())
    }
}
