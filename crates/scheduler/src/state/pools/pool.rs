//! One pool, and the settings that it takes from its parent.

use foldhash::HashMap;
use rota_model::Name;
use rota_model::config::{Order, PoolConfig};

use crate::credit::Payments;
use crate::keys::{PoolId, UserId};
use crate::labels::common_labels;
use crate::load::{Load, Scale};
use crate::order::PoolFacts;
use crate::state::order_tree::VertexId;

/// In a pool's list of users, this is everyone.
const EVERYONE: &str = "*";

/// A group of users, or of other pools, that has a share of the cluster.
pub(crate) struct Pool {
    pub(crate) name: Name,
    pub(crate) parent: Option<PoolId>,
    pub(crate) vertex: VertexId,
    /// Its settings, with those that it inherits filled in.
    pub(crate) config: PoolConfig,
    /// False once it is gone from the configuration.
    pub(crate) is_configured: bool,
    pub(crate) has_children: bool,
    /// Whether everyone may submit to it.
    pub(crate) is_open: bool,
    pub(crate) order: Order,
    /// Its configured weight, or less while all its users also wait in other open pools.
    pub(crate) weight: f64,
    /// Measures loads against its minimum, if it has one.
    min_scale: Option<Scale>,
    pub(crate) max: Load,
    pub(crate) max_per_user: Option<Load>,
    /// What is granted in it and in the pools below it.
    pub(crate) used: Load,
    /// The same by user, kept only if `max_per_user` is set.
    pub(crate) used_by: HashMap<Name, Load>,
    /// How many jobs each user runs in it and below it, kept only if `max_running_per_user` is set.
    pub(crate) running_jobs_by: HashMap<UserId, u32>,
    /// Whether it, or a pool above it, sets `max_running_per_user`.
    pub(crate) limits_jobs: bool,
    /// The number of the last grant in it or below it, counting all grants from 1.
    pub(crate) last_grant: u64,
    pub(crate) payments: Payments,
    /// How many of its own accounts are active.
    pub(crate) active_accounts: u32,
    /// The sum of their weights.
    pub(crate) active_weight: f64,
    /// The dominant share up to which a long overdue job puts its user first. It is brought up to
    /// date only while the pool has such jobs.
    pub(crate) overdue_part: f64,
}

impl Pool {
    /// A pool that has yet to be given its settings.
    pub(super) fn new(name: Name, parent: Option<PoolId>, vertex: VertexId) -> Self {
        Self {
            name,
            parent,
            vertex,
            config: PoolConfig::default(),
            is_configured: false,
            has_children: false,
            is_open: true,
            order: Order::Fair,
            weight: 1.0,
            min_scale: None,
            max: Load::UNBOUNDED,
            max_per_user: None,
            used: Load::ZERO,
            used_by: HashMap::default(),
            running_jobs_by: HashMap::default(),
            limits_jobs: false,
            last_grant: 0,
            payments: Payments::default(),
            active_accounts: 0,
            active_weight: 0.0,
            overdue_part: 0.0,
        }
    }

    /// Takes up settings in which all that is inherited has been filled in. The sums by user are
    /// cleared, for the caller to make again.
    pub(super) fn apply(&mut self, config: PoolConfig, policy_order: Option<Order>) {
        let min = Load::new(config.min.floor(), 0);
        let max_per_user = Load::new(config.max_per_user.ceiling(), u64::MAX);
        self.order = config.order.or(policy_order).unwrap_or(Order::Fair);
        self.weight = config.weight;
        self.min_scale = (min != Load::ZERO).then(|| Scale::of(min));
        self.max = Load::new(config.max.ceiling(), u64::MAX);
        self.max_per_user = (max_per_user != Load::UNBOUNDED).then_some(max_per_user);
        self.used_by.clear();
        self.running_jobs_by.clear();
        self.config = config;
        self.is_open = self.admits(EVERYONE);
    }

    /// Whether jobs may be submitted to it.
    pub(crate) fn takes_jobs(&self) -> bool {
        self.is_configured && !self.has_children
    }

    /// Whether a user who is no admin may submit to it.
    pub(crate) fn admits(&self, user: &str) -> bool {
        let is_listed = |name: &Name| name == user || name == EVERYONE;
        self.config.users.as_ref().is_none_or(|users| users.iter().any(is_listed))
    }

    /// What its place among its siblings depends on, if it had `used`.
    #[inline]
    pub(crate) fn facts(&self, used: Load, cluster: &Scale) -> PoolFacts {
        PoolFacts {
            minimum_met: self.min_scale.map(|min| min.dominant(used)),
            priority: self.config.priority,
            dominant_share: cluster.dominant(used),
            weight: self.weight,
        }
    }
}

/// Fills in the settings that a pool takes from its parent.
pub(super) fn inherit(config: &mut PoolConfig, parent: &PoolConfig) {
    config.order = config.order.or(parent.order);
    config.users = config.users.take().or_else(|| parent.users.clone());
    config.require = common_labels(&config.require, &parent.require);
    config.default_time = config.default_time.or(parent.default_time);
    config.max_time = config.max_time.or(parent.max_time);
    config.max_grace = config.max_grace.or(parent.max_grace);
    config.default_memory = config.default_memory.or(parent.default_memory);
    config.max_memory = config.max_memory.or(parent.max_memory);
    config.preempt_after = config.preempt_after.or(parent.preempt_after);
    config.half_life = config.half_life.or(parent.half_life);
    config.preemptable &= parent.preemptable;
}
