//! The socket between an agent and its keeper. A keeper outlives an upgrade, so it has the same
//! rules as the manager's wire.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use rota_model::live::{NodeUse, TaskUse};
use rota_model::{GrantId, Name, ProcessId};
use rota_protocol::agent::{Exit, Held, Order, Settings};
use rota_protocol::endpoint::short_path;
use rota_protocol::{Document, Wire};
use serde::{Deserialize, Serialize};
use tokio::net::UnixStream;
use tokio::process::{Child, Command};
use uuid::Uuid;

use crate::equipment::Equipment;
use crate::inheritance;
use crate::lock::Lock;

/// Files in the agent's folder.
pub(crate) const SOCKET: &str = "keeper.sock";
pub(crate) const LOCK: &str = "keeper.lock";
const LOG: &str = "keeper.log";

/// Names the delegated cgroup to a new keeper, which needs it before any agent has greeted.
pub(crate) const CGROUP_VARIABLE: &str = "ROTA_KEEPER_CGROUP";
/// The keeper can read [`ToKeeper::Measure`].
pub(crate) const MEASURE_OFFER: &str = "rota.measure";

/// This process's own binary, even if its file has been replaced.
pub(crate) const OWN_PROGRAM: &str = "/proc/self/exe";

/// The pauses while a keeper starts or leaves.
const PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(1))
    .with_factor(1.3)
    .with_max_delay(Duration::from_millis(50))
    .without_max_times();
const START_TIME: Duration = Duration::from_secs(5);
const LEAVE_TIME: Duration = Duration::from_secs(1);

/// What an agent sends to its keeper.
#[derive(Serialize, Deserialize)]
pub(crate) enum ToKeeper {
    /// Answered by `Holding`, or by `Fenced` if the epoch is older than one already seen.
    Greet(Document<Greeting>),
    /// The same, with no answer.
    Update(Document<Greeting>),
    Order(Order),
    /// Answered by `Measured`.
    Measure,
}

/// What a keeper sends to its agent.
#[derive(Serialize, Deserialize)]
pub(crate) enum FromKeeper {
    /// The keeper's id, and every process that it knows.
    Holding(Uuid, Document<Vec<Held>>),
    Fenced,
    Exited(ProcessId, Document<Exit>),
    /// What a launch that hangs is waiting for, or `None` once it waits no longer.
    Waiting(ProcessId, Option<String>),
    /// The labels that say what it can do. This comes just before the answer to a greeting.
    Offers(BTreeMap<Name, Name>),
    Measured(Document<Measurement>),
}

/// What a keeper enforces, and what its allocations use. The agent adds the figures of GPUs.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Measurement {
    /// Without its tasks.
    pub(crate) node: NodeUse,
    pub(crate) allocations: Vec<MeasuredAllocation>,
}

/// One allocation of a [`Measurement`].
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct MeasuredAllocation {
    pub(crate) grant: GrantId,
    pub(crate) task: TaskUse,
    /// Its processes, if it has GPUs.
    pub(crate) pids: Vec<i32>,
}

/// What a keeper needs to know of its node and its cluster.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Greeting {
    pub(crate) settings: Settings,
    pub(crate) node: Name,
    /// As `CUDA_VISIBLE_DEVICES` names them.
    pub(crate) gpu_ids: Vec<String>,
    pub(crate) allow_root: bool,
    /// The agent can read [`FromKeeper::Waiting`].
    pub(crate) hears_waits: bool,
    /// The name of the listener behind the allocations' sockets, if they can be used.
    pub(crate) socket: Option<String>,
    /// The agent can read [`FromKeeper::Offers`].
    pub(crate) hears_offers: bool,
    pub(crate) equipment: Equipment,
    /// The node is transient, so a SIGTERM may come to all its processes at once.
    pub(crate) is_transient: bool,
}

/// An agent's connection to its keeper.
pub(crate) struct KeeperLink {
    pub(crate) wire: Wire,
    /// The keeper runs another binary than this agent, as it does after an upgrade.
    pub(crate) is_outdated: bool,
}

/// Connects to the keeper of `folder`, starting one if there is none.
pub(crate) async fn connect(folder: &Path, cgroup: Option<&Path>) -> io::Result<KeeperLink> {
    let socket = folder.join(SOCKET);
    let mut started: Option<Child> = None;
    let mut pauses = PAUSES.with_total_delay(Some(START_TIME)).build();
    let stream = loop {
        let error = match short_path(&socket, UnixStream::connect).await {
            Ok(stream) => break stream,
            Err(error) => error,
        };
        // A new keeper leaves at once if the last one still has the lock.
        let is_starting =
            started.as_mut().is_some_and(|child| matches!(child.try_wait(), Ok(None)));
        if !is_starting {
            started = Some(start(folder, cgroup)?);
        }
        tokio::time::sleep(pauses.next().ok_or(error)?).await;
    };
    if let Some(mut keeper) = started {
        tokio::spawn(async move { keeper.wait().await });
    }
    let is_outdated = runs_another_binary(&stream).unwrap_or(false);
    Ok(KeeperLink { wire: Wire::new(stream), is_outdated })
}

/// A keeper that holds nothing leaves soon after its agent has hung up.
pub(crate) async fn wait_until_gone(folder: &Path) {
    for pause in PAUSES.with_total_delay(Some(LEAVE_TIME)).build() {
        if !Lock::is_held(&folder.join(LOCK)) {
            return;
        }
        tokio::time::sleep(pause).await;
    }
}

fn runs_another_binary(keeper: &UnixStream) -> Option<bool> {
    let pid = keeper.peer_cred().ok()?.pid()?;
    let identify = |program: &str| fs::metadata(program).ok().map(|file| (file.dev(), file.ino()));
    Some(identify(&format!("/proc/{pid}/exe"))? != identify(OWN_PROGRAM)?)
}

fn start(folder: &Path, cgroup: Option<&Path>) -> io::Result<Child> {
    // The keeper outlives this process, so it must not hold open whatever reads this one's output.
    let log = File::options().create(true).append(true).open(folder.join(LOG))?;
    let mut keeper = Command::new(OWN_PROGRAM);
    keeper.arg0("rota").arg("keeper").arg(folder).env_remove("ROTA_JOIN").current_dir("/");
    keeper.env_remove(CGROUP_VARIABLE).envs(cgroup.map(|cgroup| (CGROUP_VARIABLE, cgroup)));
    keeper.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log);
    // SAFETY: `detach` makes system calls, and neither allocates nor takes a lock.
    unsafe { keeper.pre_exec(inheritance::detach) }.spawn()
}
