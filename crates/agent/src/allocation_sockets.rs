//! The listener behind the sockets of this node's allocations.
//!
//! The agent joins each connection to one of its own with the manager, and says whose process it
//! is. The manager checks that against the job, and ends the connection when the attempt ends.

use std::collections::HashMap;
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use nix::unistd::{Uid, User, geteuid};
use rota_model::Name;
use rota_protocol::allocation::FromTask;
use rota_protocol::endpoint::Endpoint;
use rota_protocol::handshake::{Caller, Hello, Purpose, VERSION, Welcome};
use rota_protocol::{Failure, Wire, failure};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::watch;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::timeout;
use uuid::Uuid;

const GREETING_TIME: Duration = Duration::from_secs(10);
const CONNECT_TIME: Duration = Duration::from_secs(4);
/// Out of descriptors, a listener stays ready, so it must not be tried again at once.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// Connections that one account may have open on this node. Each `srun` has a few.
const MOST_PER_ACCOUNT: usize = 4096;

/// Serves the sockets until it is dropped.
pub(crate) struct AllocationSockets {
    manager: watch::Sender<Endpoint>,
    accepting: JoinHandle<()>,
}

impl AllocationSockets {
    /// It stays the same when the agent restarts.
    pub(crate) fn name(agent: Uuid) -> String {
        format!("rota-{}", agent.simple())
    }

    pub(crate) fn listen(name: &str, node: Name, manager: Endpoint) -> io::Result<Self> {
        let listener =
            std::os::unix::net::UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?)?;
        listener.set_nonblocking(true)?;
        let (manager, endpoints) = watch::channel(manager);
        Ok(Self { manager, accepting: tokio::spawn(accept(listener.try_into()?, node, endpoints)) })
    }

    /// For when the agent has learned of more managers.
    pub(crate) fn lead_to(&self, manager: Endpoint) {
        self.manager.send_replace(manager);
    }
}

impl Drop for AllocationSockets {
    fn drop(&mut self) {
        self.accepting.abort();
    }
}

async fn accept(listener: UnixListener, node: Name, manager: watch::Receiver<Endpoint>) {
    // Each open connection holds a clone of its account's entry.
    let mut open: HashMap<u32, Arc<()>> = HashMap::new();
    loop {
        let accepted = listener.accept().await;
        let Ok((uid, stream)) =
            accepted.and_then(|(stream, _)| Ok((stream.peer_cred()?.uid(), stream)))
        else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let count = open.entry(uid).or_default();
        // Its client tries again, as it does when the agent is away.
        if Arc::strong_count(count) > MOST_PER_ACCOUNT {
            continue;
        }
        let counted = count.clone();
        let joined = pass_on(stream, Uid::from_raw(uid), node.clone(), manager.borrow().clone());
        tokio::spawn(async move {
            // A task whose connection fails sees that for itself.
            _ = joined.await;
            drop(counted);
        });
    }
}

async fn pass_on(stream: UnixStream, uid: Uid, node: Name, manager: Endpoint) -> io::Result<()> {
    let mut task = Wire::new(stream);
    let hello = timeout(GREETING_TIME, Hello::receive(&mut task)).await??;
    match dial(&manager, hello.purpose, uid, node).await {
        Ok((manager, caller)) => {
            let welcome = Welcome { version: hello.version.min(VERSION), caller };
            task.writer.send(&Ok::<_, Failure>(welcome)).await?;
            task.splice(manager).await
        }
        Err(refusal) => task.writer.send(&Err::<Welcome, _>(refusal)).await,
    }
}

async fn dial(
    manager: &Endpoint,
    purpose: Purpose,
    uid: Uid,
    node: Name,
) -> Result<(Wire, Caller), Failure> {
    let Purpose::Task(from) = purpose else {
        return Err(failure!(Forbidden, "this socket is only for the node's tasks"));
    };
    let account = if uid == geteuid() { None } else { Some(name_of(uid).await?) };
    manager.connect(Purpose::Task(FromTask { node, account, ..from }), CONNECT_TIME).await
}

/// The name of another account than the agent's own. Only root runs tasks as such.
async fn name_of(uid: Uid) -> Result<Name, Failure> {
    if geteuid().is_root()
        && let Ok(Ok(Some(user))) = spawn_blocking(move || User::from_uid(uid)).await
    {
        return Ok(user.name.into());
    }
    Err(failure!(Forbidden, "this node runs no task as the user with id {uid}"))
}
