use std::time::Duration;

use rota_model::{Name, Timestamp};
use serde::{Deserialize, Serialize};

use crate::handshake::Role;
use crate::{Secret, Ticket};

super::calls! {
    /// With no user, the ticket is for agents, or for a router if it `acts_for` anyone.
    Invite { user: Option<Name>, admin: bool, acts_for: Vec<Name>, uses: u32, expires: Duration } -> Ticket;
    /// A credential of the caller's own, for the REST API or a browser.
    IssueToken { expires: Option<Duration>, single_use: bool } -> Secret;
    /// An admin sees everyone's.
    ListCredentials {} -> Vec<CredentialView>;
    RevokeCredential { id: String } -> ();
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CredentialView {
    pub id: String,
    /// A user, or an agent's node. An agents' ticket has none.
    pub name: Name,
    pub role: Role,
    pub created_at: Timestamp,
    pub expires_at: Option<Timestamp>,
    /// Set for a ticket.
    pub uses_left: Option<u32>,
    /// A router's users.
    pub acts_for: Vec<Name>,
}
