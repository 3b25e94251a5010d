//! A manager that does not lead. Its sockets and its web address pass everything on to the one that
//! does. On its network address it only says how things stand, since tickets list every manager.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;

use rota_model::Name;
use rota_protocol::endpoint::Endpoint;
use rota_protocol::handshake::{Caller, Hello, Role, VERSION, Welcome};
use rota_protocol::tls::{Identity, TlsAcceptor};
use rota_protocol::{Failure, Login, Ticket, Wire, failure};
use serde::{Deserialize, Serialize};
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use tokio::sync::{Semaphore, watch};
use tokio::time::timeout;

use crate::actors::STANDBY_SECRET;
use crate::server::{GREETING_TIME, MOST_HANDSHAKES, accept_local, check_local_purpose, or_pause};

/// What a manager says of itself when it takes the lead.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Leader {
    pub(crate) id: String,
    pub(crate) addresses: Vec<String>,
    /// The host and the port of its web pages.
    pub(crate) web: Option<String>,
}

/// What a standby knows of its cluster.
#[derive(Clone, PartialEq)]
pub(crate) struct Leadership {
    pub(crate) identity: Option<Identity>,
    /// The leader, or why none is known.
    pub(crate) leader: Result<Leader, String>,
}

/// Serves a manager's listeners while it does not lead.
pub(crate) struct Standby {
    /// Whatever is being passed on is cut when this changes, so that its client dials again.
    pub(crate) leadership: watch::Receiver<Leadership>,
    /// The account that this manager runs as.
    pub(crate) owner: Name,
}

impl Standby {
    /// `account_name` names a uid.
    pub(crate) async fn serve_unix(
        &self,
        listener: &UnixListener,
        account_name: fn(u32) -> Name,
    ) -> Infallible {
        loop {
            let (stream, uid) = accept_local(listener).await;
            let user = account_name(uid);
            let role = if user == self.owner { Role::Admin } else { Role::User };
            self.spawn(async move |leadership| {
                leadership.pass_on(stream, Caller::vouched(user, role)).await
            });
        }
    }

    pub(crate) async fn serve_tls(&self, listener: &TcpListener) -> Infallible {
        let handshakes = Arc::new(Semaphore::new(MOST_HANDSHAKES));
        loop {
            let Some((stream, _)) = or_pause(listener.accept().await).await else { continue };
            // While there is a leader, hanging up costs least, and the caller dials that next.
            if self.leadership.borrow().leader.is_ok() {
                continue;
            }
            let Ok(permit) = handshakes.clone().try_acquire_owned() else { continue };
            self.spawn(async move |leadership| {
                let _permit = permit;
                timeout(GREETING_TIME, leadership.refuse(stream)).await?
            });
        }
    }

    pub(crate) async fn serve_web(&self, listener: &TcpListener) -> Infallible {
        loop {
            let Some((stream, _)) = or_pause(listener.accept().await).await else { continue };
            self.spawn(async move |leadership| leadership.pass_on_web(stream).await);
        }
    }

    fn spawn(&self, serve: impl AsyncFnOnce(Leadership) -> io::Result<()> + 'static) {
        let mut changes = self.leadership.clone();
        let leadership = changes.borrow_and_update().clone();
        actix_rt::spawn(async move {
            tokio::select! {
                _ = serve(leadership) => {}
                _ = changes.changed() => {}
            }
        });
    }
}

impl Leadership {
    /// Joins a local connection to one with the leader, made in the caller's name.
    async fn pass_on(&self, stream: UnixStream, caller: Caller) -> io::Result<()> {
        let mut client = Wire::new(stream);
        let hello = timeout(GREETING_TIME, Hello::receive(&mut client)).await??;
        match self.dial(&hello, caller).await {
            Ok((leader, caller)) => {
                let welcome = Welcome { version: hello.version.min(VERSION), caller };
                client.writer.send(&Ok::<_, Failure>(welcome)).await?;
                client.splice(leader).await
            }
            Err(refusal) => client.writer.send(&Err::<Welcome, _>(refusal)).await,
        }
    }

    /// Gives the connection, and the caller with the role that the leader gave them.
    async fn dial(&self, hello: &Hello, caller: Caller) -> Result<(Wire, Caller), Failure> {
        let (Ok(leader), Some(identity)) = (&self.leader, &self.identity) else {
            return Err(self.refusal());
        };
        let secret = identity.secret_for(STANDBY_SECRET);
        let addresses = leader.addresses.clone();
        let ticket = Ticket { addresses, fingerprint: identity.fingerprint(), secret };
        let endpoint = Endpoint::OnBehalf(Login { ticket, credential: secret }, caller);
        let (wire, caller) = endpoint.connect(hello.purpose.clone(), GREETING_TIME).await?;
        check_local_purpose(hello, &caller)?;
        Ok((wire, caller))
    }

    /// Tells a caller from the network why nobody leads.
    async fn refuse(&self, stream: TcpStream) -> io::Result<()> {
        let Some(identity) = &self.identity else { return Ok(()) };
        let acceptor = TlsAcceptor::from(Arc::new(identity.server_config()?));
        let mut wire = Wire::new(acceptor.accept(stream).await?);
        Hello::receive(&mut wire).await?;
        wire.writer.send(&Err::<Welcome, _>(self.refusal())).await
    }

    /// Bytes pass unread, so HTTPS ends at the leader, and a browser keeps its cookie.
    async fn pass_on_web(&self, mut browser: TcpStream) -> io::Result<()> {
        let Ok(Leader { web: Some(address), .. }) = &self.leader else { return Ok(()) };
        // The leader's loopback address, on this machine, may be this very listener.
        let own_address = browser.local_addr()?;
        let resolved = tokio::net::lookup_host(address).await?;
        let others: Vec<_> = resolved.filter(|address| *address != own_address).collect();
        let mut leader = TcpStream::connect(&others[..]).await?;
        tokio::io::copy_bidirectional(&mut browser, &mut leader).await?;
        Ok(())
    }

    fn refusal(&self) -> Failure {
        match &self.leader {
            Ok(leader) => {
                let addresses = leader.addresses.join(", ");
                failure!(Unreachable, "the leader, at {addresses}, does not answer")
            }
            Err(cause) => {
                failure!(Unreachable, "no manager leads for now: {cause}")
            }
        }
    }
}
