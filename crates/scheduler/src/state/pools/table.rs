//! The lists of pools, users and accounts, and how they follow the configuration.

use std::collections::BTreeMap;

use foldhash::HashMap;
use rota_model::config::{Config, DEFAULT_POOL, Order, Policy, PoolConfig, UserConfig};
use rota_model::{Moment, Name};

use crate::keys::{AccountId, PoolId, UserId};
use crate::load::{Load, Scale};
use crate::state::accounts::{Account, User};
use crate::state::order_tree::{OrderTree, ROOT};
use crate::state::pools::pool::{Pool, inherit};

/// Every pool, user and account, with what each uses and its place in the order.
#[derive(Default)]
pub(crate) struct Pools {
    /// A parent comes before its children.
    pub(crate) pools: Vec<Pool>,
    pool_ids: HashMap<Name, PoolId>,
    pub(crate) users: Vec<User>,
    user_ids: HashMap<Name, UserId>,
    user_configs: BTreeMap<Name, UserConfig>,
    pub(crate) accounts: Vec<Account>,
    account_ids: HashMap<(PoolId, UserId), AccountId>,
    /// The accounts that wait with nothing running, whose turns change without their doing. Some
    /// may have ceased to since.
    pub(super) earners: Vec<AccountId>,
    pub(super) earners_checked_at: Option<Moment>,
    pub(super) grants_made: u64,
    /// The time at which the order was last brought up to date.
    pub(crate) now: Moment,
    /// The accounts that are marked as unsaved.
    pub(crate) unsaved: Vec<AccountId>,
    pub(crate) tree: OrderTree,
    /// Measures loads against the cluster's capacity, as it was when the order was last refreshed.
    pub(crate) cluster: Scale,
    /// The order of a pool that sets none, if the cluster's policy is not the default.
    pub(super) policy_order: Option<Order>,
    pub(crate) any_preempts: bool,
    pub(super) any_has_half_life: bool,
    any_limits_jobs: bool,
    pub(super) any_has_max: bool,
    /// Whether any pool sets `max_per_user`, or any user a `max`.
    pub(super) any_limits_users: bool,
    /// Whether some user waited in several open pools when the weights were last worked out.
    pub(super) any_weight_is_divided: bool,
    pub(super) weights_are_stale: bool,
    /// When every account's key was last worked out. It is `None` when they are all out of date.
    pub(super) refreshed_at: Option<Moment>,
}

impl Pools {
    pub(crate) fn new(config: &Config) -> Self {
        let mut pools = Self::default();
        pools.configure(config);
        pools
    }

    /// Takes up a new configuration. The sums by user must then be made again, by
    /// [`Self::recount_users`].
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
        self.user_configs = config.users.clone();
        for (name, &id) in &self.user_ids {
            self.users[id] = User::new(config.users.get(name));
        }

        self.any_preempts = self.pools.iter().any(|pool| pool.config.preempt_after.is_some());
        self.any_has_half_life = self.pools.iter().any(|pool| pool.config.half_life.is_some());
        self.any_has_max = self.pools.iter().any(|pool| pool.max != Load::UNBOUNDED);
        self.any_limits_jobs = self.pools.iter().any(|pool| pool.limits_jobs);
        self.any_limits_users = self.pools.iter().any(|pool| pool.max_per_user.is_some())
            || config.users.values().any(|user| User::new(Some(user)).max.is_some());
        self.refreshed_at = None;
    }

    /// Gives a pool its own settings. Its parent must have been given its settings first.
    fn apply(&mut self, id: PoolId, mut config: PoolConfig) {
        let mut limits_jobs = config.max_running_per_user.is_some();
        if let Some(parent) = self.pools[id].parent.map(|parent| &self.pools[parent]) {
            inherit(&mut config, &parent.config);
            limits_jobs |= parent.limits_jobs;
        }
        self.pools[id].apply(config, self.policy_order);
        self.pools[id].limits_jobs = limits_jobs;
    }

    /// The configured pool of this name.
    pub(crate) fn find(&self, name: &str) -> Option<PoolId> {
        self.pool_ids.get(name).copied().filter(|&id| self.pools[id].is_configured)
    }

    pub(crate) fn find_user(&self, name: &str) -> Option<&User> {
        self.user_ids.get(name).map(|&id| &self.users[id])
    }

    /// The pool of this name. It is made, with its ancestors, if it is new: a stored job may name
    /// one that is no longer configured.
    fn pool_id(&mut self, name: &str) -> PoolId {
        if let Some(&id) = self.pool_ids.get(name) {
            return id;
        }
        let parent = name.rsplit_once('.').map(|(parent, _)| self.pool_id(parent));
        let vertex = self.tree.add(parent.map_or(ROOT, |parent| self.pools[parent].vertex), None);
        let id = self.pools.len();
        self.pool_ids.insert(name.into(), id);
        self.pools.push(Pool::new(name.into(), parent, vertex));
        self.refreshed_at = None;
        self.apply(id, PoolConfig::default());
        id
    }

    fn user_id(&mut self, name: &Name) -> UserId {
        if let Some(&id) = self.user_ids.get(name) {
            return id;
        }
        let id = self.users.len();
        self.user_ids.insert(name.clone(), id);
        self.users.push(User::new(self.user_configs.get(name)));
        id
    }

    /// The user's account in the pool, which is opened if there is none.
    pub(crate) fn account_id(&mut self, pool: &str, user: &Name, now: Moment) -> AccountId {
        let pool = self.pool_id(pool);
        let user_id = self.user_id(user);
        if let Some(&id) = self.account_ids.get(&(pool, user_id)) {
            return id;
        }
        let id = self.accounts.len();
        self.account_ids.insert((pool, user_id), id);
        let vertex = self.tree.add(self.pools[pool].vertex, None);
        let account = Account::new(user.clone(), user_id, pool, vertex, now);
        if self.accounts.len() == 1 {
            // The first account had no rival, and so no key of its own.
            self.refreshed_at = None;
        }
        self.accounts.push(Account { weight: self.users[user_id].weight, ..account });
        id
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

    /// Whether `max_running_per_user` applies to the account.
    #[inline]
    pub(crate) fn limits_jobs(&self, account: AccountId) -> bool {
        self.any_limits_jobs && self.pool_of(account).limits_jobs
    }

    /// The two sibling pools, one above each account, whose order decides between the accounts.
    /// There are none if both are in one pool.
    pub(crate) fn deciding_pools(
        &self,
        first: AccountId,
        second: AccountId,
    ) -> Option<(PoolId, PoolId)> {
        self.pools_above(first).find_map(|own| {
            let is_sibling = |&other: &PoolId| {
                other != own && self.pools[other].parent == self.pools[own].parent
            };
            Some((own, self.pools_above(second).find(is_sibling)?))
        })
    }
}
