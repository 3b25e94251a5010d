//! Keeping accounts and pools in their places in the order tree.

use std::collections::BTreeMap;
use std::time::Duration;

use rota_model::Moment;
use rota_model::config::Order;

use crate::keys::{AccountId, PoolId};
use crate::load::{Load, Scale};
use crate::order::{self, SortKey, Standing, UserFacts};
use crate::state::order_tree::ROOT;
use crate::state::pools::table::Pools;

/// How often the fading of past use, and what waiting users have earned, are brought into the order.
const SLOW_CHANGE_PERIOD: Duration = Duration::from_secs(1);

/// Ordering everyone afresh visits every account. For a change of weights it is done no more than
/// once in a millisecond for each this many of them, which keeps it to a small part of the time.
const ACCOUNTS_PER_MILLISECOND: usize = 100;

impl Pools {
    /// Carries a change in one of the account's classes, or in its use, up to the root.
    #[inline]
    pub(crate) fn reorder(&mut self, id: AccountId) {
        let account = &self.accounts[id];
        let key = self.tree.first_key(account.vertex).map(|job| self.account_key(id, job));
        self.tree.set_key(account.vertex, key);

        self.reorder_pools_above(id);
    }

    /// Takes the account out of the order, until it is next reordered.
    pub(crate) fn leave_out(&mut self, id: AccountId) {
        self.tree.set_key(self.accounts[id].vertex, None);
        self.reorder_pools_above(id);
    }

    /// Carries a change in the account's key, or in its use, from its pool up to the root.
    #[inline]
    pub(crate) fn reorder_pools_above(&mut self, id: AccountId) {
        if let [only] = self.pools.as_slice() {
            // The only pool has no rival, so any key will do.
            let first_job = self.tree.first_key(only.vertex);
            if first_job.is_none() || self.tree.first_key(ROOT).is_none() {
                self.tree.set_key(only.vertex, first_job);
            }
            return;
        }
        let mut next = Some(self.accounts[id].pool);
        while let Some(pool) = next.map(|pool| &self.pools[pool]) {
            let first_job = self.tree.first_key(pool.vertex);
            let key = first_job.map(|job| {
                order::pool(&pool.facts(pool.used, &self.cluster), pool.last_grant, job)
            });
            self.tree.set_key(pool.vertex, key);
            next = pool.parent;
        }
    }

    /// Notes a grant to the account, for the ties that are to come.
    #[inline]
    pub(crate) fn note_grant(&mut self, id: AccountId, now: Moment) {
        self.accounts[id].credit.last_change = now;
        // Under the textbook policies, ties between pools go to the older job.
        if self.policy_order.is_some() || self.pools.len() == 1 {
            return;
        }
        self.grants_made += 1;
        let mut next = Some(self.accounts[id].pool);
        while let Some(pool) = next.map(|pool| &mut self.pools[pool]) {
            pool.last_grant = self.grants_made;
            next = pool.parent;
        }
    }

    /// Notes that one of the account's jobs has started in room that was drained for it.
    pub(crate) fn note_drain(&mut self, id: AccountId) {
        self.pools[self.accounts[id].pool].payments.drains += 1;
    }

    /// Makes the account pay for a grant of `load` that it has had from `since` until `now`.
    #[inline]
    pub(crate) fn note_release(&mut self, id: AccountId, now: Moment, since: Moment, load: Load) {
        let account = &mut self.accounts[id];
        account.credit.last_change = now;
        // A grant that ends at once has still taken somebody's place.
        let work = || self.cluster.dominant(load) * (now.since(since).as_millis() + 1) as f64;
        account.credit.pay(&mut self.pools[account.pool].payments, work);
    }

    /// Notes that one of the account's jobs begins to wait.
    pub(crate) fn note_arrival(&mut self, id: AccountId, now: Moment) {
        let account = &mut self.accounts[id];
        if account.waiting_demands == 0 {
            account.credit.start_afresh_if_quiet(now);
        }
    }

    /// The key that the account has among its pool's, if `job` is its first.
    #[inline]
    pub(crate) fn account_key(&self, id: AccountId, job: SortKey) -> SortKey {
        let account = &self.accounts[id];
        let pool = &self.pools[account.pool];
        // The only account has no rival.
        if pool.order != Order::Fair || self.accounts.len() == 1 {
            return job;
        }
        let dominant_share = self.cluster.dominant(account.used) + account.past_share;
        let is_below_mean = pool.active_accounts > 1
            && dominant_share * pool.active_weight
                < self.cluster.dominant(pool.used) * account.weight;
        let facts = UserFacts {
            dominant_share,
            weight: account.weight,
            is_below_mean,
            turn: account.credit.turn(&pool.payments, pool.active_accounts),
            overdue_part: pool.overdue_part,
            now: self.now,
        };
        order::user(&facts, job)
    }

