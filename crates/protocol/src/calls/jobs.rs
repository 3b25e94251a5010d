use std::time::Duration;

use bytes::Bytes;
use rota_model::job::Submission;
use rota_model::view::{Explanation, JobView, State, TaskView};
use rota_model::{Epoch, JobId, Name, TaskIndex};
use serde::{Deserialize, Serialize};

use crate::agent::LogName;

super::calls! {
    Submit {
        job: Submission,
        /// Stands in for a key, so that a submit whose reply was lost can be sent again.
        nonce: Option<uuid::Uuid>,
    } -> JobId;

    GetJob { job: JobId } -> JobView;
    /// The caller's latest job.
    LastJob {} -> JobId;
    /// Newest first.
    ListJobs {
        before: Option<JobId>,
        limit: usize,
        /// Empty is every state.
        states: Vec<State>,
        user: Option<Name>,
        pool: Option<Name>,
        /// A part of the name.
        search: Option<String>,
        tag: Option<(Name, String)>,
    } -> Vec<JobView>;
    /// Answers when the job has ended, or with its present state at the timeout.
    WaitForJob { job: JobId, timeout: Duration } -> JobView;
    Why { job: JobId } -> Explanation;

    ListTasks {
        job: JobId,
        from: TaskIndex,
        limit: usize,
        /// Empty is every state.
        states: Vec<State>,
    } -> TaskPage;
    ReadLog { log: LogName, node: Name, offset: u64 } -> Bytes;
    /// To the process that writes `log`. See [`crate::agent::Answer::Taken`].
    SendInput { log: LogName, node: Name, data: Bytes, change: Option<crate::agent::InputChange> } -> Option<usize>;

    Control { job: JobId, task: Option<TaskIndex>, action: Action } -> ();
    Retry { job: JobId, memory_mib: Option<u64>, time_limit: Option<Duration> } -> u64;

    /// What has happened since `after`, or from now on. With nothing to tell, it waits `timeout`.
    Events { after: Option<Cursor>, job: Option<JobId>, timeout: Duration } -> EventPage;
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TaskPage {
    pub tasks: Vec<TaskView>,
    /// Where the next page starts. A page may be empty and still have a next.
    pub next: Option<TaskIndex>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    Cancel,
    #[default]
    Hold,
    Release,
    /// Stops what runs, and puts it back in the queue without using up a retry.
    Requeue,
    Signal(i32),
    /// To its steps, and not to its own processes.
    SignalSteps(i32),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    pub epoch: Epoch,
    pub sequence: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct EventPage {
    pub events: Vec<Event>,
    pub cursor: Cursor,
    /// Some events are gone, so the caller must list afresh what it follows.
    pub missed: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Event {
    Job {
        job: std::sync::Arc<JobView>,
    },
    Task {
        job: JobId,
        task: TaskView,
    },
    Node {
        node: Name,
        state: rota_model::view::NodeState,
    },
    /// From a newer manager.
    #[serde(other)]
    Unknown,
}
