//! Finding a manager, and greeting it.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::net::UnixStream;

use crate::handshake::{Caller, Hello, Proof, Purpose, VERSION, Welcome};
use crate::{Code, Failure, Login, Wire, failure, tls};

/// How long one address has to itself, before the next is dialled as well.
const HEAD_START: Duration = Duration::from_millis(100);

/// How to reach a manager.
#[derive(Clone, Debug)]
pub enum Endpoint {
    Local(PathBuf),
    Remote(Login),
    /// As a router or a standby, for one of its own callers.
    OnBehalf(Login, Caller),
}

impl Endpoint {
    /// Whether the manager could vanish, or be replaced, without the connection closing.
    pub fn is_remote(&self) -> bool {
        !matches!(self, Self::Local(_))
    }

    /// Tries each address once, for at most `patience`, and takes the first that leads.
    pub async fn connect(
        &self,
        purpose: Purpose,
        patience: Duration,
    ) -> Result<(Wire, Caller), Failure> {
        let (places, proof) = match self {
            Self::Local(socket) => (vec![socket.display().to_string()], None),
            Self::Remote(login) | Self::OnBehalf(login, _) => {
                let proof = Proof { credential: login.credential, ticket: login.ticket.secret };
                (login.ticket.addresses.clone(), Some(proof))
            }
        };
        let acting_for =
            if let Self::OnBehalf(_, caller) = self { Some(caller.clone()) } else { None };
        let hello = Hello { version: VERSION, purpose, proof, acting_for };
        let dial = async |place: String| {
            let greeted = tokio::time::timeout(patience, self.greet(&place, &hello)).await;
            greeted
                .unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
                .map_err(|error| format!("{place} ({error})"))
        };
        let (mut places, mut dialling) = (places.into_iter(), FuturesUnordered::new());
        let (mut causes, mut standby) = (Vec::new(), None);
        loop {
            dialling.extend(places.next().map(dial));
            match tokio::time::timeout(HEAD_START, dialling.next()).await {
                Ok(Some(Ok((_, Err(failure))))) if failure.code == Code::Unreachable => {
                    standby = Some(failure)
                }
                Ok(Some(Ok((wire, welcome)))) => return Ok((wire, welcome?.caller)),
                Ok(Some(Err(cause))) => causes.push(cause),
                Ok(None) => break,
                Err(_) => {}
            }
        }
        let fix = if self.is_remote() {
            ""
        } else {
            "; start one with `rota up --detach`, or use `rota login`"
        };
        Err(standby.unwrap_or_else(|| {
            failure!(Unreachable, "no manager answers at {}{fix}", causes.join(" or "))
        }))
    }

    async fn greet(
        &self,
        place: &str,
        hello: &Hello,
    ) -> io::Result<(Wire, Result<Welcome, Failure>)> {
        let mut wire = match self {
            Self::Local(socket) => Wire::new(short_path(socket, UnixStream::connect).await?),
            Self::Remote(login) | Self::OnBehalf(login, _) => {
                tls::connect(place, login.ticket.fingerprint).await?
            }
        };
        wire.writer.send(hello).await?;
        let welcome = wire.reader.receive_greeting().await?;
        Ok((wire, welcome))
    }
}

/// Binds or connects by a path that fits in a socket's address, however deep its folder is.
pub async fn short_path<T>(
    socket: &std::path::Path,
    open: impl AsyncFnOnce(PathBuf) -> io::Result<T>,
) -> io::Result<T> {
    use std::os::fd::AsRawFd;
    match socket.parent().zip(socket.file_name()).filter(|_| socket.as_os_str().len() > 100) {
        Some((folder, name)) => {
            let folder = std::fs::File::open(folder)?;
            open(PathBuf::from(format!("/proc/self/fd/{}", folder.as_raw_fd())).join(name)).await
        }
        None => open(socket.to_owned()).await,
    }
}
