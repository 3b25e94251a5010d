//! Users, and their accounts: one for each pool that they have used.

use rota_model::config::UserConfig;
use rota_model::{Moment, Name};

use crate::credit::Credit;
use crate::keys::{PoolId, UserId};
use crate::load::{Load, WaitingLoad};
use crate::prediction::RunHistory;
use crate::state::order_tree::VertexId;

/// One user, across all pools.
pub(crate) struct User {
    pub(crate) weight: f64,
    /// The most that they may use in all pools together.
    pub(crate) max: Option<Load>,
    /// What they use in all pools together, kept only if `max` is set.
    pub(crate) used: Load,
    /// In how many pools that are open to everyone they wait.
    pub(crate) open_pools_waited_in: u32,
}

/// One user in one pool.
pub(crate) struct Account {
    pub(crate) user: Name,
    pub(crate) user_id: UserId,
    pub(crate) pool: PoolId,
    pub(crate) vertex: VertexId,
    /// The user's weight, divided among the open pools in which they wait.
    pub(crate) weight: f64,
    pub(crate) used: Load,
    /// How many of its sessions have grants.
    pub(crate) running_jobs: u32,
    /// What its demands could use now, beyond `used`.
    pub(crate) waiting: WaitingLoad,
    /// How many of its demands could use anything now.
    pub(crate) waiting_demands: u32,
    /// The fading mean of its dominant share, as of `past_share_at`.
    pub(crate) past_share: f64,
    pub(crate) past_share_at: Moment,
    pub(crate) credit: Credit,
    /// It is in the list of earners.
    pub(crate) is_listed_as_earner: bool,
    pub(crate) runs: RunHistory,
    /// Its runs or its past use have changed since the driver last took them.
    pub(crate) is_unsaved: bool,
    /// Since when its next unit has been within its share, and not granted.
    pub(crate) starved_since: Option<Moment>,
    /// When it may next put a job ahead of every share, as a last resort.
    pub(crate) next_last_resort: Moment,
}

impl User {
    pub(crate) fn new(config: Option<&UserConfig>) -> Self {
        let usual = UserConfig::default();
        let config = config.unwrap_or(&usual);
        let max = Load::new(config.max.ceiling(), u64::MAX);
        Self {
            weight: config.weight,
            max: (max != Load::UNBOUNDED).then_some(max),
            used: Load::ZERO,
            open_pools_waited_in: 0,
        }
    }
}

impl Account {
    pub(crate) fn new(
        user: Name,
        user_id: UserId,
        pool: PoolId,
        vertex: VertexId,
        now: Moment,
    ) -> Self {
        Self {
            user,
            user_id,
            pool,
            vertex,
            weight: 1.0,
            used: Load::ZERO,
            running_jobs: 0,
            waiting: WaitingLoad::default(),
            waiting_demands: 0,
            past_share: 0.0,
            past_share_at: now,
            credit: Credit::default(),
            is_listed_as_earner: false,
            runs: RunHistory::default(),
            is_unsaved: false,
            starved_since: None,
            next_last_resort: now,
        }
    }

    /// Whether it has grants, or waits for any.
    pub(crate) fn is_active(&self) -> bool {
        self.running_jobs > 0 || self.waiting_demands > 0
    }
}
