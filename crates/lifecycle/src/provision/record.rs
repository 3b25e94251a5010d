//! What is remembered of a start.

use rota_model::config::ProviderConfig;
use rota_model::{Name, Timestamp};
use serde::{Deserialize, Serialize};

/// What is stored of a start. It is stored before the outer system hears of it, so that no outer
/// job is ever unknown to a restarted manager.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StartRecord {
    pub node: Name,
    pub provider: Name,
    /// With it the outer job can be ended even if the provider is no longer configured.
    pub config: ProviderConfig,
    pub asked_at: Timestamp,
    /// The outer system has taken it.
    pub is_submitted: bool,
    pub outer_id: Option<String>,
    pub has_joined: bool,
}
