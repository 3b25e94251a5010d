//! The socket by which a task reaches its manager, as its job's submitter and with no login.
//!
//! Each allocation has an address of its own on each of its nodes. One listener in the agent serves
//! them all, so a task that never calls costs nothing.

use std::fmt;
use std::str::FromStr;

use rota_model::{JobId, Name, TaskIndex};
use serde::{Deserialize, Serialize};

/// The variable that holds a task's [`AllocationSocket`].
pub const SOCKET_VARIABLE: &str = "ROTA_ALLOCATION";
/// The variable that holds the submitter's [`manager_names`]. A router's tasks lack it, since their
/// socket leads to a member, where jobs have other ids.
pub const STANDS_FOR_VARIABLE: &str = "ROTA_ALLOCATION_FOR";

/// The values of `ROTA_HOME` and `ROTA_SOCKET`, which choose a manager, as one text.
pub fn manager_names(home: &[u8], socket: &[u8]) -> Vec<u8> {
    [home, b":", socket].concat()
}

/// One attempt of one task, under its own manager's ids.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct AttemptId {
    pub job: JobId,
    pub task: TaskIndex,
    pub attempt: u32,
}

/// The address of an allocation's socket on one node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AllocationSocket {
    /// The agent's listener, in Linux's abstract namespace.
    pub listener: String,
    pub attempt: AttemptId,
}

impl AllocationSocket {
    /// That of the task which this process is part of.
    pub fn from_env() -> Option<Self> {
        std::env::var(SOCKET_VARIABLE).ok()?.parse().ok()
    }
}

impl fmt::Display for AllocationSocket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let AttemptId { job, task, attempt } = self.attempt;
        write!(f, "{}/{job}/{task}/{attempt}", self.listener)
    }
}

impl FromStr for AllocationSocket {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut parts = text.splitn(4, '/');
        let mut next = || parts.next().unwrap_or_default();
        let listener = next().to_owned();
        let attempt =
            AttemptId { job: next().parse()?, task: next().parse()?, attempt: next().parse()? };
        Ok(Self { listener, attempt })
    }
}

/// A connection from a task. The task names its attempt, and its agent adds what it knows itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FromTask {
    pub attempt: AttemptId,
    /// It is for a framework's session, and not for calls.
    pub is_session: bool,
    pub node: Name,
    /// Whose process it is. `None` if that is the agent's own account, which it runs tasks as.
    pub account: Option<Name>,
}
