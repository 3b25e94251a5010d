//! `[users.NAME]`: one user's weight and limit, across all pools.

use serde::{Deserialize, Serialize};

use crate::Invalid;
use crate::config::pools::{Bound, check_weight};

/// The settings of one user. A user who has none gets the defaults.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct UserConfig {
    /// Their claim against the other users of each pool.
    pub weight: f64,
    /// The most that they may use in all pools together.
    pub max: Bound,
}

impl Default for UserConfig {
    fn default() -> Self {
        Self { weight: 1.0, max: Bound::default() }
    }
}

impl UserConfig {
    /// An error comes with the key at fault.
    pub(super) fn validate(&self) -> Result<(), (&'static str, Invalid)> {
        check_weight(self.weight)
    }
}
