//! Calls between a router and its members, and about them.

use rota_model::ask::{Gang, Shape};
use rota_model::view::ResourcesView;
use rota_model::{Amount, JobId, Name};
use serde::{Deserialize, Serialize};

use super::call::calls;

calls! {
    /// Says how busy a member is. A router calls each of its own several times a second.
    GetLoad {} -> Load;

    /// Says how much room a member has for each of these kinds of work.
    GetRoom { classes: Vec<WorkClass> } -> Vec<Room>;

    /// Has a part of a router's job end so many of its units that wait, so that they can start
    /// elsewhere. It answers once that is stored.
    GiveBack { job: JobId, units: u64 } -> ();

    /// Says that the router has stored all that it needs of these parts.
    ReleaseParts { jobs: Vec<JobId> } -> ();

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

/// Tasks, or gangs, that are alike in all that decides where they could run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct WorkClass {
    pub user: Name,
    pub pool: Name,
    pub shape: Shape,
    pub gang: Option<Gang>,
    pub exclude: Vec<Name>,
}

impl WorkClass {
    /// What one task, or one whole gang, holds.
    pub fn unit_amount(&self) -> Amount {
        self.shape.resources.amount.times(self.gang.map_or(1, |gang| gang.size.into()))
    }
}

/// How many units of one [`WorkClass`] a member could run at once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Room {
    /// Beside what runs there now.
    pub now: u64,
    /// If nothing else did, on the nodes that take work and those that its providers could start.
    pub when_idle: u64,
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
