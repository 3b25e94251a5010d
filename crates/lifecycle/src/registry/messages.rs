//! The inputs and effects of the registry.

use std::sync::Arc;

use rota_model::job::Parent;
use rota_model::view::State;
use rota_model::{JobId, ReservationId, Timestamp};
use rota_protocol::Failure;
use rota_protocol::agent::BlobId;

use super::new_job::NewJob;
use super::revival::{Retry, Revival};
use crate::job::{Backlog, Job, LiveJob, Message};
use crate::records::Write;
use crate::recovery::Losses;
use crate::reply::{Answer, Outcome, Reply};

/// Something that the registry is told or asked.
pub enum Input {
    /// A job from the store, as the manager starts. Parents come before their dependants.
    Load(Box<Job>, Backlog),
    /// Stores all of the jobs or none. The first has the key, and is the answer; the ids of the
    /// others follow its own.
    Submit(Vec<NewJob>, Outcome<JobId>),
    /// For the stored job that has this key.
    FindKey(blake3::Hash, Reply<Option<JobId>>),
    /// For a job's session. If the job has ended, the registry answers in its place.
    Deliver(JobId, Message),
    /// Every node has reported or is lost.
    Recovered(Arc<Losses>),
    /// A job's end has been stored.
    Ended(JobId, State, Timestamp),
    /// These parts may expire as any job does.
    Released(Vec<JobId>),
    /// Runs an ended job again. The answer is how many of its tasks will run.
    Retry(Box<Retry>, Outcome<u64>),
    /// Answers [`Effect::PrepareRevival`].
    RevivalPrepared(JobId, Result<Box<Revival>, Failure>),
    /// Answers [`Effect::Commit`].
    Committed(JobId, Result<(), Failure>),
    /// Answers [`Effect::SettleDoubt`].
    DoubtSettled(JobId),
    /// Answers [`Effect::DeleteTasks`] and [`Effect::Delete`].
    Deleted,
}

/// Something that the registry's driver must do.
pub enum Effect {
    /// Try once to store these, and give [`Input::Committed`] with the same id.
    Commit(JobId, Vec<Write>),
    /// Store this, trying until that succeeds, and give [`Input::DoubtSettled`] with the same id.
    SettleDoubt(JobId, Box<Write>),
    StartSession(Box<LiveJob>),
    /// Give the job's session [`Message::ParentNews`] of this parent, now and at each change.
    FollowParent(JobId, Parent),
    Deliver(JobId, Message),
    /// The session has been given its last message.
    CloseSession(JobId),
    /// List a job that had ended before the manager started.
    ListEnded(Box<Job>),
    Unlist(JobId),
    /// No job needs this reservation, which was made for a deadline, any longer.
    EndReservation(ReservationId),
    /// Build a [`Revival`], and give [`Input::RevivalPrepared`].
    PrepareRevival(Box<Retry>),
    /// Delete the task records of these jobs, trying until that succeeds.
    DeleteTasks(Vec<JobId>),
    /// Store these deletions, trying until that succeeds.
    Delete(Vec<Write>),
    /// Delete this blob, trying until that succeeds. No input follows.
    DeleteBlob(BlobId),
    Answer(Answer),
}
