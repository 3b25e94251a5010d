//! Asking ahead of time for resources between an arrival and a deadline.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::config::PlanningAgent;
use crate::units::Milli;
use crate::{Amount, Name, ReservationId, Run, Timestamp};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ReservationRequest {
    /// For people to know it by.
    pub name: String,
    /// A time that has passed means now.
    pub arrival: Timestamp,
    pub deadline: Timestamp,
    pub order: StageOrder,
    pub stages: Vec<Stage>,
    /// The allocation repeats at this period until it is cancelled.
    pub period: Option<Duration>,
    /// Books in this pool's plan, if it has one.
    pub pool: Option<Name>,
    /// In place of the plan's own.
    pub agent: Option<PlanningAgent>,
}

/// `count` containers of one size, each for `duration`. Those of a gang start together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Stage {
    pub container: Amount,
    pub count: u64,
    pub gang: u64,
    pub duration: Duration,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum StageOrder {
    /// Exactly one of the stages.
    Any,
    /// Every stage, overlapping or not.
    All,
    /// Each stage after the one before.
    #[default]
    Order,
    /// The same, with no instant between them at which nothing is held.
    OrderNoGap,
}

/// The first of these that applies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum RefusalReason {
    Window,
    Capacity,
    InstantQuota,
    AverageQuota,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum ReservationState {
    #[default]
    Planned,
    Active,
    Ended,
    Cancelled,
    /// The cluster shrank, and it fitted nowhere else before its deadline.
    Dropped,
}

crate::view::named_as_in_json!(StageOrder, RefusalReason, ReservationState);

/// A booking, or the refusal of one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub struct ReservationView {
    /// Null for a refusal or a dry run.
    pub id: Option<ReservationId>,
    pub accepted: bool,
    pub accepted_at: Option<Timestamp>,
    pub name: String,
    pub user: Name,
    pub pool: Option<Name>,
    pub state: Option<ReservationState>,
    pub start: Option<Timestamp>,
    pub end: Option<Timestamp>,
    pub deadline: Timestamp,
    pub period_s: Option<f64>,
    /// With a period, the first repeat.
    pub allocation: Vec<RunView>,
    pub reason: Option<RefusalReason>,
    pub message: Option<String>,
    /// For a refusal, the first deadline that would be accepted.
    pub earliest_deadline: Option<Timestamp>,
    /// Each move, update or drop, and its cause.
    pub history: Vec<ReservationChange>,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(default)]
pub struct RunView {
    pub start: Timestamp,
    pub end: Timestamp,
    pub cpus: Milli,
    pub memory_mib: u64,
    pub gpus: Milli,
}

impl ReservationView {
    /// Whether it is planned or active.
    pub fn is_live(&self) -> bool {
        matches!(self.state, Some(ReservationState::Planned | ReservationState::Active))
    }
}

impl From<Run> for RunView {
    fn from(Run { start, end, amount }: Run) -> Self {
        let Amount { cpu_milli, memory_mib, gpu_milli } = amount;
        Self {
            start: Timestamp(start),
            end: Timestamp(end),
            cpus: Milli(cpu_milli),
            memory_mib,
            gpus: Milli(gpu_milli),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub struct ReservationChange {
    pub at: Timestamp,
    pub kind: ChangeKind,
    pub message: String,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum ChangeKind {
    #[default]
    Updated,
    Moved,
    /// The cluster has shrunk below what is booked for its time, which is too far off to replan yet.
    AtRisk,
    Dropped,
    /// It was cancelled, or given back.
    Closed,
}
