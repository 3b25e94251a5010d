//! Calls to one member, each in the name of the user that it is for.

use std::collections::HashMap;
use std::sync::Mutex;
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
const IDLE: usize = 8;
/// Jobs that may be asking after their parts at once.
const VISITS: usize = 32;

pub(crate) struct Link {
    pub(crate) name: Name,
    login: Login,
    idle: Mutex<HashMap<Option<Name>, Vec<Client>>>,
    pub(crate) visits: Semaphore,
}

impl Link {
    /// The credential is worked out, and not stored, so every standby has the same.
    pub(super) fn new(name: Name, ticket: Ticket, router: &Identity) -> Self {
        let credential = router.secret_for(ticket.secret.digest().as_bytes());
        Self {
            name,
            login: Login { ticket, credential },
            idle: Mutex::default(),
            visits: Semaphore::new(VISITS),
        }
    }

    pub(super) fn endpoint(&self, user: Option<&Name>) -> Endpoint {
        match user {
            Some(user) => Endpoint::OnBehalf(
                self.login.clone(),
                Caller { user: user.clone(), role: Role::User },
            ),
            None => Endpoint::Remote(self.login.clone()),
        }
    }

    /// With no user, as the router itself.
    pub(crate) async fn call<C: Call>(
        &self,
        user: Option<&Name>,
        call: C,
    ) -> Result<C::Reply, Failure> {
        let idle = || self.idle.lock().expect("nothing panics while it holds the connections");
        let kept = idle().get_mut(&user.cloned()).and_then(Vec::pop);
        let mut client = kept.unwrap_or_else(|| Client::at(self.endpoint(user)));
        // Enough to dial once more, if a kept connection has closed.
        client.set_patience(Duration::from_millis(1));
        let outcome = client.call(call).await;
        let mut idle = idle();
        let kept = idle.entry(user.cloned()).or_default();
        kept.extend((kept.len() < IDLE).then_some(client));
        outcome.map_err(|failure| self.blame(failure))
    }

    /// The router itself was reached, so its own client must not take this for an outage.
    pub(super) fn blame(&self, Failure { code, message, .. }: Failure) -> Failure {
        let is_outage = matches!(code, Code::Unreachable | Code::Unauthenticated);
        Failure::new(
            if is_outage { Code::Unavailable } else { code },
            format!("member {}: {message}", self.name),
        )
    }

    /// A node's name in the federation.
    pub(crate) fn qualify(&self, node: &str) -> Name {
        format!("{}/{node}", self.name).into()
    }

    /// A place as this member knows it.
    pub(crate) fn localise(&self, place: &str) -> Name {
        place
            .strip_prefix(self.name.as_str())
            .and_then(|rest| rest.strip_prefix('/'))
            .unwrap_or(place)
            .into()
    }
}
