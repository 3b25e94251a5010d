//! What accounts, users and pools use, and the limits on that.

use foldhash::HashMap;
use rota_model::{Moment, Name};

use crate::keys::{AccountId, PoolId};
use crate::load::Load;
use crate::state::pools::table::Pools;

/// A limit that one more unit would pass.
#[derive(Clone, Copy)]
pub(crate) struct PassedCeiling {
    pub(crate) owner: CeilingOwner,
    pub(crate) limit: Load,
    pub(crate) used: Load,
}

/// Whose limit a [`PassedCeiling`] is.
#[derive(Clone, Copy)]
pub(crate) enum CeilingOwner {
    /// A pool's `max`.
    Pool(PoolId),
    /// A pool's `max_per_user`.
    EachUserOf(PoolId),
    /// The user's own `max`, across all pools.
    User,
}

impl Pools {
    /// The first limit that the account would pass by taking `more`.
    #[inline]
    pub(crate) fn ceiling_passed(&self, id: AccountId, more: Load) -> Option<PassedCeiling> {
        if !self.any_has_max && !self.any_limits_users {
            return None;
        }
        let account = &self.accounts[id];
        for pool_id in self.pools_above(id) {
            let pool = &self.pools[pool_id];
            if !(pool.used + more).fits_in(pool.max) {
                let owner = CeilingOwner::Pool(pool_id);
                return Some(PassedCeiling { owner, limit: pool.max, used: pool.used });
            }
            if let Some(limit) = pool.max_per_user {
                let used = pool.used_by.get(&account.user).copied().unwrap_or_default();
                if !(used + more).fits_in(limit) {
                    return Some(PassedCeiling {
                        owner: CeilingOwner::EachUserOf(pool_id),
                        limit,
                        used,
                    });
                }
            }
        }
        if !self.any_limits_users {
            return None;
        }
        let user = &self.users[account.user_id];
        let limit = user.max.filter(|&limit| !(user.used + more).fits_in(limit))?;
        Some(PassedCeiling { owner: CeilingOwner::User, limit, used: user.used })
    }

    /// The first pool whose `max_running_per_user` lets the account start no more jobs.
    #[inline]
    pub(crate) fn job_limit_reached(&self, id: AccountId) -> Option<PoolId> {
        if !self.limits_jobs(id) {
            return None;
        }
        let user = self.accounts[id].user_id;
        self.pools_above(id).find(|&pool| {
            let pool = &self.pools[pool];
            let running = pool.running_jobs_by.get(&user).copied().unwrap_or(0);
            pool.config.max_running_per_user.is_some_and(|most| running >= most)
        })
    }

    /// How many more jobs `max_running_per_user` lets the account start.
    pub(crate) fn jobs_allowed(&self, id: AccountId) -> u32 {
        let user = self.accounts[id].user_id;
        let allowed = self.pools_above(id).filter_map(|pool| {
            let pool = &self.pools[pool];
            let running = pool.running_jobs_by.get(&user).copied().unwrap_or(0);
            Some(pool.config.max_running_per_user?.saturating_sub(running))
        });
        allowed.min().unwrap_or(u32::MAX)
    }

    /// Applies `change` to what the account uses, and to each sum that it is part of.
    #[inline]
    pub(crate) fn change_use(&mut self, id: AccountId, now: Moment, change: impl Fn(&mut Load)) {
        if self.any_has_half_life && self.pool_of(id).config.half_life.is_some() {
            self.fade(id, now);
            self.mark_unsaved(id);
        }
        change(&mut self.accounts[id].used);
        let mut next = Some(self.accounts[id].pool);
        while let Some(pool) = next.map(|pool| &mut self.pools[pool]) {
            change(&mut pool.used);
            next = pool.parent;
        }
        if self.any_limits_users {
            self.change_use_by_user(id, change);
        }
    }

