//! Providers as users see them, and what the outer system says of the jobs that carry their nodes.

use serde::{Deserialize, Serialize};

use crate::config::ProviderKind;
use crate::view::ResourcesView;
use crate::{Name, Timestamp};

/// One provider: a row of `rota providers`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub struct ProviderView {
    pub name: Name,
    pub kind: Option<ProviderKind>,
    /// What each of its nodes offers.
    pub size: ResourcesView,
    /// How many of its nodes have joined, and how many more have been asked for.
    pub nodes: u32,
    pub queued: u32,
    pub max_nodes: u32,
    /// How long a start is expected to take.
    pub start_time_s: f64,
    /// It stays after the provider works again.
    pub last_error: Option<String>,
    pub last_error_at: Option<Timestamp>,
    /// After a failure, it starts nothing until then.
    pub retry_at: Option<Timestamp>,
    pub starts: Vec<StartView>,
}

/// One node that has been asked for, until its outer job has ended.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub struct StartView {
    pub node: Name,
    pub state: StartState,
    pub asked_at: Timestamp,
    /// Slurm's job id, the pod's name, or the first line that a `start` command printed.
    pub outer_id: Option<String>,
    /// What the outer system says that it waits for.
    pub reason: Option<String>,
}

/// How far a start has come.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum StartState {
    #[default]
    Queued,
    Joined,
    Ending,
}

crate::enum_text::named_as_in_json!(StartState);

/// The Slurm job, the pod or the command that carries one node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OuterJob {
    pub node: Name,
    pub id: Option<String>,
    pub state: OuterState,
}

/// What the outer system says of an [`OuterJob`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum OuterState {
    /// It runs, or it waits, perhaps for a known reason.
    Alive { reason: Option<String> },
    /// It has ended, or can never run.
    Ended { cause: String },
}
