//! `[pools.NAME]`: who shares the cluster, and in what proportions.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::config::federation::FederationPolicy;
use crate::config::reservations::ReservationsConfig;
use crate::units::{Mib, Milli, Span};
use crate::{Amount, Invalid, Name, invalid, limits};

/// Takes the jobs that name no pool. It exists whether or not it is configured.
pub const DEFAULT_POOL: &str = "default";

const LARGEST_WEIGHT: f64 = 1e9;

/// The settings of one pool. Those that are unset are inherited, where the manual says so.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PoolConfig {
    pub weight: f64,
    /// Among siblings that have their minimum, a higher priority is served in full first.
    pub priority: i16,
    pub min: Bound,
    pub max: Bound,
    pub max_per_user: Bound,
    /// How many jobs of one user may have tasks running at once.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_running_per_user: Option<u32>,
    /// How many jobs one user may have waiting. See `Config::max_waiting`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_waiting_per_user: Option<u64>,
    /// The labels of the nodes that its jobs may run on. A value may list several, joined by `|`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub require: BTreeMap<Name, Name>,
    /// Unset, it follows the cluster's `policy`.
    pub order: Option<Order>,
    /// Who may submit. Unset, it is whoever may submit to the parent.
    pub users: Option<Vec<Name>>,
    pub default_time: Option<Span>,
    pub max_time: Option<Span>,
    /// The longest grace period that a job may ask for. See `Config::max_grace`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_grace: Option<Span>,
    pub default_memory: Option<Mib>,
    pub max_memory: Option<Mib>,
    /// Under its share this long, the pool takes the share back.
    pub preempt_after: Option<Span>,
    pub preemptable: bool,
    /// Counts its users' past use against them, fading at this rate.
    pub half_life: Option<Span>,
    /// Gives the pool a plan of its own, over its share of the cluster.
    pub reservations: Option<ReservationsConfig>,
    /// At a router, in place of the policy above it.
    pub federation: Option<FederationPolicy>,
}

impl Default for PoolConfig {
    fn default() -> Self {
        Self {
            weight: 1.0,
            priority: 0,
            min: Bound::default(),
            max: Bound::default(),
            max_per_user: Bound::default(),
            max_running_per_user: None,
            max_waiting_per_user: None,
            require: BTreeMap::new(),
            order: None,
            users: None,
            default_time: None,
            max_time: None,
            max_grace: None,
            default_memory: None,
            max_memory: None,
            preempt_after: None,
            preemptable: true,
            half_life: None,
            reservations: None,
            federation: None,
        }
    }
}

/// Which of a pool's jobs goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Order {
    Fair,
    Fifo,
    Deadline,
}

/// A floor or a ceiling on some of the resources.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Bound {
    pub cpus: Option<Milli>,
    pub memory: Option<Mib>,
    pub gpus: Option<Milli>,
}

impl Bound {
    /// The bound as a minimum, with none of a resource that is unset.
    pub fn floor(self) -> Amount {
        self.or(0)
    }

    /// The bound as a maximum, with no limit on a resource that is unset.
    pub fn ceiling(self) -> Amount {
        self.or(u64::MAX)
    }

    fn or(self, unset: u64) -> Amount {
        Amount {
            cpu_milli: self.cpus.map_or(unset, |cpus| cpus.0),
            memory_mib: self.memory.map_or(unset, |memory| memory.0),
            gpu_milli: self.gpus.map_or(unset, |gpus| gpus.0),
        }
    }
}

impl PoolConfig {
    /// An error comes with the key at fault.
    pub(super) fn validate(&self, name: &str) -> Result<(), (&'static str, Invalid)> {
        if name.split('.').any(str::is_empty) || name.split('.').count() > limits::POOL_DEPTH {
            let depth = limits::POOL_DEPTH;
            return Err(("", invalid!("a name is 1 to {depth} words, joined by single dots")));
        }
        check_weight(self.weight)?;
        if self.max_running_per_user == Some(0) {
            return Err((
                "max_running_per_user",
                invalid!("it is zero, so no job could run; raise it"),
            ));
        }
        if self.max_waiting_per_user == Some(0) {
            let cause = invalid!("it is zero, so no job could be submitted; raise it");
            return Err(("max_waiting_per_user", cause));
        }
        if self.require.iter().any(|(key, value)| key.is_empty() || value.is_empty()) {
            return Err((
                "require",
                invalid!("a label needs a name and a value, as in gpu = \"a100\""),
            ));
        }
        if !self.min.floor().fits_in(self.max.ceiling()) {
            return Err(("min", invalid!("it is above max; lower it or raise max")));
        }
        if self.default_time.zip(self.max_time).is_some_and(|(default, max)| default.0 > max.0) {
            return Err(("default_time", invalid!("it is above max_time; lower it")));
        }
        if self.default_memory.zip(self.max_memory).is_some_and(|(given, max)| given.0 > max.0) {
            return Err(("default_memory", invalid!("it is above max_memory; lower it")));
        }
        if let Some(Err((key, cause))) =
            self.reservations.as_ref().map(ReservationsConfig::validate)
        {
            return Err(("reservations", invalid!("{key}: {cause}")));
        }
        let spans = [
            ("default_time", self.default_time),
            ("max_time", self.max_time),
            ("half_life", self.half_life),
        ];
        match spans.iter().find(|(_, span)| span.is_some_and(|span| span.0.as_millis() == 0)) {
            Some(&(key, _)) => Err((key, invalid!("it is zero; leave it out instead"))),
            None => Ok(()),
        }
    }
}

pub(super) fn check_weight(weight: f64) -> Result<(), (&'static str, Invalid)> {
    if !(0.0..=LARGEST_WEIGHT).contains(&weight) {
        return Err(("weight", invalid!("it must be a number from 0 to a billion")));
    }
    Ok(())
}
