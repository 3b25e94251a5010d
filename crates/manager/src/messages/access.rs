//! For the AccessActor.

use rota_model::{Name, Timestamp};
use rota_protocol::calls::CredentialView;
use rota_protocol::handshake::{Caller, Proof, Purpose, Role};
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
    List(Caller, Reply<Vec<CredentialView>>),
    Revoke(Caller, String, Outcome<()>),
}

actor_messages!(ToAccess);

/// A ticket or a credential, as it is stored.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Credential {
    /// Of its secret, which is not kept.
    pub(crate) digest: blake3::Hash,
    /// A user or a node. It is empty on a ticket for agents, each of which names its own node.
    pub(crate) name: Name,
    pub(crate) role: Role,
    pub(crate) created_at: Timestamp,
    pub(crate) expires_at: Option<Timestamp>,
    /// Set on a ticket, which is good only for getting a credential.
    pub(crate) uses_left: Option<u32>,
    /// A router's users. `*` is everyone who is neither root nor an admin.
    pub(crate) acts_for: Vec<Name>,
}

/// Who a connection is.
pub struct Admission {
    pub caller: Caller,
    /// It closes when the caller's credential is revoked.
    pub revoked: watch::Receiver<()>,
}
