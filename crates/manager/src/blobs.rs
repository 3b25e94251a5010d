//! Environments, scripts and lists: stored once, by content, in chunks.

use std::collections::HashMap;

use bytes::Bytes;
use rota_protocol::{Failure, failure};
use rota_store::Change;

use crate::records::keys;
use crate::storage::Storage;

pub(crate) use rota_protocol::agent::BlobId;

const CHUNK_BYTES: usize = 256 * 1024;

pub(crate) fn id_of(content: &[u8]) -> BlobId {
    BlobId { digest: blake3::hash(content), chunks: content.len().div_ceil(CHUNK_BYTES) as u32 }
}

fn prefix(id: BlobId) -> Vec<u8> {
    [keys::BLOBS, id.digest.as_bytes()].concat()
}

fn chunk_key(id: BlobId, chunk: u32) -> Vec<u8> {
    [&prefix(id)[..], &chunk.to_be_bytes()].concat()
}

fn chunk_keys(id: BlobId) -> impl Iterator<Item = Vec<u8>> {
    (0..id.chunks).map(move |chunk| chunk_key(id, chunk))
}

impl Storage {
    pub(crate) async fn blob(&self, id: BlobId) -> Result<Bytes, Failure> {
        let chunks = self.scan(prefix(id), Vec::new(), id.chunks as usize).await?;
        let content = chunks.into_iter().map(|(_, chunk)| chunk).collect::<Vec<_>>().concat();
        if id_of(&content) != id {
            return Err(failure!(
                Unavailable,
                "the store has lost part of this job; submit it again"
            ));
        }
        Ok(content.into())
    }

    pub(crate) async fn chunk(&self, id: BlobId, number: u32) -> Option<Bytes> {
        Some(self.scan(chunk_key(id, number), Vec::new(), 1).await.ok()?.pop()?.1)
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
        chunk_keys(id)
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
                chunk_keys(id).map(Change::Delete).collect()
            }
        }
    }
}
