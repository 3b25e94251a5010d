//! Calls about tickets and credentials.

use rota_model::{Name, limits};
use rota_protocol::calls::{CredentialView, Invite, IssueToken, ListCredentials, RevokeCredential};
use rota_protocol::handshake::{Caller, Role};
use rota_protocol::{Failure, Secret, Ticket, failure};

use super::rights::admins_only;
use crate::manager::{CallKind, Serve, Services};
use crate::messages::{Credential, ToAccess};
use crate::request::request;

impl Serve for Invite {
    const KIND: CallKind = CallKind::Change;

    async fn serve(self, services: &Services, caller: &Caller) -> Result<Ticket, Failure> {
        admins_only(caller)?;
        let addresses = services.settings.addresses();
        if addresses.is_empty() {
            return Err(failure!(
                Refused,
                "the manager is not on the network; start it with --listen ADDR"
            ));
        }
        let (name, role) = invitee(&self, services)?;
        if self.uses == 0 {
            return Err(failure!(
                Invalid,
                "a ticket with no uses is good for nothing; use --uses 1 or more"
            ));
        }
        let secret = Secret::random();
        let now = services.settings.clock.wall();
        let ticket = Credential {
            digest: secret.digest(),
            name,
            role,
            created_at: now,
            expires_at: Some(now + self.expires),
            uses_left: Some(self.uses),
            acts_for: self.acts_for,
            maker: Some(caller.into()),
            is_token: false,
        };
        request(&services.access, |reply| ToAccess::Issue(ticket, reply)).await??;
        Ok(Ticket { addresses, fingerprint: services.identity.fingerprint(), secret })
    }
}

/// Whom a ticket stands for. One for agents or for a router has no name.
fn invitee(invite: &Invite, services: &Services) -> Result<(Name, Role), Failure> {
    let not_for_root = || failure!(Refused, "no ticket stands for root; name another account");
    let is_plain = |name: &Name| {
        let has_blank = name.contains(|letter: char| letter.is_control() || letter.is_whitespace());
        !name.is_empty() && name.len() <= limits::NAME_BYTES && !has_blank
    };
    match &invite.user {
        None if invite.acts_for.iter().any(|user| user == "root") => Err(not_for_root()),
        None if !invite.acts_for.is_empty() => Ok((Name::default(), Role::Router)),
        None if !services.backend.has_own_nodes() => {
            Err(failure!(Refused, "a router has no nodes; invite the agent at a member"))
        }
        None => Ok((Name::default(), Role::Agent)),
        Some(user) if user == "root" => Err(not_for_root()),
        Some(user) if !is_plain(user) => {
            Err(failure!(Invalid, "{user:?} cannot name a user; use no spaces"))
        }
        Some(user) => Ok((user.clone(), if invite.admin { Role::Admin } else { Role::User })),
    }
}

impl Serve for IssueToken {
    const KIND: CallKind = CallKind::Change;

    async fn serve(self, services: &Services, caller: &Caller) -> Result<Secret, Failure> {
        let secret = Secret::random();
        let now = services.settings.clock.wall();
        let token = Credential {
            digest: secret.digest(),
            name: caller.user.clone(),
            role: caller.role,
            created_at: now,
            expires_at: self.expires.map(|lifetime| now + lifetime),
            uses_left: self.single_use.then_some(1),
            acts_for: Vec::new(),
            maker: Some(caller.into()),
            is_token: true,
        };
        request(&services.access, |reply| ToAccess::Issue(token, reply)).await??;
        Ok(secret)
    }
}

impl Serve for ListCredentials {
    const KIND: CallKind = CallKind::Question;

    async fn serve(
        self,
        services: &Services,
        caller: &Caller,
    ) -> Result<Vec<CredentialView>, Failure> {
        request(&services.access, |reply| ToAccess::List(caller.clone(), reply)).await
    }
}

impl Serve for RevokeCredential {
    const KIND: CallKind = CallKind::Change;

    async fn serve(self, services: &Services, caller: &Caller) -> Result<(), Failure> {
        request(&services.access, |reply| ToAccess::Revoke(caller.clone(), self.id, reply)).await?
    }
}
