use std::time::Duration;

use rota_model::{Name, limits};
use rota_protocol::calls::{CredentialView, Invite, IssueToken, ListCredentials, RevokeCredential};
use rota_protocol::handshake::{Caller, Role};
use rota_protocol::{Failure, Secret, Ticket, failure};

use super::{Serve, admins_only};
use crate::Cluster;
use crate::access::{Credential, ToAccess};
use crate::cluster::ask;

impl Serve for Invite {
    async fn serve(self, cluster: &Cluster, caller: &Caller) -> Result<Ticket, Failure> {
        admins_only(caller)?;
        if cluster.addresses().is_empty() {
            return Err(failure!(
                Refused,
                "the manager is not on the network; start it with --listen ADDR"
            ));
        }
        let is_plain = |name: &Name| {
            !name.is_empty()
                && name.len() <= limits::NAME_BYTES
                && !name.contains(|it: char| it.is_control() || it.is_whitespace())
        };
        let (name, role) = match self.user {
            None if self.acts_for.iter().any(|user| user == "root") => return Err(not_for_root()),
            None if !self.acts_for.is_empty() => (Name::default(), Role::Router),
            None if cluster.federation().is_some() => {
                return Err(failure!(
                    Refused,
                    "a router has no nodes; invite the agent at a member"
                ));
            }
            None => (Name::default(), Role::Agent),
            Some(user) if user == "root" => return Err(not_for_root()),
            Some(user) if !is_plain(&user) => {
                return Err(failure!(Invalid, "{user:?} cannot name a user; use no spaces"));
            }
            Some(user) => (user, if self.admin { Role::Admin } else { Role::User }),
        };
        if self.uses == 0 {
            return Err(failure!(
                Invalid,
                "a ticket with no uses is good for nothing; use --uses 1 or more"
            ));
        }
        let holder = (Caller { user: name, role }, self.acts_for);
        let secret = issue(cluster, holder, Some(self.expires), Some(self.uses)).await?;
        Ok(Ticket {
            addresses: cluster.addresses(),
            fingerprint: cluster.identity.fingerprint(),
            secret,
        })
    }
}

fn not_for_root() -> Failure {
    failure!(Refused, "no ticket stands for root; name another account")
}

impl Serve for IssueToken {
    async fn serve(self, cluster: &Cluster, caller: &Caller) -> Result<Secret, Failure> {
        issue(cluster, (caller.clone(), Vec::new()), self.expires, self.single_use.then_some(1))
            .await
    }
}

async fn issue(
    cluster: &Cluster,
    (Caller { user: name, role }, acts_for): (Caller, Vec<Name>),
    expires: Option<Duration>,
    uses_left: Option<u32>,
) -> Result<Secret, Failure> {
    let (secret, created_at) = (Secret::random(), cluster.clock.wall());
    let expires_at = expires.map(|span| created_at + span);
    let credential = Credential {
        digest: secret.digest(),
        name,
        role,
        created_at,
        expires_at,
        uses_left,
        acts_for,
    };
    ask(&cluster.access, |reply| ToAccess::Issue(credential, reply)).await??;
    Ok(secret)
}

impl Serve for ListCredentials {
    async fn serve(
        self,
        cluster: &Cluster,
        caller: &Caller,
    ) -> Result<Vec<CredentialView>, Failure> {
        ask(&cluster.access, |reply| ToAccess::List(caller.clone(), reply)).await
    }
}

impl Serve for RevokeCredential {
    async fn serve(self, cluster: &Cluster, caller: &Caller) -> Result<(), Failure> {
        ask(&cluster.access, |reply| ToAccess::Revoke(caller.clone(), self.id, reply)).await?
    }
}
