//! The pool tree, its users' accounts, and their seats in the tournament.

use std::time::Duration;

use foldhash::HashMap;
use rota_model::config::{Config, DEFAULT_POOL, Order, Policy, PoolConfig};
use rota_model::{Moment, Name};

use crate::demand::LaneIdentity;
use crate::load::{Load, Scale};
use crate::order;
use crate::tournament::{ROOT, SeatId, Tournament};

pub(crate) type PoolId = usize;
pub(crate) type AccountId = usize;

/// How often the fading of past use is brought into the ranks.
const FADE_PERIOD: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct Pools {
    /// A parent comes before its children.
    pub(crate) pools: Vec<Pool>,
    pool_ids: HashMap<Name, PoolId>,
    pub(crate) accounts: Vec<Account>,
    account_ids: HashMap<(PoolId, Name), AccountId>,
    pub(crate) seats: Tournament,
    pub(crate) cluster: Scale,
    default_order: Option<Order>,
    pub(crate) any_preempts: bool,
    any_remembers: bool,
    /// `None` when every rank is out of date.
    ranked_at: Option<Moment>,
}

pub(crate) struct Pool {
    pub(crate) name: Name,
    pub(crate) parent: Option<PoolId>,
    /// With the settings that it inherits filled in.
    pub(crate) config: PoolConfig,
    /// False once it is gone from the configuration.
    pub(crate) configured: bool,
    pub(crate) has_children: bool,
    pub(crate) order: Order,
    pub(crate) min_scale: Option<Scale>,
    pub(crate) max: Load,
    pub(crate) max_per_user: Option<Load>,
    pub(crate) used: Load,
    /// By user, if `max_per_user` is set, since a user may have accounts in several children.
    used_by: HashMap<Name, Load>,
    seat: SeatId,
}

/// One user in one pool.
pub(crate) struct Account {
    pub(crate) user: Name,
    pub(crate) pool: PoolId,
    pub(crate) used: Load,
    /// What its demands could use now, beyond `used`.
    pub(crate) waiting: Load,
    pub(crate) seat: SeatId,
    /// Demands that are alike share a lane, so that one refusal passes over them all.
    pub(crate) lanes: HashMap<LaneIdentity, (SeatId, usize)>,
    /// The fading mean of its dominant share.
    past_share: f64,
    past_share_at: Moment,
    pub(crate) starved_since: Option<Moment>,
    /// When it may next go ahead of the shares with a job that is overdue.
    pub(crate) next_overdue_turn: Moment,
}

/// A ceiling that one more grant would pass.
#[derive(Clone, Copy)]
pub(crate) struct Ceiling {
    pub(crate) pool: PoolId,
    pub(crate) per_user: bool,
    pub(crate) limit: Load,
    pub(crate) used: Load,
}

impl Pools {
    pub(crate) fn new(config: &Config) -> Self {
        let mut pools = Self::default();
        pools.configure(config);
        pools
    }

    pub(crate) fn configure(&mut self, config: &Config) {
        self.default_order = (config.policy != Policy::Default).then_some(Order::Fifo);
        for pool in &mut self.pools {
            (pool.configured, pool.has_children) = (false, false);
        }
        for name in config.pools.keys().map(Name::as_str).chain([DEFAULT_POOL]) {
            let id = self.pool_id(name);
            for id in self.lineage(id).collect::<Vec<_>>() {
                self.pools[id].configured = true;
                self.pools[id].has_children |= self.pools[id].name != name;
            }
        }
        for id in 0..self.pools.len() {
            let own = config.pools.get(&self.pools[id].name).cloned().unwrap_or_default();
            self.apply(id, own);
        }
        for id in 0..self.accounts.len() {
            let used = self.accounts[id].used;
            self.change_use_by_user(id, |total| *total += used);
        }
        self.any_preempts = self.pools.iter().any(|pool| pool.config.preempt_after.is_some());
        self.any_remembers = self.pools.iter().any(|pool| pool.config.half_life.is_some());
        self.ranked_at = None;
    }

    fn apply(&mut self, id: PoolId, mut config: PoolConfig) {
        if let Some(parent) = self.pools[id].parent.map(|parent| &self.pools[parent].config) {
            config.order = config.order.or(parent.order);
            config.users = config.users.or_else(|| parent.users.clone());
            config.default_time = config.default_time.or(parent.default_time);
            config.max_time = config.max_time.or(parent.max_time);
            config.default_memory = config.default_memory.or(parent.default_memory);
            config.max_memory = config.max_memory.or(parent.max_memory);
            config.preempt_after = config.preempt_after.or(parent.preempt_after);
            config.half_life = config.half_life.or(parent.half_life);
            config.preemptable &= parent.preemptable;
        }
        let pool = &mut self.pools[id];
        let min = Load::new(config.min.floor(), 0);
        let max_per_user = Load::new(config.max_per_user.ceiling(), u64::MAX);
        pool.order = config.order.or(self.default_order).unwrap_or(Order::Fair);
        pool.min_scale = (min != Load::ZERO).then(|| Scale::of(min));
        pool.max = Load::new(config.max.ceiling(), u64::MAX);
        pool.max_per_user = (max_per_user != Load::UNBOUNDED).then_some(max_per_user);
        pool.used_by.clear();
        pool.config = config;
    }

    pub(crate) fn find(&self, name: &str) -> Option<PoolId> {
        self.pool_ids.get(name).copied().filter(|&id| self.pools[id].configured)
    }

