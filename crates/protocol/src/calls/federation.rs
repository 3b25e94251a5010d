//! Calls between a router and its members, and about them.

use rota_model::Name;
use rota_model::view::ResourcesView;
use serde::{Deserialize, Serialize};

use super::call::calls;

calls! {
    /// Says how busy a member is. A router calls each of its own several times a second.
    GetLoad {} -> Load;

    /// Lists a router's members.
    ListMembers {} -> Vec<MemberView>;
}

/// How busy a member is. Only its nodes that are up are counted.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Load {
    pub nodes: u64,
    pub capacity: ResourcesView,
    pub used: ResourcesView,
    pub pending_tasks: u64,
    /// What its providers would have with every node that they may start.
    pub on_demand: ResourcesView,
}

/// A member as its router sees it, with the figures that it last gave.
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

/// Whether a member answers its router.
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