    /// Where the top-level pool above the account stands among its siblings.
    pub(crate) fn top_standing(&self, id: AccountId) -> Option<Standing> {
        self.pools_above(id).last().map(|top| self.standing(top))
    }

    /// Where a pool stands among its siblings.
    pub(crate) fn standing(&self, id: PoolId) -> Standing {
        let pool = &self.pools[id];
        order::pool_standing(&pool.facts(pool.used, &self.cluster))
    }

    /// Orders everyone afresh if the cluster's size, the weights or past use call for it.
    pub(crate) fn refresh(&mut self, now: Moment, capacity: Load) {
        self.reorder_earners(now);
        let cluster = Scale::of(capacity);
        let is_due = self.refreshed_at.is_none_or(|refreshed_at| {
            let age = now.since(refreshed_at);
            let rest =
                Duration::from_millis((self.accounts.len() / ACCOUNTS_PER_MILLISECOND) as u64);
            (self.any_has_half_life && age >= SLOW_CHANGE_PERIOD)
                || (self.weights_are_stale && age >= rest)
        });
        if cluster == self.cluster && !is_due {
            return;
        }
        self.cluster = cluster;
        self.refreshed_at = Some(now);
        self.divide_weights();
        for account in 0..self.accounts.len() {
            self.fade(account, now);
            self.reorder(account);
        }
    }

    /// Reorders the accounts that wait with nothing running, unless that was done just now.
    fn reorder_earners(&mut self, now: Moment) {
        let is_recent = |checked_at| now < checked_at + SLOW_CHANGE_PERIOD;
        if self.earners.is_empty() || self.earners_checked_at.is_some_and(is_recent) {
            return;
        }
        self.earners_checked_at = Some(now);
        let mut earners = std::mem::take(&mut self.earners);
        for &id in &earners {
            self.accounts[id].is_listed_as_earner = self.accounts[id].credit.is_earning();
            self.reorder(id);
        }
        earners.retain(|&id| self.accounts[id].is_listed_as_earner);
        self.earners = earners;
    }

    /// Sets the weights by which accounts and pools are ordered and shared.
    ///
    /// Anyone could gain by waiting in every open pool at once. So a user's weight is divided among
    /// the open pools in which they wait, and a pool keeps only as much of its own weight as the
    /// least divided of its users does.
    fn divide_weights(&mut self) {
        let mut kept_by_pool: Vec<Option<f64>> = vec![None; self.pools.len()];
        self.any_weight_is_divided = false;
        for pool in &mut self.pools {
            pool.active_weight = 0.0;
        }
        for id in 0..self.accounts.len() {
            let user = &self.users[self.accounts[id].user_id];
            let among = if self.pool_of(id).is_open { user.open_pools_waited_in.max(1) } else { 1 };
            let kept = 1.0 / f64::from(among);
            self.accounts[id].weight = user.weight * kept;
            self.any_weight_is_divided |= among > 1;
            if self.accounts[id].is_active() {
                self.pools[self.accounts[id].pool].active_weight += self.accounts[id].weight;
                for pool in self.pools_above(id) {
                    kept_by_pool[pool] =
                        Some(kept_by_pool[pool].map_or(kept, |most| most.max(kept)));
                }
            }
        }
        for (pool, kept) in self.pools.iter_mut().zip(kept_by_pool) {
            pool.weight = pool.config.weight * kept.unwrap_or(1.0);
        }
        self.weights_are_stale = false;
    }

    /// Gives each of these accounts, which have long overdue jobs, its part of its pool. A pool's
    /// size is what it could use without taking from another.
    pub(crate) fn put_long_overdue_first(&mut self, accounts: &[AccountId], capacity: Load) {
        let free = capacity.excess_over(self.total_used());
        let mut counts: BTreeMap<PoolId, u32> = BTreeMap::new();
        for &id in accounts {
            *counts.entry(self.accounts[id].pool).or_default() += 1;
        }
        for (id, count) in counts {
            let pool = &mut self.pools[id];
            let size = self.cluster.dominant((pool.used + free).zip(pool.max, u64::min));
            pool.overdue_part = size / f64::from(count + 1);
        }
        for &id in accounts {
            self.reorder(id);
        }
    }

    /// What is granted in all pools together.
    fn total_used(&self) -> Load {
        let top_level = self.pools.iter().filter(|pool| pool.parent.is_none());
        top_level.fold(Load::ZERO, |total, pool| total + pool.used)
    }

    /// Panics unless the heaps are in order, and the tree leaves out nobody who waits.
    pub(crate) fn check_tree(&self) {
        self.tree.check_invariants();
        let accounts = self.accounts.iter().map(|account| account.vertex);
        for vertex in accounts.chain(self.pools.iter().map(|pool| pool.vertex)) {
            self.tree.check_queued_with_children(vertex);
        }
    }
}
