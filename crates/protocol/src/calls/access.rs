//! Calls that give and take back access to the cluster.

use std::time::Duration;

use rota_model::{Name, Timestamp};
use serde::{Deserialize, Serialize};

use super::call::calls;
use crate::handshake::Role;
use crate::{Secret, Ticket};

calls! {
    /// Makes a ticket for a user. With no user it is for agents, or for a router if it `acts_for`
    /// anyone.
    Invite {
        user: Option<Name>,
        admin: bool,
        acts_for: Vec<Name>,
        uses: u32,
        expires: Duration,
    } -> Ticket;

    /// Makes a credential of the caller's own, for the REST API or a browser.
    IssueToken { expires: Option<Duration>, single_use: bool } -> Secret;

    /// Lists the caller's credentials and tickets. An admin sees everyone's.
    ListCredentials {} -> Vec<CredentialView>;

    /// Ends a credential or a ticket, by its [`CredentialView::id`].
    RevokeCredential { id: String } -> ();
}

/// A credential or a ticket, without its secret.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CredentialView {
    pub id: String,
    /// A user, or an agent's node. An agents' ticket has none.
    pub name: Name,
    pub role: Role,
    pub created_at: Timestamp,
    pub expires_at: Option<Timestamp>,
    /// How many more times a ticket may be used. A credential has `None`.
    pub uses_left: Option<u32>,
    /// The users for whom a router may act.
    pub acts_for: Vec<Name>,
}
