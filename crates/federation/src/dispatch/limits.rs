//! The router's own limits on pools and users, which bind across all members.
//!
//! A unit counts from when it is handed out, since its member may start it at any moment.

use std::collections::BTreeMap;

use rota_model::config::{Bound, Config};
use rota_model::{Amount, Name};
use rota_protocol::calls::WorkClass;

/// What is at the members, for each pool and each user.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Usage(BTreeMap<Holder, Held>);

/// A pool with those below it, a user, or a user within such a pool.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Holder {
    pool: Option<Name>,
    user: Option<Name>,
}

/// The sums are wider than amounts, since a job that waits for a node may ask for any size.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Held {
    amount: [u128; 3],
    jobs: u64,
}

/// How many more units of a class may go out, and the limit that says so.
pub(super) struct Allowance {
    pub(super) units: u64,
    /// As it is written in the configuration.
    pub(super) key: Option<String>,
}

impl Usage {
    /// Counts `more` units of a job that had `open` at members before.
    pub(super) fn add(&mut self, class: &WorkClass, open: u64, more: u64) {
        for holder in holders(class).filter(|_| more > 0) {
            let held = self.0.entry(holder).or_default();
            held.jobs += u64::from(open == 0);
            for (sum, each) in held.amount.iter_mut().zip(class.unit_amount().to_array()) {
                *sum += u128::from(each) * u128::from(more);
            }
        }
    }

    /// Takes away a job, which has `open` units at members.
    pub(super) fn subtract(&mut self, class: &WorkClass, open: u64) {
        for holder in holders(class).filter(|_| open > 0) {
            let held = self.0.get_mut(&holder).expect("only what was added is subtracted");
            held.jobs -= 1;
            for (sum, each) in held.amount.iter_mut().zip(class.unit_amount().to_array()) {
                *sum -= u128::from(each) * u128::from(open);
            }
            if held.jobs == 0 {
                self.0.remove(&holder);
            }
        }
    }

    /// The CPUs that a user has at the members, in thousandths.
    pub(super) fn cpus_of(&self, user: &Name) -> u128 {
        self.held(None, Some(user)).amount[0]
    }

    /// `counts_as_new` is whether `max_running_per_user` would count the job as one more.
    pub(super) fn allowance(
        &self,
        config: &Config,
        class: &WorkClass,
        counts_as_new: bool,
    ) -> Allowance {
        let user = &class.user;
        let mut least = Allowance { units: u64::MAX, key: None };
        let mut bind = |units: u64, key: &dyn Fn() -> String| {
            if units < least.units {
                least = Allowance { units, key: Some(key()) };
            }
        };
        let unit = class.unit_amount();
        for name in lineage(&class.pool) {
            let Some(pool) = config.pools.get(&name) else { continue };
            let of_pool = self.held(Some(&name), None);
            let of_user = self.held(Some(&name), Some(user));
            bind(of_pool.units_below(pool.max, unit), &|| format!("pools.{name}.max"));
            bind(of_user.units_below(pool.max_per_user, unit), &|| {
                format!("pools.{name}.max_per_user")
            });
            let is_at_most = |most: u32| of_user.jobs >= most.into();
            if counts_as_new && pool.max_running_per_user.is_some_and(is_at_most) {
                bind(0, &|| format!("pools.{name}.max_running_per_user"));
            }
        }
        if let Some(own) = config.users.get(user) {
            let in_all = self.held(None, Some(user));
            bind(in_all.units_below(own.max, unit), &|| format!("users.{user}.max"));
        }
        least
    }

    fn held(&self, pool: Option<&Name>, user: Option<&Name>) -> Held {
        let holder = Holder { pool: pool.cloned(), user: user.cloned() };
        self.0.get(&holder).copied().unwrap_or_default()
    }
}

impl Held {
    /// How many more units of this size stay within the bound.
    fn units_below(self, bound: Bound, unit: Amount) -> u64 {
        let mut units = u64::MAX;
        let parts = bound.ceiling().to_array().into_iter().zip(unit.to_array());
        for ((ceiling, each), held) in parts.zip(self.amount) {
            if ceiling < u64::MAX && each > 0 {
                // The limit may have been lowered since.
                units = units.min(u128::from(ceiling).saturating_sub(held) as u64 / each);
            }
        }
        units
    }
}

/// A pool, and each one above it.
fn lineage(pool: &str) -> impl Iterator<Item = Name> {
    std::iter::successors(Some(pool), |name| Some(name.rsplit_once('.')?.0)).map(Name::from)
}

/// All those whom a class's units count against.
fn holders(class: &WorkClass) -> impl Iterator<Item = Holder> {
    let user = Some(class.user.clone());
    let in_all = Holder { pool: None, user: user.clone() };
    let in_pools = lineage(&class.pool).map(Some).flat_map(move |pool| {
        [Holder { pool: pool.clone(), user: None }, Holder { pool, user: user.clone() }]
    });
    in_pools.chain([in_all])
}
