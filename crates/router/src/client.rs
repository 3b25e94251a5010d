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

/// The router's client of one member.
pub(crate) struct MemberClient {
    pub(crate) name: Name,
    pool: Mutex<ConnectionPool>,
    pub(crate) syncs: Semaphore,
}

/// The member's present login, and the idle connections that were made with it.
struct ConnectionPool {
    login: Login,
    /// How often the login has been replaced.
    generation: u64,
    /// By user. Those of the router itself are under `None`.
    idle: HashMap<Option<Name>, Vec<Client>>,
}

/// A connection that is out of the pool for one call.
struct TakenConnection {
    client: Client,
    /// The pool's, when it was taken.
    generation: u64,
}

impl MemberClient {
    pub(crate) fn new(name: Name, login: Login) -> Self {
        Self {
            name,
            pool: Mutex::new(ConnectionPool::new(login)),
            syncs: Semaphore::new(SYNCS_AT_ONCE),
        }
    }

    /// Makes later calls use another ticket.
    pub(crate) fn set_login(&self, login: Login) {
        self.pool().set_login(login);
    }

    /// Where to connect in the name of `user`, or with `None`, in the router's own.
    pub(crate) fn endpoint(&self, user: Option<&Name>) -> Endpoint {
        self.pool().endpoint(user)
    }

    /// Makes a call in the name of `user`, or with `None`, in the router's own.
    pub(crate) async fn call<C: Call>(
        &self,
        user: Option<&Name>,
        call: C,
    ) -> Result<C::Reply, Failure> {
        let mut connection = self.pool().take(user);
        let outcome = connection.client.call(call).await;
        self.pool().put_back(user, connection);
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

    fn pool(&self) -> MutexGuard<'_, ConnectionPool> {
        self.pool.lock().expect("nothing panics while it holds the connections")
    }
}

impl ConnectionPool {
    fn new(login: Login) -> Self {
        Self { login, generation: 0, idle: HashMap::new() }
    }

    fn set_login(&mut self, login: Login) {
        self.login = login;
        self.generation += 1;
        self.idle.clear();
    }

    fn endpoint(&self, user: Option<&Name>) -> Endpoint {
        let login = self.login.clone();
        match user {
            Some(user) => Endpoint::OnBehalf(login, Caller::vouched(user.clone(), Role::User)),
            None => Endpoint::Remote(login),
        }
    }

    /// An idle connection of this user's, or else a new one.
    fn take(&mut self, user: Option<&Name>) -> TakenConnection {
        let kept = self.idle.get_mut(&user.cloned()).and_then(Vec::pop);
        let mut client = kept.unwrap_or_else(|| Client::at(self.endpoint(user)));
        client.set_patience(PATIENCE);
        TakenConnection { client, generation: self.generation }
    }

    /// Keeps a connection for the next call. One from before the login was replaced is closed,
    /// since it would go on dialling with the old ticket.
    fn put_back(&mut self, user: Option<&Name>, connection: TakenConnection) {
        let kept = self.idle.entry(user.cloned()).or_default();
        if connection.generation == self.generation && kept.len() < IDLE_CONNECTIONS {
            kept.push(connection.client);
        }
    }
}

#[cfg(test)]
mod tests {
    use rota_protocol::tls::Identity;
    use rota_protocol::{Secret, Ticket};

    use super::*;

    fn new_login() -> Login {
        let fingerprint = Identity::generate().unwrap().fingerprint();
        Ticket { addresses: Vec::new(), fingerprint, secret: Secret::random() }.into()
    }

    #[test]
    fn a_connection_that_is_in_use_when_the_ticket_changes_is_not_used_again() {
        let mut pool = ConnectionPool::new(new_login());
        let old = pool.take(None);
        pool.set_login(new_login());
        pool.put_back(None, old);
        assert!(pool.idle[&None].is_empty());

        let new = pool.take(None);
        pool.put_back(None, new);
        assert_eq!(pool.idle[&None].len(), 1);
    }
}
