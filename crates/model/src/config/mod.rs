//! The cluster's one TOML file. Every key is optional, and an unknown key is an error.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::units::{Mib, Span};
use crate::{Invalid, invalid};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// Silence before a node counts as lost.
    pub node_timeout: Span,
    /// Silence before a framework's session ends.
    pub session_timeout: Span,
    /// From SIGTERM to SIGKILL.
    pub kill_grace: Span,
    /// How long a finished job is remembered.
    pub keep_jobs: Span,
    /// How many finished jobs are remembered; the oldest go first.
    pub keep_jobs_count: usize,
    /// A node's stored output; that of finished jobs goes, oldest first.
    pub keep_logs: Mib,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            node_timeout: Span::secs(30),
            session_timeout: Span::secs(120),
            kill_grace: Span::secs(10),
            keep_jobs: Span::secs(30 * 24 * 60 * 60),
            keep_jobs_count: 1_000_000,
            keep_logs: Mib(10 * 1024),
        }
    }
}

impl FromStr for Config {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let config: Self = toml::from_str(text).map_err(|error| invalid!("{error}"))?;
        config.validate()?;
        Ok(config)
    }
}

impl Config {
    fn validate(&self) -> Result<(), Invalid> {
        for (key, timeout) in
            [("node_timeout", self.node_timeout), ("session_timeout", self.session_timeout)]
        {
            if timeout.0.as_millis() < 100 {
                return Err(invalid!("{key} is {timeout}; it must be at least 100ms"));
            }
        }
        Ok(())
    }
}