    /// Makes the pool, and its ancestors, if a stored job names one that is no longer configured.
    fn pool_id(&mut self, name: &str) -> PoolId {
        if let Some(&id) = self.pool_ids.get(name) {
            return id;
        }
        let parent = name.rsplit_once('.').map(|(parent, _)| self.pool_id(parent));
        let seat = self.seats.add(parent.map_or(ROOT, |parent| self.pools[parent].seat), None);
        let id = self.pools.len();
        self.pool_ids.insert(name.into(), id);
        self.pools.push(Pool {
            name: name.into(),
            parent,
            config: PoolConfig::default(),
            configured: false,
            has_children: false,
            order: Order::Fair,
            min_scale: None,
            max: Load::UNBOUNDED,
            max_per_user: None,
            used: Load::ZERO,
            used_by: HashMap::default(),
            seat,
        });
        self.apply(id, PoolConfig::default());
        id
    }

    pub(crate) fn account_id(&mut self, pool: &str, user: &Name, now: Moment) -> AccountId {
        let pool = self.pool_id(pool);
        *self.account_ids.entry((pool, user.clone())).or_insert_with(|| {
            self.accounts.push(Account {
                user: user.clone(),
                pool,
                used: Load::ZERO,
                waiting: Load::ZERO,
                seat: self.seats.add(self.pools[pool].seat, None),
                lanes: HashMap::default(),
                past_share: 0.0,
                past_share_at: now,
                starved_since: None,
                next_overdue_turn: now,
            });
            self.accounts.len() - 1
        })
    }

    /// The pool, then its ancestors.
    #[inline]
    pub(crate) fn lineage(&self, pool: PoolId) -> impl Iterator<Item = PoolId> {
        std::iter::successors(Some(pool), |&id| self.pools[id].parent)
    }

    #[inline]
    pub(crate) fn pool_of(&self, account: AccountId) -> &Pool {
        &self.pools[self.accounts[account].pool]
    }

    /// The first ceiling that the account would pass by taking `more`.
    #[inline]
    pub(crate) fn ceiling_passed(&self, account: AccountId, more: Load) -> Option<Ceiling> {
        let Account { user, pool, .. } = &self.accounts[account];
        self.lineage(*pool).find_map(|id| {
            let pool = &self.pools[id];
            if !(pool.used + more).fits_in(pool.max) {
                return Some(Ceiling {
                    pool: id,
                    per_user: false,
                    limit: pool.max,
                    used: pool.used,
                });
            }
            let limit = pool.max_per_user?;
            let used = pool.used_by.get(user).copied().unwrap_or_default();
            let ceiling = Ceiling { pool: id, per_user: true, limit, used };
            (!(used + more).fits_in(limit)).then_some(ceiling)
        })
    }

    /// Applies `change` to what the account and each pool above it use.
    #[inline]
    pub(crate) fn change_use(&mut self, id: AccountId, now: Moment, change: impl Fn(&mut Load)) {
        if self.any_remembers {
            self.fade(id, now);
        }
        change(&mut self.accounts[id].used);
        let mut next = Some(self.accounts[id].pool);
        while let Some(pool) = next.map(|pool| &mut self.pools[pool]) {
            change(&mut pool.used);
            next = pool.parent;
        }
        self.change_use_by_user(id, change);
    }

    #[inline]
    fn change_use_by_user(&mut self, id: AccountId, change: impl Fn(&mut Load)) {
        let account = &self.accounts[id];
        let mut next = Some(account.pool);
        while let Some(pool) = next.map(|pool| &mut self.pools[pool]) {
            if pool.max_per_user.is_some() {
                change(pool.used_by.entry(account.user.clone()).or_default());
            }
            next = pool.parent;
        }
    }

    fn fade(&mut self, id: AccountId, now: Moment) {
        let account = &mut self.accounts[id];
        let elapsed = now.since(std::mem::replace(&mut account.past_share_at, now));
        account.past_share = self.pools[account.pool].config.half_life.map_or(0.0, |half_life| {
            let kept = 0.5_f64.powf(elapsed.div_duration_f64(half_life.0));
            account.past_share * kept + self.cluster.dominant(account.used) * (1.0 - kept)
        });
    }

    /// Carries a change in one of the account's lanes, or in its use, up to the root.
    #[inline]
    pub(crate) fn rerank(&mut self, id: AccountId) {
        let account = &self.accounts[id];
        let share = self.cluster.dominant(account.used) + account.past_share;
        let order = self.pools[account.pool].order;
        let rank = self.seats.best(account.seat).map(|best| order::user(order, share, best));
        self.seats.set_rank(account.seat, rank);

        let mut next = Some(account.pool);
        while let Some(pool) = next.map(|pool| &self.pools[pool]) {
            let rank =
                self.seats.best(pool.seat).map(|best| order::pool(pool, &self.cluster, best));
            self.seats.set_rank(pool.seat, rank);
            next = pool.parent;
        }
    }

    /// Ranks everyone afresh if the cluster's size, the configuration or past use calls for it.
    pub(crate) fn refresh(&mut self, now: Moment, capacity: Load) {
        let cluster = Scale::of(capacity);
        let fresh = |at| !self.any_remembers || now < at + FADE_PERIOD;
        if cluster == self.cluster && self.ranked_at.is_some_and(fresh) {
            return;
        }
        (self.cluster, self.ranked_at) = (cluster, Some(now));
        for account in 0..self.accounts.len() {
            self.fade(account, now);
            self.rerank(account);
        }
    }
}
