//! Between records and the store's bytes.

use bytes::Bytes;
use rota_lifecycle::records::Write;
use rota_lifecycle::registry::CHUNK_BYTES;
use rota_protocol::{Document, Failure, failure};
use rota_store::Change;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::keys;

/// The change that stores a record under a key.
pub fn put<T: Serialize + DeserializeOwned>(key: Vec<u8>, record: &T) -> Change {
    Change::Put(key, Document::new(record).0)
}

pub(crate) fn decode<T: Serialize + DeserializeOwned>(value: Bytes) -> Result<T, Failure> {
    let damaged = |cause| failure!(Unavailable, "the store is damaged ({cause}); restore a backup");
    Document::from_bytes(value).read().map_err(damaged)
}

/// The changes that carry out a machine's writes.
pub fn changes_for(writes: impl IntoIterator<Item = Write>) -> Vec<Change> {
    let mut changes = Vec::new();
    for write in writes {
        match write {
            Write::Job(id, record) => changes.push(put(keys::of_job(keys::JOBS, id), &record)),
            Write::Command(id, command) => {
                changes.push(put(keys::of_job(keys::COMMANDS, id), &command));
            }
            Write::Progress(id, progress) => {
                changes.push(put(keys::of_job(keys::PROGRESS, id), &progress));
            }
            Write::Task(id, task) => changes.push(put(keys::task(id, task.status.index), &task)),
            Write::Step(id, step) => changes.push(put(keys::step(id, step.cursor()), &step)),
            Write::Blob(id, content) => {
                for (chunk, number) in content.chunks(CHUNK_BYTES).zip(0..) {
                    changes.push(Change::Put(keys::chunk(id, number), content.slice_ref(chunk)));
                }
            }
            Write::LastJob(id) => changes.push(put(keys::LAST_JOB.to_vec(), &id)),
            Write::Node(record) => changes.push(put(keys::node(&record.spec.name), &record)),
            Write::DeleteJob(id) => {
                for table in keys::JOB_TABLES {
                    changes.push(Change::Delete(keys::of_job(table, id)));
                }
            }
            Write::DeleteBlob(id) => {
                for number in 0..id.chunks {
                    changes.push(Change::Delete(keys::chunk(id, number)));
                }
            }
            Write::DeleteNode(name) => changes.push(Change::Delete(keys::node(&name))),
        }
    }
    changes
}
