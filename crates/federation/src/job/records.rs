//! What a router stores of a job, beyond what any manager does.

use std::collections::{BTreeMap, BTreeSet};

use rota_model::{JobId, Name, TaskIndex, TaskSet};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// Which members have a job's work. It is stored before any of that is sent.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Spread {
    /// The member that gets whatever cannot be split.
    pub home: Option<Name>,
    /// How many tasks each member has been given, and has not given back.
    pub handed: BTreeMap<Name, u64>,
    /// By the key under which each is submitted.
    pub parts: BTreeMap<Uuid, Part>,
    /// A framework's session at each member: its handle, and its id there.
    pub sessions: BTreeMap<Name, (Uuid, JobId)>,
}

/// Some of a job's tasks, which are a job of their own at a member.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Part {
    pub member: Name,
    pub tasks: TaskSet,
    /// Its id at the member. While that is unset, the member may or may not have it.
    pub job: Option<JobId>,
    /// Those of its tasks that the member has given back. They may be in another part by now.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub taken_back: BTreeSet<TaskIndex>,
}

/// A part that was given up. It is cancelled when its member is next heard from.
#[derive(Clone, Serialize, Deserialize)]
pub struct Orphan {
    pub user: Name,
    pub pool: Option<Name>,
    pub key: Uuid,
}
