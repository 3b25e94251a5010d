//! Finding a manager, and greeting it.

use std::io;
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::net::UnixStream;
use tokio::time::timeout;

use crate::allocation::{AllocationSocket, FromTask};
use crate::handshake::{Caller, Hello, Proof, Purpose, VERSION, Welcome};
use crate::{Code, Failure, Login, Wire, failure, tls};

/// How long one address has to itself, before the next is dialled as well.
const HEAD_START: Duration = Duration::from_millis(100);
/// The longest path that is used as it is. The address of a Unix socket holds 108 bytes.
const SOCKET_PATH_BYTES: usize = 100;

/// How to reach a manager.
#[derive(Clone, Debug)]
pub enum Endpoint {
    /// By its Unix socket.
    Local(PathBuf),
    /// By TLS, at the addresses on a ticket.
    Remote(Login),
    /// By TLS, as a router or a standby, for one of its own callers.
    OnBehalf(Login, Caller),
    /// From within a task, through its node's agent.
    Allocation(AllocationSocket),
}

impl Endpoint {
    /// Whether the manager could vanish, or be replaced, without the connection closing.
    pub fn is_remote(&self) -> bool {
        !matches!(self, Self::Local(_))
    }

    /// Connects to the manager that leads, and returns who it takes the caller for.
    ///
    /// Each address is tried once, for at most `patience`.
    pub async fn connect(
        &self,
        purpose: Purpose,
        patience: Duration,
    ) -> Result<(Wire, Caller), Failure> {
        let hello = self.hello(purpose);
        let mut addresses = self.addresses().into_iter();
        let mut dialling = FuturesUnordered::new();
        let mut causes = Vec::new();
        let mut standby_refusal = None;
        loop {
            if let Some(address) = addresses.next() {
                dialling.push(self.dial(address, &hello, patience));
            }
            let Ok(answer) = timeout(HEAD_START, dialling.next()).await else { continue };
            match answer {
                Some(Answer::Welcomed(wire, caller)) => return Ok((wire, caller)),
                Some(Answer::Refused(failure)) => return Err(failure),
                Some(Answer::NotLeading(failure)) => standby_refusal = Some(failure),
                Some(Answer::NotReached { cause }) => causes.push(cause),
                None => return Err(standby_refusal.unwrap_or_else(|| self.unreachable(&causes))),
            }
        }
    }

    fn addresses(&self) -> Vec<String> {
        match self {
            Self::Local(socket) => vec![socket.display().to_string()],
            Self::Allocation(_) => vec!["the agent of this task's node".to_owned()],
            Self::Remote(login) | Self::OnBehalf(login, _) => login.ticket.addresses.clone(),
        }
    }

    fn hello(&self, purpose: Purpose) -> Hello {
        let proof = match self {
            Self::Local(_) | Self::Allocation(_) => None,
            Self::Remote(login) | Self::OnBehalf(login, _) => {
                Some(Proof { credential: login.credential, ticket: login.ticket.secret })
            }
        };
        let acting_for = match self {
            Self::OnBehalf(_, caller) => Some(caller.clone()),
            Self::Local(_) | Self::Remote(_) | Self::Allocation(_) => None,
        };
        let purpose = match self {
            Self::Allocation(socket) => {
                let is_session = purpose == Purpose::Session;
                Purpose::Task(FromTask {
                    attempt: socket.attempt,
                    is_session,
                    ..FromTask::default()
                })
            }
            _ => purpose,
        };
        Hello { version: VERSION, purpose, proof, acting_for }
    }

    async fn dial(&self, address: String, hello: &Hello, patience: Duration) -> Answer {
        let error = match timeout(patience, self.greet(&address, hello)).await {
            Ok(Ok(answer)) => return answer,
            Ok(Err(error)) => error,
            Err(_) => io::ErrorKind::TimedOut.into(),
        };
        Answer::NotReached { cause: format!("{address} ({error})") }
    }

    async fn greet(&self, address: &str, hello: &Hello) -> io::Result<Answer> {
        let mut wire = match self {
            Self::Local(socket) => Wire::new(short_path(socket, UnixStream::connect).await?),
            Self::Allocation(socket) => Wire::new(connect_to_agent(&socket.listener).await?),
            Self::Remote(login) | Self::OnBehalf(login, _) => {
                tls::connect(address, login.ticket.fingerprint).await?
            }
        };
        wire.writer.send(hello).await?;
        let reply: Result<Welcome, Failure> = wire.reader.receive_greeting().await?;
        Ok(match reply {
            Ok(welcome) => Answer::Welcomed(wire, welcome.caller),
            Err(failure) if failure.code == Code::Unreachable => Answer::NotLeading(failure),
            Err(failure) => Answer::Refused(failure),
        })
    }

    fn unreachable(&self, causes: &[String]) -> Failure {
        let fix = if self.is_remote() {
            ""
        } else {
            "; start one with `rota up --detach`, or use `rota login`"
        };
        failure!(Unreachable, "no manager answers at {}{fix}", causes.join(" or "))
    }
}

/// What came of dialling one address.
enum Answer {
    Welcomed(Wire, Caller),
    /// The manager will not have this caller, so there is no use in trying another.
    Refused(Failure),
    /// A standby answered. Another address may have the leader.
    NotLeading(Failure),
    NotReached {
        cause: String,
    },
}

/// Connects to the agent's listener, which must be root's or this account's. Any account can take
/// an abstract name while the agent is away.
async fn connect_to_agent(name: &str) -> io::Result<UnixStream> {
    let stream = UnixStream::connect_addr(&SocketAddr::from_abstract_name(name)?.into()).await?;
    let own_uid = UnixStream::pair()?.0.peer_cred()?.uid();
    if ![0, own_uid].contains(&stream.peer_cred()?.uid()) {
        return Err(io::Error::other("another user listens in its place"));
    }
    Ok(stream)
}

/// Binds or connects by a path that fits in a socket's address, however deep its folder is.
pub async fn short_path<T>(
    socket: &Path,
    open: impl AsyncFnOnce(PathBuf) -> io::Result<T>,
) -> io::Result<T> {
    if socket.as_os_str().len() > SOCKET_PATH_BYTES
        && let Some(folder) = socket.parent()
        && let Some(name) = socket.file_name()
    {
        let folder = std::fs::File::open(folder)?;
        let link_to_folder = PathBuf::from(format!("/proc/self/fd/{}", folder.as_raw_fd()));
        return open(link_to_folder.join(name)).await;
    }
    open(socket.to_owned()).await
}
