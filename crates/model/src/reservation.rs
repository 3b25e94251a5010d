//! Asking ahead of time for resources between an arrival and a deadline.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::config::PlanningAgent;
use crate::units::Milli;
use crate::{Amount, Invalid, Name, ReservationId, Run, Timestamp, invalid, limits};

/// What a user asks to have reserved: some stages of work, within a window of time.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ReservationRequest {
    /// A name for people to know it by.
    pub name: String,
    /// The earliest start. A time that has passed means now.
    pub arrival: Timestamp,
    pub deadline: Timestamp,
    pub order: StageOrder,
    pub stages: Vec<Stage>,
    /// The allocation repeats at this period until it is cancelled.
    pub period: Option<Duration>,
    /// Books in this pool's plan, if it has one.
    pub pool: Option<Name>,
    /// The algorithm that chooses its times, in place of the plan's own.
    pub agent: Option<PlanningAgent>,
    /// What each stage needs of its nodes, in the order of `stages`. A stage with none needs nothing.
    pub constraints: Vec<Constraints>,
    pub purpose: Purpose,
}

/// What one stage needs beyond the size of its containers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Constraints {
    /// Named resources, for each container.
    pub named: BTreeMap<Name, u64>,
    /// Labels that its nodes must have. A value may list alternatives: `A100|H100`.
    pub require: BTreeMap<Name, Name>,
    /// Nodes and racks that it must not use.
    pub exclude: Vec<Name>,
    /// Exactly this many of a gang's containers on each node, and the remainder on the last.
    pub per_node: Option<u32>,
    /// The pool whose ceilings it counts against, in place of the request's.
    pub pool: Option<Name>,
    /// For a deadline, the number that the stage's jobs carry.
    #[doc(hidden)]
    pub group: u32,
}

/// A reservation as a user names it: by its id, or by the name of one that is live.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, schemars::JsonSchema)]
#[serde(untagged)]
pub enum IdOrName {
    Id(ReservationId),
    Name(String),
}

impl FromStr for IdOrName {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if text.is_empty() || text.len() > limits::NAME_BYTES {
            return Err(invalid!(
                "give a reservation's id, or a name of 1 to {} bytes",
                limits::NAME_BYTES
            ));
        }
        Ok(text.parse().map_or_else(|_| Self::Name(text.to_owned()), Self::Id))
    }
}

/// The one reservation among `ids`, which are those of the live ones that have `name`.
pub fn only_one_named(name: &str, ids: &[ReservationId]) -> Result<ReservationId, Invalid> {
    match ids {
        [] => Err(invalid!("no live reservation is named {name:?}; see `rota reservations`")),
        [id] => Ok(*id),
        [first, second, ..] => {
            Err(invalid!("reservations {first} and {second} are both named {name:?}; give the id"))
        }
    }
}

/// What a reservation is for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Purpose {
    /// Room for whichever jobs its owner submits to it.
    #[default]
    Room,
    /// The deadline of one job or pipeline. With `retries`, its room stays clear while a task runs.
    #[doc(hidden)]
    Deadline { retries: bool },
    /// Keeping nodes clear from the arrival to the deadline: those named, or with no names all of
    /// them. The request has no stages, and its name is the reason.
    Maintenance { nodes: Vec<Name> },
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

/// Which of a request's stages are booked, and how they may lie in time.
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

/// Why a request was refused. It is the first of these that applies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum RefusalReason {
    /// The window is too short for the work, or longer than the period.
    Window,
    /// There is no room, even without the quotas.
    Capacity,
    /// The user would hold too much of the plan at some instant.
    InstantQuota,
    /// The user would hold too much of the plan on average.
    AverageQuota,
}

/// Where an accepted reservation is in its life.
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

crate::enum_text::named_as_in_json!(StageOrder, RefusalReason, ReservationState);

/// A booking, or the refusal of one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub struct ReservationView {
    /// The reservation's id. It is null for a refusal or a dry run.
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
    /// What it holds over time. With a period, that is the first repeat.
    pub allocation: Vec<RunView>,
    /// The nodes that it lies on. They may change until it begins. Maintenance of all nodes lists none.
    pub nodes: Vec<Name>,
    /// For each of `nodes`, when it first and last holds something there. Maintenance has none.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub node_times: Vec<Stretch>,
    /// It keeps its nodes clear of all work, and its name is the reason.
    pub maintenance: bool,
    /// The cluster has changed so that it may not be kept. `message` says why.
    pub at_risk: bool,
    pub reason: Option<RefusalReason>,
    pub message: Option<String>,
    /// For a refusal, the first deadline that would be accepted.
    pub earliest_deadline: Option<Timestamp>,
    /// Each move, update or drop, and its cause.
    pub history: Vec<ReservationChange>,
}

/// A stretch of time.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(default)]
pub struct Stretch {
    pub start: Timestamp,
    pub end: Timestamp,
}

/// What a reservation holds over one stretch of time.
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

/// One entry in a reservation's history.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub struct ReservationChange {
    pub at: Timestamp,
    pub kind: ChangeKind,
    pub message: String,
}

/// What happened to a reservation after it was accepted.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum ChangeKind {
    #[default]
    Updated,
    Moved,
    /// The cluster has changed so that some of it has no room, and it was neither moved nor dropped.
    AtRisk,
    Dropped,
    /// It was cancelled, or given back.
    Closed,
}
