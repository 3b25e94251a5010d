//! The tree of pools, their users' accounts, and the order among them.

use std::time::Duration;

use foldhash::HashMap;
use rota_model::config::{Config, DEFAULT_POOL, Order, Policy, PoolConfig};
use rota_model::{Moment, Name};

use crate::keys::{AccountId, PoolId};
use crate::load::{Load, Scale, WaitingLoad};
use crate::order::{self, PoolFacts};
use crate::state::demand::DemandClass;
use crate::state::order_tree::{OrderTree, ROOT, VertexId};

/// How often the fading of past use is brought into the order.
const FADE_PERIOD: Duration = Duration::from_secs(1);

/// Every pool and account, with what each uses and its place in the order.
#[derive(Default)]
pub(crate) struct Pools {
    /// A parent comes before its children.
    pub(crate) pools: Vec<Pool>,
    pool_ids: HashMap<Name, PoolId>,
    pub(crate) accounts: Vec<Account>,
    account_ids: HashMap<(PoolId, Name), AccountId>,
    pub(crate) tree: OrderTree,
    /// Measures loads against the cluster's capacity, as it was when the order was last refreshed.
    pub(crate) cluster: Scale,
    /// The order of a pool that sets none, if the cluster's policy is not the default.
    policy_order: Option<Order>,
    pub(crate) any_preempts: bool,
    any_has_half_life: bool,
    /// When every account's key was last worked out. It is `None` when they are all out of date.
    refreshed_at: Option<Moment>,
}

/// A group of users, or of other pools, that has a share of the cluster.
pub(crate) struct Pool {
    pub(crate) name: Name,
    pub(crate) parent: Option<PoolId>,
    /// Its settings, with those that it inherits filled in.
    pub(crate) config: PoolConfig,
    /// False once it is gone from the configuration.
    pub(crate) is_configured: bool,
    pub(crate) has_children: bool,
    pub(crate) order: Order,
    /// Measures loads against its minimum, if it has one.
    min_scale: Option<Scale>,
    pub(crate) max: Load,
    pub(crate) max_per_user: Option<Load>,
    /// What is granted in it and in the pools below it.
    pub(crate) used: Load,
    /// The same by user, kept only if `max_per_user` is set.
    used_by: HashMap<Name, Load>,
    vertex: VertexId,
}

/// One user in one pool.
pub(crate) struct Account {
    pub(crate) user: Name,
    pub(crate) pool: PoolId,
    pub(crate) used: Load,
    /// What its demands could use now, beyond `used`.
    pub(crate) waiting: WaitingLoad,
    pub(crate) vertex: VertexId,
    classes: HashMap<DemandClass, ClassEntry>,
    /// The fading mean of its dominant share, as of `past_share_at`.
    past_share: f64,
    past_share_at: Moment,
    /// Since when its next unit has been within its share, and not granted.
    pub(crate) starved_since: Option<Moment>,
    /// When it may next go ahead of the shares with a job that is overdue.
    pub(crate) next_overdue_start: Moment,
}

/// An account's demands of one class.
struct ClassEntry {
    vertex: VertexId,
    demands: usize,
}

/// A limit that one more unit would pass.
#[derive(Clone, Copy)]
pub(crate) struct Ceiling {
    pub(crate) pool: PoolId,
    /// Whether it is the pool's `max_per_user`, and not its `max`.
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

