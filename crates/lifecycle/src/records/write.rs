//! The changes that a machine can ask to have stored.

use bytes::Bytes;
use rota_model::job::Command;
use rota_model::{JobId, Name};
use rota_protocol::agent::BlobId;

use super::job::JobRecord;
use super::node::NodeRecord;
use super::progress::Progress;
use super::step::StepRecord;
use super::task::TaskRecord;

/// One change to the store. The changes of one commit are stored all or none.
#[derive(Debug)]
pub enum Write {
    Job(JobId, Box<JobRecord>),
    /// A command without its environment and script, which are blobs.
    Command(JobId, Box<Command>),
    Progress(JobId, Progress),
    Task(JobId, TaskRecord),
    Step(JobId, Box<StepRecord>),
    Blob(BlobId, Bytes),
    /// The highest id that has been given out.
    LastJob(JobId),
    Node(Box<NodeRecord>),
    /// Deletes all of a job's records but those of its tasks and steps.
    DeleteJob(JobId),
    DeleteBlob(BlobId),
    DeleteNode(Name),
}
