//! The first frame each way: who calls, what for, and whether they may.

use rota_model::Name;
use serde::{Deserialize, Serialize};

use crate::allocation::FromTask;
use crate::{Failure, Secret, failure};

/// The newest version of the protocol that this build speaks. It speaks every earlier one too.
pub const VERSION: u32 = 1;

/// The first frame from whoever connects. The answer is a [`Welcome`] or a [`Failure`].
#[derive(Debug, Serialize, Deserialize)]
pub struct Hello {
    pub version: u32,
    pub purpose: Purpose,
    /// Who is calling. On a Unix socket the kernel says, so there is none.
    pub proof: Option<Proof>,
    /// The caller whose requests these are. Only a router or a standby may set it.
    pub acting_for: Option<Caller>,
}

/// What a connection is for, which decides the messages that follow.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    Calls,
    Session,
    Agent {
        node: Name,
    },
    /// A task's, through its allocation's socket.
    Task(FromTask),
}

impl Purpose {
    /// What the peer must be allowed to do. Only a node's agent may pass on its tasks.
    pub fn of_peer(&self) -> Self {
        match self {
            Self::Task(from) => Self::Agent { node: from.node.clone() },
            other => other.clone(),
        }
    }
}

/// The secrets that show who is calling. The ticket counts only if the manager does not know the
/// credential yet.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Proof {
    pub credential: Secret,
    pub ticket: Secret,
}

/// The manager's answer to a [`Hello`] that it accepts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Welcome {
    /// The lower of the two sides' versions.
    pub version: u32,
    pub caller: Caller,
}

/// Who is at the other end of a connection, as the manager has established it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Caller {
    /// The user's name, or an agent's node.
    pub user: Name,
    pub role: Role,
    /// It is the manager's own knowledge, and is never sent.
    #[serde(skip)]
    pub basis: Basis,
}

/// What a caller's role rests on, so that it can be worked out again at each use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Basis {
    /// The word of the manager or of its standby. The role stands as it is.
    #[default]
    Vouched,
    /// An account of the manager's machine.
    Account,
    /// The credential with this digest: the caller's own, or that of a router which acts for them.
    Credential(blake3::Hash),
    /// A running task of theirs. It is never stored, since nothing may outlast the task.
    Task { by_admin: bool },
}

/// What a caller may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    User,
    Admin,
    Agent,
    /// On its own it may only watch the cluster's load. It does all else for one of its users.
    Router,
}

impl Caller {
    /// A caller whose role stands as it is.
    pub fn vouched(user: Name, role: Role) -> Self {
        Self { user, role, basis: Basis::Vouched }
    }

    pub fn is_admin(&self) -> bool {
        self.role == Role::Admin
    }

    /// Whether their jobs may use an admin's pools and nodes. A task's may go where its own could.
    pub fn submits_as_admin(&self) -> bool {
        self.is_admin() || self.basis == Basis::Task { by_admin: true }
    }

    /// Refuses anyone but the owner of `thing`, or an admin.
    pub fn may_act_on(&self, thing: impl std::fmt::Display, owner: &Name) -> Result<(), Failure> {
        if self.user == *owner || self.is_admin() {
            return Ok(());
        }
        Err(failure!(Forbidden, "{thing} belongs to {owner}; only they or an admin may do this"))
    }
}

#[cfg(feature = "connections")]
impl Hello {
    /// Reads the first frame of a connection, which may only be small.
    pub async fn receive(wire: &mut crate::Wire) -> std::io::Result<Self> {
        wire.reader.receive_greeting().await
    }
}
