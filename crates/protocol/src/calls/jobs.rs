//! Calls that submit, follow and control jobs.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use rota_model::job::{Command, Submission};
use rota_model::view::{Explanation, JobView, NodeState, State, TaskView};
use rota_model::{Epoch, JobId, Name, TaskIndex};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::call::calls;
use crate::agent::{InputChange, LogName};

calls! {
    /// Adds a job, and answers once it is stored.
    Submit {
        job: Submission,
        /// Stands in for a key, so that a submit whose reply was lost can be sent again.
        nonce: Option<Uuid>,
    } -> JobId;

    /// Refuses a job as [`Submit`] would for its pool's limits or the size of the nodes. It stores
    /// nothing.
    CheckJob { job: Submission } -> ();

    /// Gives a job as it stands now.
    GetJob { job: JobId } -> JobView;

    /// Gives the command of one of the caller's own jobs, with its variables and its script.
    GetCommand { job: JobId } -> Command;

    /// Gives the id of the caller's latest job.
    LastJob {} -> JobId;

    /// Lists a page of jobs, newest first.
    ListJobs {
        before: Option<JobId>,
        limit: usize,
        /// Empty is every state.
        states: Vec<State>,
        user: Option<Name>,
        pool: Option<Name>,
        /// A part of the name.
        search: Option<String>,
        /// A pattern for the whole name; see [`rota_model::glob`].
        name: Option<String>,
        tag: Option<(Name, String)>,
        /// Include the jobs that run `--notify` commands.
        notifications: bool,
    } -> Vec<JobView>;

    /// Answers when the job has ended, or with its present state at the timeout.
    WaitForJob { job: JobId, timeout: Duration } -> JobView;

    /// Explains why a job waits.
    Why { job: JobId } -> Explanation;

    /// Lists a page of a job's tasks, in order of index.
    ListTasks {
        job: JobId,
        from: TaskIndex,
        limit: usize,
        /// Empty is every state.
        states: Vec<State>,
        /// Ask the nodes of the tasks that run what those use now.
        measured: bool,
    } -> TaskPage;

    /// Reads a chunk of the output that an agent has kept. It is empty at the end so far.
    ReadLog { log: LogName, node: Name, offset: u64 } -> Bytes;

    /// Gives input to the process that writes `log`. The reply is that of
    /// [`Answer::Taken`](crate::agent::Answer::Taken).
    SendInput {
        log: LogName,
        node: Name,
        data: Bytes,
        change: Option<InputChange>,
    } -> Option<usize>;

    /// Acts on a job, or on one of its tasks.
    Control { job: JobId, task: Option<TaskIndex>, action: Action } -> ();

    /// Runs a job's unsuccessful tasks again, with any new limits. The reply is how many.
    Retry { job: JobId, memory_mib: Option<u64>, time_limit: Option<Duration> } -> u64;

    /// Tells what has happened since `after`, or from now on. With nothing to tell, it waits for
    /// `timeout`.
    Events { after: Option<Cursor>, job: Option<JobId>, timeout: Duration } -> EventPage;
}

/// One reply to [`ListTasks`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TaskPage {
    pub tasks: Vec<TaskView>,
    /// Where the next page starts. A page may be empty and still have a next.
    pub next: Option<TaskIndex>,
}

/// What [`Control`] does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    Cancel,
    #[default]
    Hold,
    Release,
    /// Stops what runs, and puts it back in the queue without using up a retry.
    Requeue,
    /// Sends a signal to its own processes.
    Signal(i32),
    /// Sends a signal to its steps, and not to its own processes.
    SignalSteps(i32),
}

/// A place in the manager's stream of events.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    pub epoch: Epoch,
    pub sequence: u64,
}

/// One reply to [`Events`], with the cursor from which to go on.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct EventPage {
    pub events: Vec<Event>,
    pub cursor: Cursor,
    /// Some events are gone, so the caller must list afresh what it follows.
    pub missed: bool,
}

/// The new state of a job, a task or a node.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Event {
    Job {
        job: Arc<JobView>,
    },
    Task {
        job: JobId,
        task: Box<TaskView>,
    },
    Node {
        node: Name,
        state: NodeState,
    },
    /// An event of a kind that only a newer manager knows.
    #[serde(other)]
    Unknown,
}