    fn change_use_by_user(&mut self, id: AccountId, change: impl Fn(&mut Load)) {
        let account = &self.accounts[id];
        let user = &mut self.users[account.user_id];
        if user.max.is_some() {
            change(&mut user.used);
        }
        let mut next = Some(account.pool);
        while let Some(pool) = next.map(|pool| &mut self.pools[pool]) {
            if pool.max_per_user.is_some() {
                change(pool.used_by.entry(account.user.clone()).or_default());
            }
            next = pool.parent;
        }
    }

    /// Counts one of the account's sessions as having begun, or ceased, to have grants.
    pub(crate) fn count_running_job(&mut self, id: AccountId, runs: bool) {
        let change = |count: &mut u32| *count = stepped(*count, runs);
        let was_active = self.accounts[id].is_active();
        change(&mut self.accounts[id].running_jobs);
        self.change_jobs_by_user(id, change);
        self.note_activity(id, was_active);
    }

    fn change_jobs_by_user(&mut self, id: AccountId, change: impl Fn(&mut u32)) {
        let account = &self.accounts[id];
        let mut next = Some(account.pool);
        while let Some(pool) = next.map(|pool| &mut self.pools[pool]) {
            if pool.config.max_running_per_user.is_some() {
                change(pool.running_jobs_by.entry(account.user_id).or_default());
            }
            next = pool.parent;
        }
    }

    /// Counts one of the account's demands as having begun, or ceased, to wait.
    pub(crate) fn count_waiting_demand(&mut self, id: AccountId, waits: bool) {
        let account = &mut self.accounts[id];
        let was_active = account.is_active();
        let waited = account.waiting_demands > 0;
        account.waiting_demands = stepped(account.waiting_demands, waits);
        if waited != (account.waiting_demands > 0) && self.pools[account.pool].is_open {
            let pools = &mut self.users[account.user_id].open_pools_waited_in;
            *pools = stepped(*pools, waits);
            self.weights_are_stale |= *pools > 1 || self.any_weight_is_divided;
        }
        self.note_activity(id, was_active);
    }

    /// Follows a change in whether the account runs, or waits for, anything.
    fn note_activity(&mut self, id: AccountId, was_active: bool) {
        let account = &mut self.accounts[id];
        let earns = account.running_jobs == 0 && account.waiting_demands > 0;
        account.credit.set_earning(&mut self.pools[account.pool].payments, earns);
        if earns && !account.is_listed_as_earner {
            account.is_listed_as_earner = true;
            self.earners.push(id);
        }
        if account.is_active() != was_active {
            let pool = &mut self.pools[account.pool];
            pool.active_accounts = stepped(pool.active_accounts, account.is_active());
            pool.active_weight +=
                if account.is_active() { account.weight } else { -account.weight };
            self.weights_are_stale |= self.any_weight_is_divided;
        }
    }

    /// Makes the sums by user again, after a change of the configuration has cleared them.
    pub(crate) fn recount_users(&mut self) {
        for id in 0..self.accounts.len() {
            let account = &self.accounts[id];
            let used = account.used;
            let running_jobs = account.running_jobs;
            if account.waiting_demands > 0 && self.pools[account.pool].is_open {
                self.users[account.user_id].open_pools_waited_in += 1;
            }
            self.change_use_by_user(id, |total| *total += used);
            self.change_jobs_by_user(id, |total| *total += running_jobs);
            if self.is_building_past_use(id) {
                self.mark_unsaved(id);
            }
        }
    }

    /// Brings the account's past use up to `now`.
    pub(crate) fn fade(&mut self, id: AccountId, now: Moment) {
        let account = &mut self.accounts[id];
        let elapsed = now.since(account.past_share_at);
        account.past_share_at = now;
        let Some(half_life) = self.pools[account.pool].config.half_life else {
            account.past_share = 0.0;
            return;
        };
        let kept = 0.5_f64.powf(elapsed.div_duration_f64(half_life.0));
        let present = self.cluster.dominant(account.used);
        account.past_share = account.past_share * kept + present * (1.0 - kept);
    }

