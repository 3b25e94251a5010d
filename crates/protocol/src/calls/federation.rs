use rota_model::Name;
use rota_model::view::ResourcesView;
use serde::{Deserialize, Serialize};

super::calls! {
    /// What a router asks of each member, several times a second.
    GetLoad {} -> Load;
    ListMembers {} -> Vec<MemberView>;
}

/// Of the nodes that are up.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Load {
    pub nodes: u64,
    pub capacity: ResourcesView,
    pub used: ResourcesView,
    pub pending_tasks: u64,
}

/// With the figures that it last gave.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct MemberView {
    pub name: Name,
    pub state: MemberState,
    /// Why it is not up.
    pub message: Option<String>,
    pub nodes: u64,
    pub capacity: ResourcesView,
    pub used: ResourcesView,
    pub pending_tasks: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum MemberState {
    Up,
    /// It gets no new work, and keeps what it has.
    #[default]
    Silent,
    /// It has been silent for `member_timeout`, and its work has gone elsewhere.
    Lost,
}
