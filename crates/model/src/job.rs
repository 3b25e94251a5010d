//! A batch job as it is submitted.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::ask::{Gang, Shape};
use crate::{Amount, ByteString, JobId, Name, ReservationId, TaskSet, Timestamp};

mod validate;

pub use validate::validate_snapshot;

/// What the manager must know to schedule a job. It is small, and stays in memory while the job waits.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobSpec {
    pub name: String,
    pub pool: Option<Name>,
    pub priority: Priority,
    /// Per task.
    pub shape: Shape,
    /// `None` is one task, of index 0; or one task a line of the list; or one a member of the gang.
    pub array: Option<TaskSet>,
    pub max_running: Option<u32>,
    pub gang: Option<Gang>,
    /// Only the gang's first member runs the command, as one task; the others' grants wait for steps.
    pub leader_only: bool,
    /// Jobs that must succeed first.
    pub after: Vec<JobId>,
    /// Jobs that must end first, in any way.
    pub after_any: Vec<JobId>,
    pub retries: u32,
    /// A task that runs out of memory runs again with this many times as much.
    pub retry_mem: Option<crate::units::Milli>,
    /// A line of shell that is run, with the event as JSON on stdin, when the job ends or is at risk.
    pub notify: Option<String>,
    /// Once this many tasks have failed, the rest are cancelled.
    pub max_fails: Option<u32>,
    /// Never start a task a second time after preemption or the loss of its node.
    pub no_requeue: bool,
    pub prefer: Vec<Name>,
    pub exclude: Vec<Name>,
    /// Wait, rather than be refused, if no known node could ever hold a task.
    pub wait_for_node: bool,
    /// Start out held.
    pub hold: bool,
    /// The same key from the same user returns the first job's id.
    pub key: Option<String>,
    pub reservation: Option<ReservationId>,
    pub deadline: Option<Timestamp>,
    pub warning: Option<Warning>,
    /// Free-form notes that come back in listings.
    pub tags: BTreeMap<Name, String>,
}

impl Default for JobSpec {
    fn default() -> Self {
        Self {
            name: String::new(),
            pool: None,
            priority: Priority::Normal,
            shape: Shape { resources: Amount::cpus(1).into(), ..Shape::default() },
            array: None,
            max_running: None,
            gang: None,
            leader_only: false,
            after: Vec::new(),
            after_any: Vec::new(),
            retries: 0,
            retry_mem: None,
            notify: None,
            max_fails: None,
            no_requeue: false,
            prefer: Vec::new(),
            exclude: Vec::new(),
            wait_for_node: false,
            hold: false,
            key: None,
            reservation: None,
            deadline: None,
            warning: None,
            tags: BTreeMap::new(),
        }
    }
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    schemars::JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum Priority {
    VeryLow,
    Low,
    #[default]
    Normal,
    High,
    VeryHigh,
}

crate::view::named_as_in_json!(Priority);

/// What a task runs. Only its owner and the node that runs it may see this.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Command {
    /// The program and its arguments; with a `script`, its name and its arguments.
    /// In a job with a list, each `{}` stands for the task's entry.
    pub argv: Vec<ByteString>,
    /// The text to run, copied at submission. Without a `#!` line it runs under `/bin/sh`.
    pub script: Option<Bytes>,
    pub cwd: ByteString,
    pub env: Environment,
    pub stdout: Output,
    /// `None` goes where stdout does: its own stream if the agent keeps it, else the same file.
    pub stderr: Option<Output>,
    /// Append to output files, and keep them even if they stay empty.
    pub append_output: bool,
    /// A client sends what it reads. Without this, it reads nothing.
    #[doc(hidden)]
    pub streams_input: bool,
    /// With streamed input: its input and its output go through a terminal.
    #[doc(hidden)]
    pub terminal: Option<TerminalSize>,
    /// The id that its tasks see, if it is a part of a router's job.
    #[doc(hidden)]
    pub alias: Option<JobId>,
    /// All that it reads, unless that is streamed.
    #[doc(hidden)]
    pub input: Option<Bytes>,
}

impl Command {
    /// Runs a line of shell in this command's environment, and in its folder if the node has that.
    #[doc(hidden)]
    pub fn hook(&self, line: &str) -> Self {
        let shell =
            ["/bin/sh", "-c", "cd \"$1\" 2>/dev/null; eval \"$2\"", "notify"].map(ByteString::from);
        let argv = shell.into_iter().chain([self.cwd.clone(), line.into()]).collect();
        Self { argv, env: self.env.clone(), ..Self::default() }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Output {
    /// The agent keeps it, for `rota logs`.
    #[default]
    Keep,
    Discard,
    /// A path, relative to the working folder, where `%j` is the job and `%a` the index.
    File(ByteString),
}

/// Variables as `execve` takes them: each `NAME=value` ends with a NUL. The last of a name wins.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Environment(pub Bytes);

impl Environment {
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.0.split(|&byte| byte == 0).filter_map(|variable| {
            let equals = variable.iter().position(|&byte| byte == b'=')?;
            Some((&variable[..equals], &variable[equals + 1..]))
        })
    }
}

impl FromIterator<(ByteString, ByteString)> for Environment {
    fn from_iter<I: IntoIterator<Item = (ByteString, ByteString)>>(variables: I) -> Self {
        let mut block = Vec::new();
        for (name, value) in variables {
            block.extend([&name[..], b"=", &value[..], b"\0"].concat());
        }
        Self(block.into())
    }
}

/// The entries of `--each-line`, each ending with a line feed. Entry N is the job's Nth task.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct List(pub Bytes);

impl List {
    pub fn entries(&self) -> impl Iterator<Item = &[u8]> {
        self.0.split(|&byte| byte == b'\n').filter(|entry| !entry.is_empty())
    }
}

/// A whole job, as a client sends it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Submission {
    pub spec: JobSpec,
    pub command: Command,
    pub list: Option<List>,
    /// A folder, as a gzipped tar archive. The tasks run in a copy of it, or with a relative `cwd`,
    /// in that part of the copy.
    pub snapshot: Option<Bytes>,
}

impl Submission {
    #[doc(hidden)]
    pub fn hook(&self) -> Option<Command> {
        self.spec.notify.as_ref().map(|line| self.command.hook(line))
    }
}

/// A signal some time before the time limit, so that a task can save its state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Warning {
    pub signal: i32,
    pub before: Duration,
    /// It goes to the task's steps, and not to the task's own process.
    pub to_steps: bool,
}

impl Warning {
    /// The signal for a process that starts `elapsed` into its task, and how long after that.
    #[doc(hidden)]
    pub fn for_process(job: &JobSpec, is_step: bool, elapsed: Duration) -> Option<(i32, Duration)> {
        let warning = job.warning.filter(|warning| warning.to_steps == is_step)?;
        Some((
            warning.signal,
            job.shape.time_limit?.checked_sub(warning.before)?.checked_sub(elapsed)?,
        ))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TerminalSize {
    pub rows: u16,
    pub columns: u16,
}
