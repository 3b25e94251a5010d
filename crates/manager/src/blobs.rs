//! Environments, scripts and lists: stored once, by content, in chunks.

use std::collections::HashMap;

use bytes::Bytes;
use rota_protocol::{Failure, failure};
use rota_store::Change;
use serde::{Deserialize, Serialize};

use crate::records::keys;
use crate::storage::Storage;

const CHUNK_BYTES: usize = 256 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct BlobId {
    digest: blake3::Hash,
    chunks: u32,
}

impl BlobId {
    pub(crate) fn of(content: &[u8]) -> Self {
        Self { digest: blake3::hash(content), chunks: content.len().div_ceil(CHUNK_BYTES) as u32 }
    }

    fn prefix(&self) -> Vec<u8> {
        [keys::BLOBS, self.digest.as_bytes()].concat()
    }

    fn keys(self) -> impl Iterator<Item = Vec<u8>> {
        (0..self.chunks).map(move |chunk| [&self.prefix()[..], &chunk.to_be_bytes()].concat())
    }

    pub(crate) async fn read(self, storage: &Storage) -> Result<Bytes, Failure> {
        let chunks = storage.scan(self.prefix(), Vec::new(), self.chunks as usize).await?;
        let content = chunks.into_iter().map(|(_, chunk)| chunk).collect::<Vec<_>>().concat();
        if Self::of(&content) != self {
            return Err(failure!(
                Unavailable,
                "the store has lost part of this job; submit it again"
            ));
        }
        Ok(content.into())
    }
}

/// How many jobs use each blob, and whether it has reached the store.
#[derive(Default)]
pub(crate) struct Blobs(HashMap<BlobId, (usize, bool)>);

impl Blobs {
    /// Counts one more user, and gives the changes that store the blob if it may be missing.
    pub(crate) fn acquire(&mut self, id: BlobId, content: &Bytes) -> Vec<Change> {
        let (users, stored) = self.0.entry(id).or_default();
        *users += 1;
        let chunks = content.chunks(CHUNK_BYTES).map(|chunk| content.slice_ref(chunk));
        id.keys()
            .zip(chunks)
            .filter(|_| !*stored)
            .map(|(key, chunk)| Change::Put(key, chunk))
            .collect()
    }

    pub(crate) fn mark_stored(&mut self, id: BlobId) {
        self.0.entry(id).or_default().1 = true;
    }

    /// Counts one user less, and gives the changes that delete the blob if that was the last.
    pub(crate) fn release(&mut self, id: BlobId) -> Vec<Change> {
        match self.0.get_mut(&id) {
            Some((users @ 2.., _)) => {
                *users -= 1;
                Vec::new()
            }
            _ => {
                self.0.remove(&id);
                id.keys().map(Change::Delete).collect()
            }
        }
    }
}
