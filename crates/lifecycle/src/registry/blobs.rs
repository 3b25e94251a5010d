//! Blobs: environments, scripts, lists and snapshots, each stored once however many jobs use it.

use std::collections::HashMap;

use rota_protocol::agent::BlobId;

/// A blob is stored, and sent to agents, in chunks of this size.
pub const CHUNK_BYTES: usize = 256 * 1024;

/// The id of the blob with this content.
pub fn blob_id(content: &[u8]) -> BlobId {
    BlobId { digest: blake3::hash(content), chunks: content.len().div_ceil(CHUNK_BYTES) as u32 }
}

/// How many jobs use each blob, and whether it has reached the store.
#[derive(Default)]
pub(super) struct Blobs(HashMap<BlobId, Use>);

#[derive(Default)]
struct Use {
    jobs: usize,
    is_stored: bool,
}

impl Blobs {
    pub(super) fn acquire(&mut self, id: BlobId) {
        self.0.entry(id).or_default().jobs += 1;
    }

    pub(super) fn is_stored(&self, id: BlobId) -> bool {
        self.0[&id].is_stored
    }

    pub(super) fn mark_stored(&mut self, id: BlobId) {
        self.0.get_mut(&id).expect("a job uses the blob").is_stored = true;
    }

    /// Counts one use less, and says whether that was the last.
    pub(super) fn release(&mut self, id: BlobId) -> bool {
        let blob = self.0.get_mut(&id).expect("a job uses the blob");
        blob.jobs -= 1;
        let was_the_last = blob.jobs == 0;
        if was_the_last {
            self.0.remove(&id);
        }
        was_the_last
    }

    pub(super) fn total_uses(&self) -> usize {
        self.0.values().map(|blob| blob.jobs).sum()
    }
}
