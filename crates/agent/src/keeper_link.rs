//! The socket between an agent and its keeper. A keeper outlives an upgrade, so it has the same
//! rules as the manager's wire.

use std::io;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use rota_model::{Name, ProcessId};
use rota_protocol::agent::{Exit, Held, Order, Settings};
use rota_protocol::endpoint::short_path;
use rota_protocol::{Document, Wire};
use serde::{Deserialize, Serialize};
use tokio::net::UnixStream;
use uuid::Uuid;

pub(crate) const SOCKET: &str = "keeper.sock";

#[derive(Serialize, Deserialize)]
pub(crate) enum ToKeeper {
    /// Answered by `Holding`, or by `Fenced` if the epoch is older than one already seen.
    Greet(Document<Greeting>),
    /// The same, with no answer.
    Update(Document<Greeting>),
    Order(Order),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum FromKeeper {
    Holding(Uuid, Document<Vec<Held>>),
    Fenced,
    Exited(ProcessId, Document<Exit>),
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Greeting {
    pub(crate) settings: Settings,
    pub(crate) node: Name,
    pub(crate) gpu_ids: Vec<String>,
    pub(crate) allow_root: bool,
}

/// Connects to the keeper of `folder`, starting one if there is none.
pub(crate) async fn connect(folder: &Path) -> io::Result<Wire> {
    let socket = folder.join(SOCKET);
    let mut started: Option<tokio::process::Child> = None;
    let mut last_error = io::ErrorKind::TimedOut.into();
    for pause in (1..=100).map(Duration::from_millis) {
        match short_path(&socket, UnixStream::connect).await {
            Ok(stream) => {
                if let Some(mut keeper) = started {
                    tokio::spawn(async move { keeper.wait().await });
                }
                return Ok(Wire::new(stream));
            }
            Err(error) => last_error = error,
        }
        if started.as_mut().is_none_or(|keeper| !matches!(keeper.try_wait(), Ok(None))) {
            started = Some(start(folder)?);
        }
        tokio::time::sleep(pause).await;
    }
    Err(last_error)
}

fn start(folder: &Path) -> io::Result<tokio::process::Child> {
    // The keeper outlives this process, so it must not hold open whatever reads this one's output.
    let log = std::fs::File::options().create(true).append(true).open(folder.join("keeper.log"))?;
    let mut keeper = tokio::process::Command::new("/proc/self/exe");
    keeper.arg0("rota").arg("keeper").arg(folder).env_remove("ROTA_JOIN").current_dir("/");
    keeper.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log).spawn()
}
