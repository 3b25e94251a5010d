//! The things that have calendars.

use std::collections::BTreeMap;

use rota_model::config::{Config, PoolConfig};
use rota_model::{Amount, Name};

use crate::labels::common_labels;

/// Something whose room is limited, and can be promised.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Subject {
    Node(Name),
    /// A pool's `max`.
    Pool(Name),
    /// A pool's `max_per_user`, for one user.
    UserInPool {
        pool: Name,
        user: Name,
    },
    /// A user's own `max`, across all pools.
    User(Name),
}

/// A limit on what a pool, or one user in it, is granted at once.
#[derive(Clone, Debug)]
pub struct Ceiling {
    pub subject: Subject,
    pub limit: Amount,
}

/// Every ceiling over one user's work in a pool: that pool's, those of the pools above it, and the
/// user's own.
pub fn ceilings_of(config: &Config, pool: &str, user: &Name) -> Vec<Ceiling> {
    let mut ceilings = Vec::new();
    for (pool, settings) in lineage(config, pool) {
        let limit = settings.max.ceiling();
        if limit != Amount::UNBOUNDED {
            ceilings.push(Ceiling { subject: Subject::Pool(pool.clone()), limit });
        }
        let limit = settings.max_per_user.ceiling();
        if limit != Amount::UNBOUNDED {
            let subject = Subject::UserInPool { pool: pool.clone(), user: user.clone() };
            ceilings.push(Ceiling { subject, limit });
        }
    }
    let limit = config.users.get(user).map_or(Amount::UNBOUNDED, |settings| settings.max.ceiling());
    if limit != Amount::UNBOUNDED {
        ceilings.push(Ceiling { subject: Subject::User(user.clone()), limit });
    }
    ceilings
}

/// The labels that a node needs for work that requires `labels` and is in `pool`.
pub fn labels_in_pool(
    config: &Config,
    pool: &str,
    labels: &BTreeMap<Name, Name>,
) -> BTreeMap<Name, Name> {
    lineage(config, pool)
        .fold(labels.clone(), |labels, (_, settings)| common_labels(&labels, &settings.require))
}

/// Those of a pool and the pools above it that are configured.
fn lineage<'a>(config: &'a Config, pool: &str) -> impl Iterator<Item = (&'a Name, &'a PoolConfig)> {
    let names = std::iter::successors(Some(pool), |name| Some(name.rsplit_once('.')?.0));
    names.filter_map(|name| config.pools.get_key_value(name))
}