    #[inline]
    pub(crate) fn mark_unsaved(&mut self, id: AccountId) {
        if !self.accounts[id].is_unsaved {
            self.accounts[id].is_unsaved = true;
            self.unsaved.push(id);
        }
    }

    /// The unsaved accounts, with their past use up to date. Those in which that grows stay unsaved.
    pub(crate) fn take_unsaved(&mut self, now: Moment) -> Vec<AccountId> {
        let unsaved = std::mem::take(&mut self.unsaved);
        for &id in &unsaved {
            self.fade(id, now);
            self.accounts[id].is_unsaved = false;
            if self.is_building_past_use(id) {
                self.mark_unsaved(id);
            }
        }
        unsaved
    }

    fn is_building_past_use(&self, id: AccountId) -> bool {
        self.accounts[id].running_jobs > 0 && self.pool_of(id).config.half_life.is_some()
    }

    /// Panics unless the sums of each pool and each user are those of their accounts.
    pub(crate) fn check_sums(&self) {
        let mut used = vec![Load::ZERO; self.pools.len()];
        let mut active = vec![0; self.pools.len()];
        let mut earners = vec![0; self.pools.len()];
        let mut used_by: HashMap<(PoolId, &Name), Load> = HashMap::default();
        let mut jobs_by: HashMap<_, u32> = HashMap::default();
        let mut used_by_user = vec![Load::ZERO; self.users.len()];
        let mut open_pools = vec![0; self.users.len()];
        for (id, account) in self.accounts.iter().enumerate() {
            for pool in self.pools_above(id) {
                used[pool] += account.used;
                *used_by.entry((pool, &account.user)).or_default() += account.used;
                *jobs_by.entry((pool, account.user_id)).or_default() += account.running_jobs;
            }
            active[account.pool] += u32::from(account.is_active());
            let earns = account.running_jobs == 0 && account.waiting_demands > 0;
            assert_eq!(account.credit.is_earning(), earns, "{} wrongly earns or not", account.user);
            earners[account.pool] += u32::from(earns);
            used_by_user[account.user_id] += account.used;
            open_pools[account.user_id] +=
                u32::from(account.waiting_demands > 0 && self.pool_of(id).is_open);
            assert_eq!(account.is_unsaved, self.unsaved.contains(&id), "an account is mislisted");
        }

        for (id, pool) in self.pools.iter().enumerate() {
            assert_eq!(pool.used, used[id], "pool {} is not the sum of its accounts", pool.name);
            assert_eq!(pool.payments.earners, earners[id], "pool {} miscounts", pool.name);
            assert_eq!(pool.active_accounts, active[id], "pool {} miscounts its users", pool.name);
        }
        for ((pool, user), used) in used_by {
            let pool = &self.pools[pool];
            let kept = pool.used_by.get(user).copied().unwrap_or_default();
            assert!(
                pool.max_per_user.is_none() || kept == used,
                "{}: {user} has drifted",
                pool.name
            );
        }
        for ((pool, user), jobs) in jobs_by {
            let pool = &self.pools[pool];
            let kept = pool.running_jobs_by.get(&user).copied().unwrap_or(0);
            let is_counted = pool.config.max_running_per_user.is_some();
            assert!(!is_counted || kept == jobs, "pool {} miscounts a user's jobs", pool.name);
        }
        for (id, user) in self.users.iter().enumerate() {
            assert!(
                user.max.is_none() || user.used == used_by_user[id],
                "a user's use has drifted"
            );
            assert_eq!(user.open_pools_waited_in, open_pools[id], "a user's pools are miscounted");
        }
    }
}

/// A count with one more, or with one fewer.
fn stepped(count: u32, is_more: bool) -> u32 {
    if is_more { count + 1 } else { count.checked_sub(1).expect("a count went below zero") }
}
