//! `[nodes]`, `[slots]` and `[locality]`: which machines take work, how much, and near what.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::units::{Milli, Span};
use crate::{Invalid, Name, invalid};

/// Which nodes may join, and how many may be drained without an admin.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct NodesConfig {
    /// If it is not empty, only these may join.
    pub allow: Vec<Name>,
    pub deny: Vec<Name>,
    /// The part of the nodes in service, from 0 to 1, that automatic drains may take.
    pub max_auto_drained: Milli,
}

/// One whole, in thousandths.
const WHOLE: u64 = 1000;

impl Default for NodesConfig {
    fn default() -> Self {
        Self { allow: Vec::new(), deny: Vec::new(), max_auto_drained: Milli(WHOLE / 2) }
    }
}

impl NodesConfig {
    /// An error comes with the key at fault.
    pub(super) fn validate(&self) -> Result<(), (&'static str, Invalid)> {
        if self.max_auto_drained.0 > WHOLE {
            return Err(("max_auto_drained", invalid!("it must be from 0 to 1, as in 0.25")));
        }
        Ok(())
    }

    /// It is rounded up, so that a cluster of one node can be drained too.
    pub fn most_auto_drained(&self, nodes: u64) -> u64 {
        (nodes * self.max_auto_drained.0).div_ceil(WHOLE)
    }

    pub fn admits(&self, node: &Name) -> bool {
        !self.deny.contains(node) && (self.allow.is_empty() || self.allow.contains(node))
    }
}

/// Slots by type, such as `map = 8`.
pub type Slots = BTreeMap<Name, u64>;

/// How many slots of each type the nodes have, and may fill.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SlotsConfig {
    /// The slots that a node has, by its number of CPUs.
    pub by_cpus: BTreeMap<u64, Slots>,
    /// How many of its slots a node may fill, by its number of CPUs.
    pub limit_by_cpus: BTreeMap<u64, Slots>,
    /// The same, for a node that has no row.
    pub default_limit: Slots,
}

impl SlotsConfig {
    /// The exact row, or else row 1 for each CPU. `None` if a table is given and has neither.
    pub fn offered(&self, cpus: u64) -> Option<Slots> {
        if self.by_cpus.is_empty() {
            return Some(Slots::new());
        }
        self.by_cpus.get(&cpus).cloned().or_else(|| {
            let per_cpu = self.by_cpus.get(&1)?.iter();
            Some(per_cpu.map(|(kind, count)| (kind.clone(), count.saturating_mul(cpus))).collect())
        })
    }

    pub fn limit(&self, cpus: u64, kind: &str) -> Option<u64> {
        let row = self.limit_by_cpus.get(&cpus).and_then(|row| row.get(kind));
        row.or_else(|| self.default_limit.get(kind)).copied()
    }
}

/// How long an ask waits for a place that it prefers.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LocalityConfig {
    /// How long an ask waits for a preferred node before it accepts that node's rack.
    pub node_wait: Span,
    /// How much longer it waits before it accepts any node.
    pub rack_wait: Span,
}

impl Default for LocalityConfig {
    fn default() -> Self {
        Self { node_wait: Span::secs(0), rack_wait: Span::secs(0) }
    }
}
