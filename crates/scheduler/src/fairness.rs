//! The shares of the live pools and their users.

use std::collections::BTreeSet;

use rota_model::config::{Config, DEFAULT_POOL};
use rota_model::view::{BoundView, PoolUserView, PoolView};
use rota_model::{Amount, Moment, Name};

use crate::keys::AccountId;
use crate::load::Load;
use crate::scheduler::Scheduler;
use crate::shares::{Contender, shares};
use crate::state::pools::{Pool, Pools};

/// What each pool and each account would use if everything were shared fairly, by their ids.
pub(crate) struct Shares {
    pub(crate) pools: Vec<Load>,
    pub(crate) accounts: Vec<Load>,
}

/// Each configured pool's share of `capacity` if every one of them wanted it all, parents first.
pub fn entitlements(config: &Config, capacity: Amount) -> Vec<(Name, Amount)> {
    let pools = Pools::new(config).pools;
    let everything = Load::new(capacity, 0);
    let contender = |pool: &Pool| {
        let wants = !pool.has_children && config.pools.contains_key(&pool.name);
        pool_contender(pool, if wants { everything } else { Load::ZERO })
    };
    let contenders: Vec<_> = pools.iter().map(contender).collect();
    let shares = shares(everything, &contenders);
    pools.into_iter().zip(shares).map(|(pool, share)| (pool.name, share.amount())).collect()
}

fn pool_contender(pool: &Pool, demand: Load) -> Contender {
    Contender {
        parent: pool.parent,
        weight: pool.weight,
        priority: pool.config.priority,
        min: Load::new(pool.config.min.floor(), 0),
        max: pool.max,
        demand,
    }
}

impl Scheduler {
    /// The configured pools, and others while they have work, by name.
    pub fn pools(&mut self, now: Moment) -> Vec<PoolView> {
        self.refresh_order(now);
        let mut demands: Vec<_> = self.pools.pools.iter().map(|pool| pool.used).collect();
        for (id, account) in self.pools.accounts.iter().enumerate() {
            for pool in self.pools.pools_above(id) {
                demands[pool] += account.waiting.load();
            }
        }
        let shares = self.shares();
        let mut users = self.users_by_pool(&shares);
        let mut views = Vec::new();
        for (id, pool) in self.pools.pools.iter().enumerate() {
            if pool.is_configured || demands[id] != Load::ZERO {
                let users = std::mem::take(&mut users[id]);
                views.push(PoolView { users, ..pool_view(pool, shares.pools[id], demands[id]) });
            }
        }
        views.sort_by(|first, second| first.name.cmp(&second.name));
        views
    }

    /// For each pool, the users who are active in it, by name. One who has settings, and is active
    /// nowhere, is listed where their jobs would go.
    fn users_by_pool(&self, shares: &Shares) -> Vec<Vec<PoolUserView>> {
        let view_of = |name: &Name| {
            let config = self.config.users.get(name).cloned().unwrap_or_default();
            let max = BoundView::of(config.max);
            PoolUserView {
                name: name.clone(),
                weight: config.weight,
                max,
                ..PoolUserView::default()
            }
        };
        let mut by_pool = vec![Vec::new(); self.pools.pools.len()];
        let mut idle: BTreeSet<_> = self.config.users.keys().collect();
        for (account, share) in self.pools.accounts.iter().zip(&shares.accounts) {
            if account.is_active() {
                idle.remove(&account.user);
                by_pool[account.pool].push(PoolUserView {
                    share: share.amount().into(),
                    used: account.used.amount().into(),
                    ..view_of(&account.user)
                });
            }
        }
        for name in idle {
            if let Some(home) = self.pools.find(name).or(self.pools.find(DEFAULT_POOL)) {
                by_pool[home].push(view_of(name));
            }
        }
        for users in &mut by_pool {
            users.sort_by(|first, second| first.name.cmp(&second.name));
        }
        by_pool
    }

    /// Everyone's share, given what they use and wait for now.
    pub(crate) fn shares(&self) -> Shares {
        let pools = self.pools.pools.iter().map(|pool| pool_contender(pool, Load::ZERO));
        let accounts = (0..self.pools.accounts.len()).map(|id| self.account_contender(id));
        let contenders: Vec<_> = pools.chain(accounts).collect();
        let mut pools = shares(self.nodes.capacity(), &contenders);
        let accounts = pools.split_off(self.pools.pools.len());
        Shares { pools, accounts }
    }

    fn account_contender(&self, id: AccountId) -> Contender {
        let account = &self.pools.accounts[id];
        let user = &self.pools.users[account.user_id];
        let mut max = Load::UNBOUNDED;
        if let Some(limit) = user.max {
            max = limit.excess_over(user.used - account.used);
        }
        for pool in self.pools.pools_above(id) {
            max = self.pools.pools[pool].max_per_user.map_or(max, |limit| limit.zip(max, u64::min));
        }
        Contender {
            parent: Some(account.pool),
            weight: account.weight,
            priority: 0,
            min: Load::ZERO,
            max,
            demand: account.used + self.without_absent_resources(account.waiting.load()),
        }
    }

    /// Leaves out what no node has, which would otherwise shrink the whole share to nothing.
    fn without_absent_resources(&self, load: Load) -> Load {
        load.zip(self.nodes.capacity(), |wanted, offered| if offered == 0 { 0 } else { wanted })
    }
}

fn pool_view(pool: &Pool, share: Load, demand: Load) -> PoolView {
    PoolView {
        name: pool.name.clone(),
        weight: pool.config.weight,
        min: BoundView::of(pool.config.min),
        max: BoundView::of(pool.config.max),
        share: share.amount().into(),
        used: pool.used.amount().into(),
        demand: demand.amount().into(),
        priority: pool.config.priority,
        max_per_user: BoundView::of(pool.config.max_per_user),
        max_running_per_user: pool.config.max_running_per_user,
        max_time_s: pool.config.max_time.map(|span| span.0.as_secs_f64()),
        max_memory_mib: pool.config.max_memory.map(|memory| memory.0),
        max_grace_s: pool.config.max_grace.map(|span| span.0.as_secs_f64()),
        require: pool.config.require.clone(),
        open_to: pool.config.users.clone().filter(|_| !pool.is_open),
        users: Vec::new(),
    }
}
