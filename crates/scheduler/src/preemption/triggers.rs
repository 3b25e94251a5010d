//! Who may preempt, and when.

use std::time::Duration;

use rota_model::Moment;
use rota_model::ask::RevokeReason;

use crate::decisions::Decisions;
use crate::fairness::Shares;
use crate::keys::{AccountId, DemandKey};
use crate::preemption::projection::Projection;
use crate::preemption::victims::{Cause, VictimSearch};
use crate::scheduler::Scheduler;
use crate::state::claims::Claim;

/// Looking for victims reads the whole ledger, so it is done no more often than this.
const PERIOD: Duration = Duration::from_millis(250);

/// Units of a demand that its reservation guarantees, and that found no room.
pub(crate) struct Shortfall {
    pub(crate) demand: DemandKey,
    pub(crate) units: u64,
}

impl Scheduler {
    /// Claims room for the guaranteed units that found none, at most once in a [`PERIOD`].
    pub(crate) fn preempt_for_reservations(
        &mut self,
        now: Moment,
        shortfalls: &[Shortfall],
        decisions: &mut Decisions,
    ) {
        if let Some(next) = self.claims.next_for_reservations.filter(|&next| now < next) {
            self.claims.wake_by(next);
            return;
        }
        self.claims.next_for_reservations = Some(now + PERIOD);
        let mut projection = self.project();
        for &Shortfall { demand, units } in shortfalls {
            // A guarantee may have shrunk since the claims were made.
            let unclaimed = units.saturating_sub(self.claims.count_for(demand));
            self.make_room(now, &mut projection, demand, unclaimed, Cause::Reservation, decisions);
        }
        self.close_claimed_nodes();
    }

    /// Claims room for the accounts that have waited below their shares for `preempt_after`, at most
    /// once in a [`PERIOD`].
    pub(crate) fn preempt_for_shares(&mut self, now: Moment, decisions: &mut Decisions) {
        if !self.pools.any_preempts {
            return;
        }
        if let Some(next) = self.claims.next_for_shares.filter(|&next| now < next) {
            self.claims.wake_by(next);
            return;
        }
        self.claims.next_for_shares = Some(now + PERIOD);
        let shares = self.shares();
        let mut starved = Vec::new();
        for account in 0..self.pools.accounts.len() {
            starved.extend(self.watch_for_starvation(now, account, &shares));
        }
        if starved.is_empty() {
            return;
        }
        let mut projection = self.project();
        for key in starved {
            let units = self.usable(&self.demands[key]);
            self.make_room(now, &mut projection, key, units, Cause::Share, decisions);
        }
        self.close_claimed_nodes();
    }

    /// Keeps the account's starvation timer. Returns its next demand once that has been within its
    /// share, yet not granted, for the pool's `preempt_after`.
    fn watch_for_starvation(
        &mut self,
        now: Moment,
        id: AccountId,
        shares: &Shares,
    ) -> Option<DemandKey> {
        let preempt_after = self.pools.pool_of(id).config.preempt_after?.0;
        let account = &self.pools.accounts[id];
        let deserving = self.pools.tree.first_demand(account.vertex).filter(|&key| {
            let with_one_more = account.used + self.unit_load(&self.demands[key]);
            self.is_within(with_one_more, shares.accounts[id])
                && self.check_limits(now, key).is_ok()
        });

        let starved_since = &mut self.pools.accounts[id].starved_since;
        let Some(key) = deserving else {
            *starved_since = None;
            return None;
        };
        let due = *starved_since.get_or_insert(now) + preempt_after;
        if now < due {
            self.claims.wake_by(due);
            return None;
        }
        (self.claims.count_for(key) == 0).then_some(key)
    }

    /// Claims up to `units` units for the demand, each where the least work is lost.
    fn make_room(
        &mut self,
        now: Moment,
        projection: &mut Projection,
        key: DemandKey,
        units: u64,
        cause: Cause,
        decisions: &mut Decisions,
    ) {
        let mut search = VictimSearch::new(self, now, projection, key, cause);
        let claims: Vec<_> = (0..units).map_while(|_| search.claim_unit()).collect();
        for claim in claims {
            self.enter_claim(now, claim, decisions);
        }
    }

    /// Revokes the claim's victims, and keeps the claim until they are gone.
    fn enter_claim(&mut self, now: Moment, claim: Claim, decisions: &mut Decisions) {
        if claim.victims.is_empty() {
            // No release will come to prompt the pass that serves it.
            self.claims.wake_by(now + PERIOD);
        }
        for &victim in &claim.victims {
            self.ledger.entries[victim].is_revoked = true;
            let revocation = self.revocation(&self.ledger[victim], RevokeReason::Preempted);
            decisions.revocations.push(revocation);
        }
        self.claims.waiting.push(claim);
    }
}
