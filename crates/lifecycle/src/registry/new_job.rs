//! A job that has been admitted, and is not stored yet.

use bytes::Bytes;
use rota_model::job::{Command, JobSpec, Need, Submission};
use rota_model::view::JobKind;
use rota_model::{TaskSet, Timestamp};
use rota_protocol::agent::BlobId;
use rota_protocol::handshake::Caller;

use super::blobs::blob_id;
use crate::records::JobRecord;

/// The digest by which a repeated request is known. Keys are each user's own, and each `kind`'s.
pub fn key_digest(user: &str, kind: &str, key: &[u8]) -> blake3::Hash {
    blake3::hash(&[user.as_bytes(), b"\0", kind.as_bytes(), b"\0", key].concat())
}

/// All that must be stored of a new job.
pub struct NewJob {
    pub record: JobRecord,
    /// Without its environment and script, which are blobs.
    pub(super) command: Command,
    /// The content of each blob that the record names.
    pub(super) blobs: Vec<(BlobId, Bytes)>,
    /// The jobs of the same submission that it waits for, by their place in that.
    pub siblings: Vec<(usize, Need)>,
}

impl NewJob {
    pub fn batch(owner: &Caller, now: Timestamp, submission: Submission, tasks: TaskSet) -> Self {
        let Submission { spec, mut command, list, snapshot } = submission;
        let env = std::mem::take(&mut command.env);
        let script = command.script.take();
        let record = JobRecord::new(JobKind::Batch, owner, now, spec, tasks);

        let mut job = Self { record, command, blobs: Vec::new(), siblings: Vec::new() };
        job.record.is_array |= list.is_some() || job.record.spec.list_at_start.is_some();
        job.record.env = Some(job.add_blob(env.0));
        job.record.script = script.map(|script| job.add_blob(script));
        job.record.list = list.map(|list| job.add_blob(list.0));
        job.record.snapshot = snapshot.map(|snapshot| job.add_blob(snapshot));
        job
    }

    /// The job that stands for a framework's session.
    pub fn framework(owner: &Caller, now: Timestamp, spec: JobSpec, key: blake3::Hash) -> Self {
        let mut record = JobRecord::new(JobKind::Session, owner, now, spec, TaskSet::counted(1));
        record.key = Some(key);
        Self { record, command: Command::default(), blobs: Vec::new(), siblings: Vec::new() }
    }

    /// Gives it a snapshot in place of any of its own. `id` must be that of `content`.
    pub fn share_snapshot(&mut self, id: BlobId, content: Bytes) {
        self.record.snapshot = Some(id);
        self.blobs.push((id, content));
    }

    fn add_blob(&mut self, content: Bytes) -> BlobId {
        let id = blob_id(&content);
        self.blobs.push((id, content));
        id
    }
}
