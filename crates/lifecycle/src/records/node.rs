//! What is remembered of a node.

use rota_model::config::Slots;
use rota_model::node::NodeSpec;
use rota_model::{Epoch, Name, Timestamp};
use rota_protocol::agent::Runs;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// A node as its agent last reported it, and what admins have done to it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeRecord {
    pub spec: NodeSpec,
    pub runs: Runs,
    /// The release of its agent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<Name>,
    /// Nil until an agent has reported.
    pub agent: Uuid,
    pub keeper: Uuid,
    /// It was given up, for silence or by a ban, and has not joined since.
    pub lost: bool,
    /// The epoch in which it, or its keeper, was last lost.
    pub lost_work_in: Epoch,
    /// Why it is drained.
    pub drained: Option<String>,
    /// Set if no admin drained it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drained_for: Option<Evidence>,
    /// Why it is banned.
    pub banned: Option<String>,
    pub slot_limits: Slots,
    /// Set if it is transient.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stay: Option<StayRecord>,
}

/// How long a transient node stays.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StayRecord {
    /// When its tasks will be told to stop.
    pub ends_at: Option<Timestamp>,
    /// It leaves when it is idle.
    pub may_end_early: bool,
}

/// What a node is drained for, if that is automatic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Evidence {
    /// Its health check fails. It is resumed when that passes.
    HealthCheck,
    /// Its launches, its prolog or its epilog failed, or frameworks reported it. An admin resumes it.
    Failures,
}

impl NodeRecord {
    /// A node that has not reported yet. It counts as lost, since it has nothing to lose.
    pub fn unreported(name: Name) -> Self {
        Self { spec: NodeSpec { name, ..NodeSpec::default() }, lost: true, ..Self::default() }
    }

    pub(crate) fn has_reported(&self) -> bool {
        !self.agent.is_nil()
    }

    pub(crate) fn set_drained(&mut self, reason: Option<String>, evidence: Option<Evidence>) {
        self.drained = reason;
        self.drained_for = evidence;
    }

    /// Whether it is lost or banned.
    pub(crate) fn is_gone(&self) -> bool {
        self.lost || self.banned.is_some()
    }
}
