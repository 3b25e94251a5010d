//! For the AccessActor.

use rota_model::{Name, Timestamp};
use rota_protocol::calls::CredentialView;
use rota_protocol::handshake::{Basis, Caller, Proof, Purpose, Role};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::actor_messages;
use crate::request::{Outcome, Reply};

/// What the AccessActor can be asked.
pub(crate) enum ToAccess {
    Issue(Credential, Outcome<()>),
    /// Finds out who a connection is. `acting_for` is the user whom a router or a standby speaks for.
    Admit {
        proof: Proof,
        purpose: Purpose,
        acting_for: Option<Caller>,
        reply: Outcome<Admission>,
    },
    /// For the role that someone has now. It is refused if their credential has ended.
    Check(Maker, Outcome<Caller>),
    List(Caller, Reply<Vec<CredentialView>>),
    Revoke(Caller, String, Outcome<()>),
    /// Ends the credential of this node, and any ticket that is for it alone.
    RevokeNode(Name, Outcome<()>),
}

actor_messages!(ToAccess);

/// A ticket or a credential, as it is stored.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Credential {
    /// Of its secret, which is not kept.
    pub(crate) digest: blake3::Hash,
    /// A user or a node. It is empty on a ticket for any agents, each of which names its own node.
    pub(crate) name: Name,
    pub(crate) role: Role,
    pub(crate) created_at: Timestamp,
    pub(crate) expires_at: Option<Timestamp>,
    /// Set on a ticket, which is good only for getting a credential.
    pub(crate) uses_left: Option<u32>,
    /// A router's users. `*` is everyone who is neither root nor an admin.
    pub(crate) acts_for: Vec<Name>,
    /// Who made it, or the ticket that it was traded for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) maker: Option<Maker>,
    /// It stands for its maker, and ends when their credential does. A login from an invitation does not.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_token: bool,
}

/// A caller, as kept with something of theirs that lasts.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Maker {
    pub(crate) user: Name,
    /// The role that they had then.
    pub(crate) role: Role,
    pub(crate) basis: Basis,
}

impl From<&Caller> for Maker {
    fn from(caller: &Caller) -> Self {
        Self { user: caller.user.clone(), role: caller.role, basis: caller.basis }
    }
}

/// Who a connection is.
pub struct Admission {
    pub caller: Caller,
    /// It closes when the caller's credential is revoked.
    pub revoked: watch::Receiver<()>,
}
