//! Calls to one member, each in the name of the user whom it is for.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use rota_client::Client;
use rota_model::Name;
use rota_protocol::calls::Call;
use rota_protocol::endpoint::Endpoint;
use rota_protocol::handshake::{Caller, Role};
use rota_protocol::tls::Identity;
use rota_protocol::{Code, Failure, Login, Ticket};
use tokio::sync::Semaphore;

/// Connections that are kept open for each user.
const IDLE_CONNECTIONS: usize = 8;
/// Parts that may be synchronised with one member at once.
const SYNCS_AT_ONCE: usize = 32;
/// Just enough to dial once more, if a kept connection has closed.
const PATIENCE: Duration = Duration::from_millis(1);

/// Idle connections by user. Those of the router itself are under `None`.
type IdleConnections = HashMap<Option<Name>, Vec<Client>>;

/// The router's client of one member.
pub(crate) struct MemberClient {
    pub(crate) name: Name,
    login: Login,
    idle: Mutex<IdleConnections>,
    pub(crate) syncs: Semaphore,
}

impl MemberClient {
    /// The credential is worked out, and not stored, so that every standby has the same.
    pub(crate) fn new(name: Name, ticket: Ticket, router: &Identity) -> Self {
        let credential = router.secret_for(ticket.secret.digest().as_bytes());
        let login = Login { ticket, credential };
        Self { name, login, idle: Mutex::default(), syncs: Semaphore::new(SYNCS_AT_ONCE) }
    }

    /// With no user, it is the router's own.
    pub(crate) fn endpoint(&self, user: Option<&Name>) -> Endpoint {
        let login = self.login.clone();
        match user {
            Some(user) => Endpoint::OnBehalf(login, Caller::vouched(user.clone(), Role::User)),
            None => Endpoint::Remote(login),
        }
    }

    /// With no user, the call is the router's own.
    pub(crate) async fn call<C: Call>(
        &self,
        user: Option<&Name>,
        call: C,
    ) -> Result<C::Reply, Failure> {
        let kept = self.idle().get_mut(&user.cloned()).and_then(Vec::pop);
        let mut client = kept.unwrap_or_else(|| Client::at(self.endpoint(user)));
        client.set_patience(PATIENCE);
        let outcome = client.call(call).await;

        let mut idle = self.idle();
        let kept = idle.entry(user.cloned()).or_default();
        if kept.len() < IDLE_CONNECTIONS {
            kept.push(client);
        }
        outcome.map_err(|failure| self.attribute(failure))
    }

    /// Names the member in its failure. The router itself was reached, so its own client must not
    /// take the failure for an outage.
    pub(crate) fn attribute(&self, failure: Failure) -> Failure {
        let code = match failure.code {
            Code::Unreachable | Code::Unauthenticated => Code::Unavailable,
            code => code,
        };
        Failure::new(code, format!("member {}: {}", self.name, failure.message))
    }

    /// The name in the federation of one of this member's nodes.
    pub(crate) fn qualify(&self, node: &str) -> Name {
        format!("{}/{node}", self.name).into()
    }

    /// A node or a rack, as this member knows it.
    pub(crate) fn localise(&self, place: &str) -> Name {
        let local = place.strip_prefix(self.name.as_str()).and_then(|rest| rest.strip_prefix('/'));
        local.unwrap_or(place).into()
    }

    fn idle(&self) -> MutexGuard<'_, IdleConnections> {
        self.idle.lock().expect("nothing panics while it holds the connections")
    }
}

/// The member that a node's name in the federation begins with.
pub(crate) fn member_of(node: &str) -> &str {
    node.split('/').next().unwrap_or_default()
}

/// Whether a member's failure may pass by itself.
pub(crate) fn is_temporary(failure: &Failure) -> bool {
    matches!(failure.code, Code::Unavailable | Code::SafeMode)
}
