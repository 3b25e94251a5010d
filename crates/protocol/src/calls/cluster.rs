//! Calls about the cluster as a whole: its manager, nodes, pools and use.

use rota_model::config::Slots;
use rota_model::provider::ProviderView;
use rota_model::usage::UsageKey;
use rota_model::view::{NodeView, PoolView, ResourcesView, TaskCounts};
use rota_model::{Epoch, JobId, Name, Timestamp};
use serde::{Deserialize, Serialize};

use super::call::calls;

calls! {
    /// Shows that the connection is alive.
    Ping {} -> ();

    /// Sums up the manager, its nodes and its jobs.
    GetStatus {} -> Status;

    /// Lists a page of nodes in order of name, or `only` one.
    ListNodes { after: Option<Name>, limit: usize, only: Option<Name> } -> Vec<NodeView>;

    /// Carries out an operator's order for one node.
    ChangeNode { node: Name, change: NodeChange } -> ();

    /// Says that a framework, whose session this is, has found a node to be faulty.
    ReportFault { session: JobId, node: Name, cause: String } -> ();

    /// Lists every pool.
    ListPools {} -> Vec<PoolView>;

    /// Lists the providers, each with the nodes that it has been asked for.
    ListProviders {} -> Vec<ProviderView>;

    /// Turns safe mode, in which nothing is granted, on or off.
    SetSafeMode { on: bool } -> ();

    /// Gives the configuration in force, as TOML.
    ShowConfig {} -> String;

    /// Has the manager read its configuration file again.
    ReloadConfig {} -> ();

    /// Stops the manager. It is refused while tasks run, unless `kill` cancels their jobs first.
    Shutdown { kill: bool } -> ();

    /// Sums what each user asked for and used in each pool, over a span of time.
    Usage {
        from: Timestamp,
        to: Timestamp,
        /// What each row is for. Empty is each user and pool.
        by: Vec<UsageKey>,
        /// The zone in which months begin. Unset, it is UTC.
        tz: Option<String>,
        user: Option<Name>,
        /// With the pools below it.
        pool: Option<Name>,
    } -> Vec<UsageRow>;

    /// The same for each period between the edges. The answer may be a little old.
    UsageOverTime { edges: Vec<Timestamp> } -> Vec<Vec<UsageRow>>;
}

/// An operator's order for a node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum NodeChange {
    /// It gets no new tasks, and keeps those that it has.
    Drain { reason: Option<String> },
    /// Undoes a drain or a ban.
    #[default]
    Resume,
    /// Its tasks are requeued, and it may not come back until it is resumed.
    Ban { reason: Option<String> },
    /// Replaces the operator's limits on its slots.
    Limit(Slots),
    /// Forgets a node that is lost or banned.
    Remove,
}

/// The cluster at a glance: the answer to `rota status`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub struct Status {
    pub manager: ManagerStatus,
    pub nodes: NodeCounts,
    /// What the nodes that are up have in all.
    pub capacity: ResourcesView,
    /// What the draining nodes have besides. They take no new work, but may still run some.
    pub draining_capacity: ResourcesView,
    pub jobs: TaskCounts,
}

/// The process that leads the cluster, and how to reach it.
#[derive(Clone, Debug, Default, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub struct ManagerStatus {
    pub pid: u32,
    pub version: String,
    pub epoch: Epoch,
    pub safe_mode: bool,
    /// It has restarted, and some nodes have not reported yet.
    pub recovering: bool,
    pub addresses: Vec<String>,
    pub web_url: Option<String>,
    /// Set if an earlier release has dropped jobs, whose use before this time is not known.
    pub usage_since: Option<Timestamp>,
}

/// How many nodes are in each state.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub struct NodeCounts {
    pub up: u64,
    pub draining: u64,
    pub lost: u64,
    pub banned: u64,
    /// Of those that are up, how many are connected and take work.
    pub ready: u64,
}

/// What one user's tasks in one pool asked for and used.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub struct UsageRow {
    /// Such as `2027-03`, if the rows are by month.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub month: Option<String>,
    pub user: Name,
    pub pool: Name,
    pub tasks: u64,
    pub cpu_requested_s: f64,
    pub cpu_used_s: f64,
    pub memory_requested_mib_s: f64,
    /// Each task's peak, for as long as it ran.
    pub memory_used_mib_s: f64,
    pub gpu_requested_s: f64,
}
