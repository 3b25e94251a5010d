//! What `rota job` and `--dry-run` say of one job, beyond what a listing does.
//!
//! These are documents that `--json` prints, so a field may be added but never renamed.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::enum_text::named_as_in_json;
use crate::job::Priority;
use crate::step::StepView;
use crate::view::{JobView, Reason, ResourcesView};
use crate::{Name, TaskIndex, Timestamp};

named_as_in_json!(HistoryEvent);

/// A job with all that is known of it. Only its owner and admins get more than its [`JobView`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub struct JobReport {
    #[serde(flatten)]
    pub job: JobView,
    /// The program or the script, and its arguments.
    pub command: Option<Vec<String>>,
    /// The tasks' working folder. It is relative if they run in a copy that was sent.
    pub folder: Option<String>,
    /// The pattern of its output files, or `/dev/null`. It is null if the nodes keep its output.
    pub output: Option<String>,
    /// What has happened to it, oldest first.
    pub history: Option<Vec<HistoryEntry>>,
    /// Its failed tasks by cause, the most frequent first.
    pub causes: Option<Vec<FailureGroup>>,
    /// The first thousand of the steps that were started within its tasks.
    pub steps: Vec<StepView>,
}

/// One thing that has happened to a job, or the same thing to several of its tasks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub struct HistoryEntry {
    /// When it first happened.
    pub at: Timestamp,
    pub event: HistoryEvent,
    pub message: String,
    /// Who did it, for a change or a retry.
    pub by: Option<Name>,
    /// How often it has happened.
    pub count: u64,
    /// The first few tasks that it happened to.
    pub tasks: Vec<TaskIndex>,
}

/// The kind of a [`HistoryEntry`].
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum HistoryEvent {
    /// By `rota update`.
    Changed,
    Held,
    Released,
    /// By `rota requeue`.
    Requeued,
    Preempted,
    NodeLost,
    /// By `rota retry`, or by the job's own `--retries`.
    Retried,
    /// Its `--list-at-start` was read.
    Listed,
    /// An event of a kind that only a newer manager knows.
    #[default]
    #[serde(other)]
    Unknown,
}

/// The tasks of a job that have failed for one reason, and with one exit code if that is the reason.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub struct FailureGroup {
    pub reason: Option<Reason>,
    /// 128+N for signal N. It is set only if the reason is `exit-code` or `signal`.
    pub exit_code: Option<i32>,
    pub count: u64,
    /// The first of them to fail, by index.
    pub tasks: Vec<TaskIndex>,
    /// One for each of the most frequent ways in which the stderr of those ends.
    pub examples: Vec<FailureExample>,
}

/// One failed task, which stands for those whose stderr ends as its does.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub struct FailureExample {
    pub index: TaskIndex,
    /// Its line of the list, or its row of the table.
    pub entry: Option<String>,
    pub node: Option<Name>,
    pub message: Option<String>,
    /// The last lines of its stderr, if its node keeps that and could be asked.
    pub stderr: Vec<String>,
    /// The tasks that it stands for, with itself.
    pub alike: Vec<TaskIndex>,
}

/// A job that was admitted and not submitted, with its pool's defaults: the answer to `--dry-run`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub struct JobPreview {
    pub name: String,
    pub pool: Name,
    pub priority: Priority,
    /// How many it has. That is not known if it has a `list_at_start`.
    pub tasks: Option<u32>,
    pub list_at_start: Option<String>,
    /// What each task asks for.
    pub request: ResourcesView,
    pub time_limit_s: Option<f64>,
    /// This and the next are as in a [`JobReport`].
    pub folder: String,
    pub output: Option<String>,
    /// Its parents, by id, or in a pipeline by name.
    pub waits_for: Vec<String>,
    /// The commands of the first tasks of its list, or else the one that all of its tasks run.
    pub commands: Vec<Vec<String>>,
}

/// How many indexes are spelt out in a line of text.
const INDEXES_SHOWN: usize = 10;

/// Such as "task 3", or "tasks 3, 7, 9 and 40 more" if these are the first of `count`.
#[doc(hidden)]
pub fn name_tasks(first: &[TaskIndex], count: u64) -> String {
    let shown: Vec<_> = first.iter().take(INDEXES_SHOWN).map(TaskIndex::to_string).collect();
    let noun = if count == 1 { "task" } else { "tasks" };
    match count.saturating_sub(shown.len() as u64) {
        0 => format!("{noun} {}", shown.join(", ")),
        more => format!("{noun} {} and {more} more", shown.join(", ")),
    }
}

impl FailureGroup {
    /// Such as "out-of-memory" or "exit-code 3".
    pub fn cause(&self) -> String {
        const SIGNAL_BASE: i32 = 128;
        match (self.reason, self.exit_code) {
            (Some(Reason::Signal), Some(code)) => {
                format!("signal {}", code.saturating_sub(SIGNAL_BASE))
            }
            (Some(reason), Some(code)) => format!("{reason} {code}"),
            (Some(reason), None) => reason.to_string(),
            (None, _) => "other causes".to_owned(),
        }
    }
}

/// Several lines, with no line feed after the last. They hold users' text as it is.
impl fmt::Display for FailureGroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tasks = name_tasks(&self.tasks, self.count);
        write!(f, "{} failed with {}: {tasks}", self.count, self.cause())?;
        for example in &self.examples {
            write!(f, "\n  task {}", example.index)?;
            if let Some(entry) = &example.entry {
                write!(f, " ({entry})")?;
            }
            if let Some(node) = &example.node {
                write!(f, " on {node}")?;
            }
            if let Some(message) = &example.message {
                write!(f, ": {message}")?;
            }
            for line in &example.stderr {
                write!(f, "\n    | {line}")?;
            }
            if self.examples.len() > 1 && example.alike.len() > 1 {
                let alike = name_tasks(&example.alike, example.alike.len() as u64);
                write!(f, "\n    {alike} end this way")?;
            }
        }
        Ok(())
    }
}
