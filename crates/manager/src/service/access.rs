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
        if cluster.addresses.is_empty() {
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
            None => (Name::default(), Role::Agent),
            Some(user) if user == "root" => {
                return Err(failure!(Refused, "no ticket stands for root; name another account"));
            }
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
        let secret = issue(cluster, name, role, Some(self.expires), Some(self.uses)).await?;
        Ok(Ticket {
            addresses: cluster.addresses.clone(),
            fingerprint: cluster.identity.fingerprint(),
            secret,
        })
    }
}

impl Serve for IssueToken {
    async fn serve(self, cluster: &Cluster, caller: &Caller) -> Result<Secret, Failure> {
        issue(cluster, caller.user.clone(), caller.role, self.expires, self.single_use.then_some(1))
            .await
    }
}

async fn issue(
    cluster: &Cluster,
    name: Name,
    role: Role,
    expires: Option<Duration>,
    uses_left: Option<u32>,
) -> Result<Secret, Failure> {
    let (secret, created_at) = (Secret::random(), cluster.clock.wall());
    let expires_at = expires.map(|span| created_at + span);
    let credential =
        Credential { digest: secret.digest(), name, role, created_at, expires_at, uses_left };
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
