//! The first frame each way: who calls, what for, and whether they may.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use rota_model::Name;
use serde::{Deserialize, Serialize};
use tokio::net::UnixStream;

use crate::{Failure, Login, Secret, Wire, failure, tls};

/// The newest version of the protocol that this build speaks. It speaks every earlier one too.
pub const VERSION: u32 = 1;

#[derive(Debug, Serialize, Deserialize)]
pub struct Hello {
    pub version: u32,
    pub purpose: Purpose,
    /// A Unix socket needs none.
    pub proof: Option<Proof>,
}

/// Decides which messages follow.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    Calls,
    Session,
    Agent { node: Name },
}

/// The ticket counts only if the credential is not known yet.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Proof {
    pub credential: Secret,
    pub ticket: Secret,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Welcome {
    /// The lower of the two sides' versions.
    pub version: u32,
    pub caller: Caller,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Caller {
    /// For an agent, its node.
    pub user: Name,
    pub role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    User,
    Admin,
    Agent,
}

impl Caller {
    pub fn is_admin(&self) -> bool {
        self.role == Role::Admin
    }
}

/// How to reach a manager.
#[derive(Clone, Debug)]
pub enum Endpoint {
    Local(PathBuf),
    Remote(Login),
}

impl Endpoint {
    /// Tries each address once, for at most `patience`.
    pub async fn connect(
        &self,
        purpose: Purpose,
        patience: Duration,
    ) -> Result<(Wire, Caller), Failure> {
        let (places, proof) = match self {
            Self::Local(socket) => (vec![socket.display().to_string()], None),
            Self::Remote(Login { ticket, credential }) => (
                ticket.addresses.clone(),
                Some(Proof { credential: *credential, ticket: ticket.secret }),
            ),
        };
        let hello = Hello { version: VERSION, purpose, proof };
        let mut causes = Vec::new();
        for place in places {
            let greeted = tokio::time::timeout(patience, self.greet(&place, &hello)).await;
            match greeted.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into())) {
                Ok((wire, welcome)) => return Ok((wire, welcome?.caller)),
                Err(error) => causes.push(format!("{place} ({error})")),
            }
        }
        Err(failure!(Unreachable, "no manager answers at {}", causes.join(" or ")))
    }

    async fn greet(
        &self,
        place: &str,
        hello: &Hello,
    ) -> io::Result<(Wire, Result<Welcome, Failure>)> {
        let mut wire = match self {
            Self::Local(socket) => Wire::new(short_path(socket, UnixStream::connect).await?),
            Self::Remote(login) => tls::connect(place, login.ticket.fingerprint).await?,
        };
        wire.writer.send(hello).await?;
        let welcome = wire.reader.receive_greeting().await?;
        Ok((wire, welcome))
    }
}

impl Hello {
    pub async fn receive(wire: &mut Wire) -> io::Result<Self> {
        wire.reader.receive_greeting().await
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
