//! A manager that does not lead. Its sockets and its web address pass everything on to the one that
//! does. On its network address it only says how things stand, since tickets list every manager.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use rota_model::Name;
use rota_protocol::endpoint::Endpoint;
use rota_protocol::handshake::{Caller, Hello, Purpose, Role, VERSION, Welcome};
use rota_protocol::tls::{Identity, TlsAcceptor};
use rota_protocol::{Failure, Login, Ticket, Wire, failure};
use serde::{Deserialize, Serialize};
use tokio::net::{TcpListener, TcpStream, UnixListener};
use tokio::sync::{Semaphore, watch};
use tokio::time::timeout;

use crate::access::STANDBY;
use crate::records::{Meta, keys};
use crate::server::{GREETING_TIME, local_refusal, or_pause};
use crate::strangers::STRANGERS;

/// The record that holds the cluster's certificate.
pub const IDENTITY_KEY: &[u8] = keys::META;

pub fn identity_in(record: Bytes) -> Result<Identity, Failure> {
    crate::storage::decode::<Meta>(record).map(|meta| meta.identity)
}

/// What a manager says of itself when it takes the lead.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Card {
    pub id: String,
    pub addresses: Vec<String>,
    /// A host and a port.
    pub web: Option<String>,
}

/// Whatever was being passed on is cut when this changes, so that its client dials again.
#[derive(Clone, PartialEq)]
pub struct Outlook {
    pub identity: Option<Identity>,
    /// Or why none is known.
    pub leader: Result<Card, String>,
}

impl Outlook {
    fn refusal(&self) -> Failure {
        match &self.leader {
            Ok(card) => failure!(
                Unreachable,
                "the leader, at {}, does not answer",
                card.addresses.join(", ")
            ),
            Err(cause) => {
                failure!(Unreachable, "no manager leads, so nothing can change for now: {cause}")
            }
        }
    }

    async fn dial(&self, purpose: Purpose, caller: Caller) -> Result<(Wire, Caller), Failure> {
        let (Ok(card), Some(identity)) = (&self.leader, &self.identity) else {
            return Err(self.refusal());
        };
        let (addresses, secret) = (card.addresses.clone(), identity.secret_for(STANDBY));
        let ticket = Ticket { addresses, fingerprint: identity.fingerprint(), secret };
        Endpoint::OnBehalf(Login { ticket, credential: secret }, caller)
            .connect(purpose, GREETING_TIME)
            .await
    }
}

#[derive(Clone)]
pub struct Standby {
    pub outlook: watch::Receiver<Outlook>,
    pub owner: Name,
}

impl Standby {
    /// `account` names a uid.
    pub async fn serve_unix(
        &self,
        listener: &UnixListener,
        account: fn(u32) -> Name,
    ) -> Infallible {
        loop {
            let accepted =
                listener.accept().await.and_then(|(it, _)| Ok((it.peer_cred()?.uid(), it)));
            let Some((uid, stream)) = or_pause(accepted).await else { continue };
            let user = account(uid);
            let caller =
                Caller { role: if user == self.owner { Role::Admin } else { Role::User }, user };
            self.spawn(async |outlook| {
                let mut near = Wire::new(stream);
                let hello = timeout(GREETING_TIME, Hello::receive(&mut near)).await??;
                let dialled = outlook.dial(hello.purpose.clone(), caller).await;
                let (far, welcome) =
                    match dialled.and_then(|it| local_refusal(&hello, &it.1).map(|()| it)) {
                        Ok((far, caller)) => {
                            (Some(far), Ok(Welcome { version: hello.version.min(VERSION), caller }))
                        }
                        Err(refusal) => (None, Err(refusal)),
                    };
                near.writer.send(&welcome).await?;
                match far {
                    Some(far) => near.splice(far).await,
                    None => Ok(()),
                }
            });
        }
    }

    pub async fn serve_tls(&self, listener: &TcpListener) -> Infallible {
        let strangers = Arc::new(Semaphore::new(STRANGERS));
        loop {
            let Some((stream, _)) = or_pause(listener.accept().await).await else { continue };
            // While there is a leader, hanging up costs least, and the caller dials it next.
            let turn = strangers.clone().try_acquire_owned().ok();
            let Some(turn) = turn.filter(|_| self.outlook.borrow().leader.is_err()) else {
                continue;
            };
            self.spawn(async move |outlook| {
                let (Some(identity), _turn) = (&outlook.identity, turn) else { return Ok(()) };
                let refuse = async {
                    let acceptor = TlsAcceptor::from(Arc::new(identity.server_config()?));
                    let mut wire = Wire::new(acceptor.accept(stream).await?);
                    Hello::receive(&mut wire).await?;
                    wire.writer.send(&Err::<Welcome, _>(outlook.refusal())).await
                };
                timeout(GREETING_TIME, refuse).await?
            });
        }
    }

    /// Bytes pass unread, so HTTPS ends at the leader, and a browser keeps its cookie.
    pub async fn serve_web(&self, listener: &TcpListener) -> Infallible {
        loop {
            let Some((mut near, _)) = or_pause(listener.accept().await).await else { continue };
            self.spawn(async move |outlook| {
                let Some(address) = outlook.leader.ok().and_then(|card| card.web) else {
                    return Ok(());
                };
                // The leader's loopback address, on this machine, may be this very listener.
                let own = near.local_addr()?;
                let others: Vec<_> =
                    tokio::net::lookup_host(address).await?.filter(|it| *it != own).collect();
                let mut far = TcpStream::connect(&others[..]).await?;
                tokio::io::copy_bidirectional(&mut near, &mut far).await.map(drop)
            });
        }
    }

    fn spawn(&self, serve: impl AsyncFnOnce(Outlook) -> io::Result<()> + 'static) {
        let mut changes = self.outlook.clone();
        let outlook = changes.borrow_and_update().clone();
        actix_rt::spawn(async move {
            tokio::select! {
                _ = serve(outlook) => {}
                _ = changes.changed() => {}
            }
        });
    }
}
