//! The shares of the live pools and their users.

use rota_model::config::Config;
use rota_model::view::{BoundView, PoolView};
use rota_model::{Amount, Moment, Name};

use crate::Scheduler;
use crate::load::Load;
use crate::pools::{Pool, Pools};
use crate::shares::{Claim, shares};

pub(crate) struct Shares {
    pub(crate) pools: Vec<Load>,
    pub(crate) accounts: Vec<Load>,
}

/// Each configured pool's share of `capacity` if every one of them wanted it all, parents first.
pub fn entitlements(config: &Config, capacity: Amount) -> Vec<(Name, Amount)> {
    let (pools, everything) = (Pools::new(config).pools, Load::new(capacity, 0));
    let wants = |pool: &Pool| !pool.has_children && config.pools.contains_key(&pool.name);
    let claims: Vec<_> =
        pools.iter().map(|pool| claim(pool, everything.times(wants(pool).into()))).collect();
    pools
        .into_iter()
        .zip(shares(everything, &claims))
        .map(|(pool, share)| (pool.name, share.amount()))
        .collect()
}

fn claim(pool: &Pool, demand: Load) -> Claim {
    let (weight, priority, min) =
        (pool.config.weight, pool.config.priority, pool.config.min.floor());
    Claim { parent: pool.parent, weight, priority, min: Load::new(min, 0), max: pool.max, demand }
}

impl Scheduler {
    pub(crate) fn shares(&self) -> Shares {
        let pools = self.pools.pools.iter().map(|pool| claim(pool, Load::ZERO));
        let accounts = self.pools.accounts.iter().map(|account| Claim {
            parent: Some(account.pool),
            weight: 1.0,
            priority: 0,
            min: Load::ZERO,
            max: (self.pools.lineage(account.pool))
                .find_map(|pool| self.pools.pools[pool].max_per_user)
                .unwrap_or(Load::UNBOUNDED),
            demand: account.used + self.within_reach(account.waiting),
        });
        let claims: Vec<_> = pools.chain(accounts).collect();
        let mut pools = shares(self.nodes.capacity(), &claims);
        let accounts = pools.split_off(self.pools.pools.len());
        Shares { pools, accounts }
    }

    /// Leaves out what no node has, which would otherwise shrink the whole share to nothing.
    fn within_reach(&self, load: Load) -> Load {
        let capacity = self.nodes.capacity();
        Load(std::array::from_fn(|part| if capacity.0[part] == 0 { 0 } else { load.0[part] }))
    }

    /// The configured pools, and others while they have work, by name.
    pub fn pools(&mut self, now: Moment) -> Vec<PoolView> {
        self.refresh_ranks(now);
        let mut demands: Vec<_> = self.pools.pools.iter().map(|pool| pool.used).collect();
        for account in &self.pools.accounts {
            self.pools.lineage(account.pool).for_each(|pool| demands[pool] += account.waiting);
        }
        let mut views: Vec<_> = (self.pools.pools.iter().zip(demands).zip(self.shares().pools))
            .filter(|((pool, demand), _)| pool.configured || *demand != Load::ZERO)
            .map(|((pool, demand), share)| PoolView {
                name: pool.name.clone(),
                weight: pool.config.weight,
                min: BoundView::of(pool.config.min),
                max: BoundView::of(pool.config.max),
                share: share.amount().into(),
                used: pool.used.amount().into(),
                demand: demand.amount().into(),
            })
            .collect();
        views.sort_by(|a, b| a.name.cmp(&b.name));
        views
    }
}
