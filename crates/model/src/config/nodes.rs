//! `[nodes]`, `[slots]` and `[locality]`: which machines take work, how much, and near what.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Name;
use crate::units::Span;

/// Which nodes may join.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct NodesConfig {
    /// If it is not empty, only these may join.
    pub allow: Vec<Name>,
    pub deny: Vec<Name>,
}

impl NodesConfig {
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
