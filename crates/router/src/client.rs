//! Calls to one member, each in the name of the user whom it is for.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use rota_client::Client;
use rota_federation::names;
use rota_model::Name;
use rota_protocol::calls::Call;
use rota_protocol::endpoint::Endpoint;
use rota_protocol::handshake::{Caller, Role};
use rota_protocol::{Code, Failure, Login};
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
    login: Mutex<Login>,
    idle: Mutex<IdleConnections>,
    pub(crate) syncs: Semaphore,
}

impl MemberClient {
    pub(crate) fn new(name: Name, login: Login) -> Self {
        Self {
            name,
            login: Mutex::new(login),
            idle: Mutex::default(),
            syncs: Semaphore::new(SYNCS_AT_ONCE),
        }
    }

    /// Has later calls go by another ticket.
    pub(crate) fn set_login(&self, login: Login) {
        *self.login.lock().expect("nothing panics while it holds the login") = login;
        self.idle().clear();
    }

    /// With no user, it is the router's own.
    pub(crate) fn endpoint(&self, user: Option<&Name>) -> Endpoint {
        let login = self.login.lock().expect("nothing panics while it holds the login").clone();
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
        names::qualify(&self.name, node)
    }

    /// A node or a rack, as this member knows it.
    pub(crate) fn localise(&self, place: &str) -> Name {
        names::localise(&self.name, place)
    }

    fn idle(&self) -> MutexGuard<'_, IdleConnections> {
        self.idle.lock().expect("nothing panics while it holds the connections")
    }
}