    /// Takes up a new configuration, and keeps what every pool and account uses.
    pub(crate) fn configure(&mut self, config: &Config) {
        self.policy_order = (config.policy != Policy::Default).then_some(Order::Fifo);
        for pool in &mut self.pools {
            pool.is_configured = false;
            pool.has_children = false;
        }
        for name in config.pools.keys().map(Name::as_str).chain([DEFAULT_POOL]) {
            let named = self.pool_id(name);
            let lineage: Vec<_> = self.lineage(named).collect();
            for id in lineage {
                self.pools[id].is_configured = true;
                self.pools[id].has_children |= id != named;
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
        self.any_has_half_life = self.pools.iter().any(|pool| pool.config.half_life.is_some());
        self.refreshed_at = None;
    }

    /// Gives a pool its own settings. Its parent must have been given its settings first.
    fn apply(&mut self, id: PoolId, mut config: PoolConfig) {
        if let Some(parent) = self.pools[id].parent {
            inherit(&mut config, &self.pools[parent].config);
        }
        let min = Load::new(config.min.floor(), 0);
        let max_per_user = Load::new(config.max_per_user.ceiling(), u64::MAX);
        let pool = &mut self.pools[id];
        pool.order = config.order.or(self.policy_order).unwrap_or(Order::Fair);
        pool.min_scale = (min != Load::ZERO).then(|| Scale::of(min));
        pool.max = Load::new(config.max.ceiling(), u64::MAX);
        pool.max_per_user = (max_per_user != Load::UNBOUNDED).then_some(max_per_user);
        pool.used_by.clear();
        pool.config = config;
    }

    /// The configured pool of this name.
    pub(crate) fn find(&self, name: &str) -> Option<PoolId> {
        self.pool_ids.get(name).copied().filter(|&id| self.pools[id].is_configured)
    }

    /// The pool of this name. It is made, with its ancestors, if it is new: a stored job may name
    /// one that is no longer configured.
    fn pool_id(&mut self, name: &str) -> PoolId {
        if let Some(&id) = self.pool_ids.get(name) {
            return id;
        }
        let parent = name.rsplit_once('.').map(|(parent, _)| self.pool_id(parent));
        let parent_vertex = parent.map_or(ROOT, |parent| self.pools[parent].vertex);
        let id = self.pools.len();
        self.pool_ids.insert(name.into(), id);
        self.pools.push(Pool {
            name: name.into(),
            parent,
            config: PoolConfig::default(),
            is_configured: false,
            has_children: false,
            order: Order::Fair,
            min_scale: None,
            max: Load::UNBOUNDED,
            max_per_user: None,
            used: Load::ZERO,
            used_by: HashMap::default(),
            vertex: self.tree.add(parent_vertex, None),
        });
        self.apply(id, PoolConfig::default());
        id
    }

    /// The user's account in the pool, which is opened if there is none.
    pub(crate) fn account_id(&mut self, pool: &str, user: &Name, now: Moment) -> AccountId {
        let pool = self.pool_id(pool);
        let identity = (pool, user.clone());
        if let Some(&id) = self.account_ids.get(&identity) {
            return id;
        }
        let id = self.accounts.len();
        self.account_ids.insert(identity, id);
        self.accounts.push(Account {
            user: user.clone(),
            pool,
            used: Load::ZERO,
            waiting: WaitingLoad::default(),
            vertex: self.tree.add(self.pools[pool].vertex, None),
            classes: HashMap::default(),
            past_share: 0.0,
            past_share_at: now,
            starved_since: None,
            next_overdue_start: now,
        });
        id
    }

    /// Counts one more of the account's demands in a class, and returns the class's vertex.
    pub(crate) fn join_class(&mut self, id: AccountId, class: &DemandClass) -> VertexId {
        let account = &mut self.accounts[id];
        let open = || ClassEntry { vertex: self.tree.add(account.vertex, None), demands: 0 };
        let entry = account.classes.entry(class.clone()).or_insert_with(open);
        entry.demands += 1;
        entry.vertex
    }

    /// Counts one demand fewer, and forgets a class that has none left.
    pub(crate) fn leave_class(&mut self, id: AccountId, class: &DemandClass) {
        let classes = &mut self.accounts[id].classes;
        let entry = classes.get_mut(class).expect("every demand has joined its class");
        entry.demands -= 1;
        if entry.demands == 0 {
            self.tree.remove(entry.vertex);
            classes.remove(class);
        }
    }

    /// The pool, then its ancestors.
    #[inline]
    pub(crate) fn lineage(&self, pool: PoolId) -> impl Iterator<Item = PoolId> {
        std::iter::successors(Some(pool), |&id| self.pools[id].parent)
    }

    /// The account's pool, then that pool's ancestors.
    #[inline]
    pub(crate) fn pools_above(&self, account: AccountId) -> impl Iterator<Item = PoolId> {
        self.lineage(self.accounts[account].pool)
    }

    #[inline]
    pub(crate) fn pool_of(&self, account: AccountId) -> &Pool {
        &self.pools[self.accounts[account].pool]
    }

    /// The first limit that the account would pass by taking `more`.
    #[inline]
    pub(crate) fn ceiling_passed(&self, account: AccountId, more: Load) -> Option<Ceiling> {
        let user = &self.accounts[account].user;
        for id in self.pools_above(account) {
            let pool = &self.pools[id];
            if !(pool.used + more).fits_in(pool.max) {
                return Some(Ceiling {
                    pool: id,
                    per_user: false,
                    limit: pool.max,
                    used: pool.used,
                });
            }
            if let Some(limit) = pool.max_per_user {
                let used = pool.used_by.get(user).copied().unwrap_or_default();
                if !(used + more).fits_in(limit) {
                    return Some(Ceiling { pool: id, per_user: true, limit, used });
                }
            }
        }
        None
    }

    /// Applies `change` to what the account uses, and to what each pool above it does.
    #[inline]
    pub(crate) fn change_use(&mut self, id: AccountId, now: Moment, change: impl Fn(&mut Load)) {
        if self.any_has_half_life {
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

    /// Brings the account's past use up to `now`.
    fn fade(&mut self, id: AccountId, now: Moment) {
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

    /// Carries a change in one of the account's classes, or in its use, up to the root.
    #[inline]
    pub(crate) fn reorder(&mut self, id: AccountId) {
        let account = &self.accounts[id];
        let share = self.cluster.dominant(account.used) + account.past_share;
        let order = self.pools[account.pool].order;
        let first_job = self.tree.first_key(account.vertex);
        self.tree.set_key(account.vertex, first_job.map(|job| order::user(order, share, job)));

        let mut next = Some(account.pool);
        while let Some(pool) = next.map(|pool| &self.pools[pool]) {
            let first_job = self.tree.first_key(pool.vertex);
            let key = first_job.map(|job| order::pool(&pool.facts(&self.cluster), job));
            self.tree.set_key(pool.vertex, key);
            next = pool.parent;
        }
    }

    /// Orders everyone afresh if the cluster's size, the configuration or past use calls for it.
    pub(crate) fn refresh(&mut self, now: Moment, capacity: Load) {
        let cluster = Scale::of(capacity);
        let is_recent = |refreshed_at| !self.any_has_half_life || now < refreshed_at + FADE_PERIOD;
        if cluster == self.cluster && self.refreshed_at.is_some_and(is_recent) {
            return;
        }
        self.cluster = cluster;
        self.refreshed_at = Some(now);
        for account in 0..self.accounts.len() {
            self.fade(account, now);
            self.reorder(account);
        }
    }

    /// Panics unless each pool's sums are those of its accounts, and the tree leaves nobody out.
    pub(crate) fn check_invariants(&self) {
        self.tree.check_invariants();
        let mut used = vec![Load::ZERO; self.pools.len()];
        let mut used_by: HashMap<(PoolId, &Name), Load> = HashMap::default();
        for (id, account) in self.accounts.iter().enumerate() {
            for pool in self.pools_above(id) {
                used[pool] += account.used;
                *used_by.entry((pool, &account.user)).or_default() += account.used;
            }
            self.check_queued(account.vertex);
            for class in account.classes.values() {
                self.check_queued(class.vertex);
            }
        }
        for (pool, used) in self.pools.iter().zip(used) {
            assert_eq!(pool.used, used, "pool {} is not the sum of its accounts", pool.name);
            self.check_queued(pool.vertex);
        }
        for ((pool, user), used) in used_by {
            let pool = &self.pools[pool];
            if pool.max_per_user.is_some() {
                let kept = pool.used_by.get(user).copied().unwrap_or_default();
                assert_eq!(kept, used, "pool {} has the wrong sum for {user}", pool.name);
            }
        }
    }

    fn check_queued(&self, vertex: VertexId) {
        let is_queued = self.tree.key(vertex).is_some();
        let has_queued_child = self.tree.first_key(vertex).is_some();
        assert_eq!(is_queued, has_queued_child, "a vertex must be queued just when a child is");
    }
}

impl Pool {
    /// Whether jobs may be submitted to it.
    pub(crate) fn takes_jobs(&self) -> bool {
        self.is_configured && !self.has_children
    }

    #[inline]
    fn facts(&self, cluster: &Scale) -> PoolFacts {
        PoolFacts {
            minimum_met: self.min_scale.map(|min| min.dominant(self.used)),
            priority: self.config.priority,
            dominant_share: cluster.dominant(self.used),
            weight: self.config.weight,
        }
    }
}

/// Fills in the settings that a pool takes from its parent.
fn inherit(config: &mut PoolConfig, parent: &PoolConfig) {
    config.order = config.order.or(parent.order);
    config.users = config.users.take().or_else(|| parent.users.clone());
    config.default_time = config.default_time.or(parent.default_time);
    config.max_time = config.max_time.or(parent.max_time);
    config.default_memory = config.default_memory.or(parent.default_memory);
    config.max_memory = config.max_memory.or(parent.max_memory);
    config.preempt_after = config.preempt_after.or(parent.preempt_after);
    config.half_life = config.half_life.or(parent.half_life);
    config.preemptable &= parent.preemptable;
}
