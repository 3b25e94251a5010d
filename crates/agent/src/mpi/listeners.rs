//! A port for each world that has ranks on this node.

use std::collections::{HashMap, HashSet};
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::OwnedFd;
use std::process::Stdio;
use std::sync::{Arc, Weak};

use anyhow::{Context, ensure};
use nix::unistd::{User, geteuid};
use rota_model::{Name, ProcessId};
use rota_mpi::Address;
use rota_protocol::agent::{Held, Launch, Tag};
use rota_protocol::allocation::{AllocationSocket, AttemptId};
use rota_protocol::step::{MPI_MARKER, MpiTag};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::process::Command;
use tokio::task::{AbortHandle, spawn_blocking};
use uuid::Uuid;

use super::server::{Assignment, SERVER_COMMAND};
use crate::inheritance;
use crate::keeper_link::OWN_PROGRAM;

/// The agent's own variables that the server gets. They say where OpenPMIx and its files go.
const PASSED_ON: [&str; 3] = ["ROTA_PMIX_LIBRARY", "LD_LIBRARY_PATH", "PMIX_INSTALL_PREFIX"];

/// An attempt, and its step. With no step, the gang's own ranks are meant.
type WorldId = (AttemptId, Option<u32>);

/// The worlds that have ranks here.
pub(crate) struct Worlds {
    node: Name,
    /// The name of the listener behind this node's allocation sockets.
    socket: String,
    by_id: HashMap<WorldId, Weak<Port>>,
    by_process: HashMap<ProcessId, Arc<Port>>,
}

/// One world's listener, which closes when its last rank is forgotten.
struct Port {
    id: WorldId,
    number: u16,
    listening: AbortHandle,
}

impl Drop for Port {
    fn drop(&mut self) {
        self.listening.abort();
    }
}

impl Worlds {
    pub(crate) fn new(node: Name, socket: String) -> Self {
        Self { node, socket, by_id: HashMap::new(), by_process: HashMap::new() }
    }

    /// Gives a rank the variables that lead to its world's port.
    pub(crate) fn enter(&mut self, launch: &mut Launch, cluster: Uuid) {
        let Some(address) = self.listen_for(&launch.tag, cluster) else { return };
        let Some(mpi) = &mut launch.tag.mpi else { return };
        mpi.port = address.port;
        let mut variables = rota_mpi::variables(mpi.protocols, &address, mpi.rank, mpi.size);
        variables.push((MPI_MARKER, mpi.protocols.to_string()));
        launch
            .variables
            .extend(variables.into_iter().map(|(name, value)| (name.to_owned(), value)));
    }

    pub(crate) fn leave(&mut self, process: ProcessId) {
        let last = self.by_process.remove(&process).and_then(Arc::into_inner);
        if let Some(port) = last {
            self.by_id.remove(&port.id);
        }
    }

    /// Listens for just the ranks that the keeper holds. Those from before a restart keep their port.
    pub(crate) fn match_keeper(&mut self, held: &[Held], cluster: Uuid) {
        let running = || held.iter().filter(|held| held.exit.is_none()).map(|held| &held.tag);
        let kept: HashSet<_> = running().map(|tag| tag.process).collect();
        let gone: Vec<_> =
            self.by_process.keys().filter(|id| !kept.contains(id)).copied().collect();
        for process in gone {
            self.leave(process);
        }
        for tag in running() {
            self.listen_for(tag, cluster);
        }
    }

    fn listen_for(&mut self, tag: &Tag, cluster: Uuid) -> Option<Address> {
        let mpi = tag.mpi.as_deref()?;
        let attempt = AttemptId { job: tag.job, task: mpi.task, attempt: tag.attempt };
        let id = (attempt, mpi.step);
        let step = mpi.step.map_or("gang".to_owned(), |step| step.to_string());
        let world = format!(
            "rota-{:08x}-{}-{}-{}-{step}",
            cluster.as_fields().0,
            tag.job,
            mpi.task,
            tag.attempt
        );
        let port = match self.by_id.get(&id).and_then(Weak::upgrade) {
            Some(port) => port,
            None => match self.open(id, &world, mpi) {
                Ok(port) => port,
                // A server from before the agent's restart has it.
                Err(error) if error.kind() == io::ErrorKind::AddrInUse && mpi.port > 0 => {
                    return None;
                }
                Err(error) => {
                    tracing::error!(job = %tag.job, %error, "cannot listen for MPI");
                    // Nothing listens there, so MPI fails, and does not run each rank alone.
                    return Some(Address { world, node: self.node.clone(), port: 0 });
                }
            },
        };
        let address = Address { world, node: self.node.clone(), port: port.number };
        self.by_id.insert(id, Arc::downgrade(&port));
        self.by_process.insert(tag.process, port);
        Some(address)
    }

    fn open(&self, id: WorldId, world: &str, mpi: &MpiTag) -> io::Result<Arc<Port>> {
        let socket = tokio::net::TcpSocket::new_v4()?;
        socket.set_reuseaddr(mpi.port > 0)?;
        socket.bind((Ipv4Addr::LOCALHOST, mpi.port).into())?;
        let listener = socket.listen(mpi.size.max(libc::SOMAXCONN as u32))?.into_std()?;
        let number = listener.local_addr()?.port();
        let (attempt, step) = id;
        let assignment = Assignment {
            socket: AllocationSocket { listener: self.socket.clone(), attempt },
            step,
            world: world.to_owned(),
            node: self.node.clone(),
        };
        let user = mpi.user.clone();
        let listening = tokio::spawn(async move {
            let Err(error) = start_on_demand(listener, &assignment, user).await;
            tracing::warn!(job = %attempt.job, "MPI is served no longer: {error:#}");
        });
        Ok(Arc::new(Port { id, number, listening: listening.abort_handle() }))
    }
}

/// A server ends when its ranks have gone. They may then run another MPI program.
async fn start_on_demand(
    listener: TcpListener,
    assignment: &Assignment,
    user: Name,
) -> anyhow::Result<std::convert::Infallible> {
    loop {
        // SAFETY: the registration owns this descriptor, so nothing else can close it.
        let waiting =
            unsafe { AsyncFd::register_with_interest(listener.try_clone()?, Interest::READABLE) }?;
        drop(waiting.readable().await?);
        drop(waiting);

        let mut server = Command::new(OWN_PROGRAM);
        server.arg0("rota").arg(SERVER_COMMAND).args(assignment.arguments()).current_dir("/");
        server.env_clear().env("PMIX_MCA_gds", "hash");
        server.envs(PASSED_ON.iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
        server
            .stdin(OwnedFd::from(listener.try_clone()?))
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        if geteuid().is_root() {
            let name = user.clone();
            let account = spawn_blocking(move || User::from_name(&name)).await??;
            let account = account.with_context(|| format!("there is no account {user:?}"))?;
            server.uid(account.uid.as_raw()).gid(account.gid.as_raw());
        }
        // SAFETY: `detach` makes system calls, and neither allocates nor takes a lock.
        let status = unsafe { server.pre_exec(inheritance::detach) }.status().await?;
        ensure!(status.success(), "its server ended with {status}");
    }
}
