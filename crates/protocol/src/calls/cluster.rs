use rota_model::config::Slots;
use rota_model::view::{NodeView, PoolView};
use rota_model::{Name, Timestamp};
use serde::{Deserialize, Serialize};

super::calls! {
    /// Shows that the connection is alive.
    Ping {} -> ();
    GetStatus {} -> Status;
    /// By name.
    ListNodes { after: Option<Name>, limit: usize, only: Option<Name> } -> Vec<NodeView>;
    ChangeNode { node: Name, change: NodeChange } -> ();
    ListPools {} -> Vec<PoolView>;
    SetSafeMode { on: bool } -> ();
    /// The configuration in force, as TOML.
    ShowConfig {} -> String;
    ReloadConfig {} -> ();
    /// Refused while tasks run, unless `kill` cancels their jobs first.
    Shutdown { kill: bool } -> ();
    Usage { from: Timestamp, to: Timestamp } -> Vec<UsageRow>;
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum NodeChange {
    Drain {
        reason: Option<String>,
    },
    #[default]
    Resume,
    /// Its tasks are requeued, and it may not come back until it is resumed.
    Ban {
        reason: Option<String>,
    },
    /// Replaces the operator's limits on its slots.
    Limit(Slots),
    /// Forgets a node that is lost or banned.
    Remove,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub struct Status {
    pub manager: ManagerStatus,
    pub nodes: NodeCounts,
    /// Of the nodes that are up.
    pub capacity: rota_model::view::ResourcesView,
    pub jobs: rota_model::view::TaskCounts,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub struct ManagerStatus {
    pub pid: u32,
    pub version: String,
    pub epoch: rota_model::Epoch,
    pub safe_mode: bool,
    /// It has restarted, and some nodes have not reported yet.
    pub recovering: bool,
    pub addresses: Vec<String>,
    pub web_url: Option<String>,
}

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

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub struct UsageRow {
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
