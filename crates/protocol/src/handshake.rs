//! The first frame each way: who calls, what for, and whether they may.

use std::io;

use rota_model::Name;
use serde::{Deserialize, Serialize};

use crate::{Failure, Secret, Wire, failure};

/// The newest version of the protocol that this build speaks. It speaks every earlier one too.
pub const VERSION: u32 = 1;

#[derive(Debug, Serialize, Deserialize)]
pub struct Hello {
    pub version: u32,
    pub purpose: Purpose,
    /// A Unix socket needs none.
    pub proof: Option<Proof>,
    /// Only a router or a standby may set this.
    pub acting_for: Option<Caller>,
}

/// Decides which messages follow.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    Calls,
    Session,
    Agent { node: Name },
}

/// The ticket counts only if the credential is not known yet.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Proof {
    pub credential: Secret,
    pub ticket: Secret,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Welcome {
    /// The lower of the two sides' versions.
    pub version: u32,
    pub caller: Caller,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Caller {
    /// For an agent, its node.
    pub user: Name,
    pub role: Role,
}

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
    pub fn is_admin(&self) -> bool {
        self.role == Role::Admin
    }

    /// For what only the owner of a `thing`, or an admin, may do.
    pub fn may_act_on(&self, thing: impl std::fmt::Display, owner: &Name) -> Result<(), Failure> {
        match self.user == *owner || self.is_admin() {
            true => Ok(()),
            false => Err(failure!(
                Forbidden,
                "{thing} belongs to {owner}; only they or an admin may do this"
            )),
        }
    }
}

impl Hello {
    pub async fn receive(wire: &mut Wire) -> io::Result<Self> {
        wire.reader.receive_greeting().await
    }
}
