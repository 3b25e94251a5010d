//! A launch waits here, and not in the keeper, until its job's folder is on this node.
//! If the connection ends meanwhile, the keeper does not hold it, so it counts as never started.

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use rota_model::ProcessId;
use rota_protocol::agent::{BlobId, FromAgent, Launch, Retime};
use tokio::sync::Mutex;
use tokio::sync::mpsc::{self, UnboundedReceiver};
use tokio::task::{JoinSet, spawn_blocking};

use super::folders::Folders;
use crate::outbox::Outbox;

/// The launches that wait for a snapshot. This lasts for one connection to the manager.
pub(crate) struct Snapshots {
    folders: Folders,
    waiting: HashMap<ProcessId, Launch>,
    preparing: JoinSet<(ProcessId, io::Result<PathBuf>)>,
    chunks: Outbox<Option<Bytes>>,
    /// One at a time, so that tasks which start together fetch their snapshot once.
    fetcher: Arc<Mutex<Fetcher>>,
}

/// Requests an archive from the manager, chunk by chunk.
struct Fetcher {
    manager: Outbox<FromAgent>,
    chunks: UnboundedReceiver<Option<Bytes>>,
}

impl Snapshots {
    pub(crate) fn new(folders: Folders, manager: Outbox<FromAgent>) -> Self {
        let (sender, chunks) = mpsc::unbounded_channel();
        let fetcher = Arc::new(Mutex::new(Fetcher { manager, chunks }));
        Self {
            folders,
            waiting: HashMap::new(),
            preparing: JoinSet::new(),
            chunks: Outbox::new(sender),
            fetcher,
        }
    }

    /// Holds the launch back until `next_ready` gives it, with its job's copy made.
    pub(crate) fn prepare(&mut self, launch: Launch, snapshot: BlobId) {
        let process = launch.tag.process;
        let job = launch.tag.job;
        let user = launch.user.clone();
        let folders = self.folders.clone();
        let fetcher = self.fetcher.clone();
        let copy = async move {
            if let Some(copy) = folders.find(job) {
                return Ok(copy);
            }
            let mut fetcher = fetcher.lock().await;
            let fetched = match folders.has_archive(snapshot) {
                true => None,
                false => Some(fetcher.fetch(process, snapshot).await?),
            };
            spawn_blocking(move || folders.unpack(job, &user, snapshot, fetched)).await?
        };
        self.waiting.insert(process, launch);
        self.preparing.spawn(async move { (process, copy.await) });
    }

    /// Takes the manager's answer to a fetch.
    pub(crate) fn receive(&self, chunk: Option<Bytes>) {
        self.chunks.send(chunk);
    }

    /// Gives a task's new time limit to its launch, if that waits here and the keeper knows nothing of it.
    pub(crate) fn retime(&mut self, order: &Retime) {
        let Some(launch) = self.waiting.get_mut(&ProcessId { grant: order.grant, step: 0 }) else {
            return;
        };
        launch.time_limit = Some(order.time_limit);
        if let (Some((_, delay)), Some(before)) = (&mut launch.warning, order.warn_before) {
            *delay = order.time_limit.checked_sub(before).unwrap_or(Duration::MAX);
        }
    }

    /// Takes back a launch that is stopped while it waits. It comes without its command, so that the
    /// keeper can be given it, and report it as stopped.
    pub(crate) fn withdraw(&mut self, process: ProcessId) -> Option<Launch> {
        self.waiting.remove(&process).map(|launch| Launch { command: None, ..launch })
    }

    /// The next launch whose copy has been made, or could not be. Safe to cancel.
    pub(crate) async fn next_ready(&mut self) -> Launch {
        while let Some(prepared) = self.preparing.join_next().await {
            if let Ok((process, copy)) = prepared
                && let Some(launch) = self.waiting.remove(&process)
            {
                let copy = copy
                    .map(Into::into)
                    .map_err(|error| format!("cannot copy the folder that was sent: {error}"));
                return Launch { copy: Some(copy), ..launch };
            }
        }
        std::future::pending().await
    }
}

impl Fetcher {
    async fn fetch(&mut self, process: ProcessId, snapshot: BlobId) -> io::Result<Vec<u8>> {
        let mut archive = Vec::new();
        for number in 0..snapshot.chunks {
            self.manager.send(FromAgent::Fetch(process, number));
            archive.extend(self.chunks.recv().await.flatten().unwrap_or_default());
        }
        if blake3::hash(&archive) != snapshot.digest {
            return Err(io::Error::other("the manager no longer has it"));
        }
        tracing::info!(bytes = archive.len(), "fetched a snapshot");
        Ok(archive)
    }
}
