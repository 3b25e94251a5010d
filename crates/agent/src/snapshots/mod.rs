//! `--send`: a launch waits here, and not in the keeper, until its job's folder is on this node.
//! If the connection ends meanwhile, the keeper does not hold it, so it counts as never started.

mod folders;

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use rota_model::ProcessId;
use rota_protocol::agent::{BlobId, FromAgent, Launch};
use tokio::sync::Mutex;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::task::{JoinSet, spawn_blocking};

pub(crate) use folders::Folders;

/// Lasts for one connection to the manager.
pub(crate) struct Snapshots {
    folders: Folders,
    waiting: HashMap<ProcessId, Launch>,
    preparing: JoinSet<(ProcessId, io::Result<PathBuf>)>,
    chunks: UnboundedSender<Option<Bytes>>,
    /// One at a time, so that tasks which start together fetch their snapshot once.
    fetcher: Arc<Mutex<Fetcher>>,
}

struct Fetcher {
    manager: UnboundedSender<FromAgent>,
    chunks: UnboundedReceiver<Option<Bytes>>,
}

impl Snapshots {
    pub(crate) fn new(folders: Folders, manager: UnboundedSender<FromAgent>) -> Self {
        let (sender, chunks) = mpsc::unbounded_channel();
        let fetcher = Arc::new(Mutex::new(Fetcher { manager, chunks }));
        Self {
            folders,
            waiting: HashMap::new(),
            preparing: JoinSet::new(),
            chunks: sender,
            fetcher,
        }
    }

    pub(crate) fn prepare(&mut self, launch: Launch, snapshot: BlobId) {
        let (process, job, user) = (launch.tag.process, launch.tag.job, launch.user.clone());
        let (folders, fetcher) = (self.folders.clone(), self.fetcher.clone());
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

    pub(crate) fn receive(&self, chunk: Option<Bytes>) {
        _ = self.chunks.send(chunk);
    }

    /// For a launch that is stopped while it waits: one that runs nothing, for the keeper to stop.
    pub(crate) fn withdraw(&mut self, process: ProcessId) -> Option<Launch> {
        self.waiting.remove(&process).map(|launch| Launch { command: None, ..launch })
    }

    /// Safe to cancel.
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
            _ = self.manager.send(FromAgent::Fetch(process, number));
            archive.extend(self.chunks.recv().await.flatten().unwrap_or_default());
        }
        if blake3::hash(&archive) != snapshot.digest {
            return Err(io::Error::other("the manager no longer has it"));
        }
        tracing::info!(bytes = archive.len(), "fetched a snapshot");
        Ok(archive)
    }
}
