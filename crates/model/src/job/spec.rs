//! What a job asks of the scheduler.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::conditions::{Conditions, Need, Parent};
use super::list::ListSource;
use super::mail::Mail;
use super::sandbox::Sandbox;
use crate::ask::{Gang, Shape};
use crate::mpi::Mpi;
use crate::reservation::IdOrName;
use crate::units::Milli;
use crate::{Amount, JobId, Name, ReservationId, TaskSet, Timestamp};

/// The tag that holds the name of a job's pipeline.
#[doc(hidden)]
pub const PIPELINE_TAG: &str = "pipeline";

/// What the manager must know to schedule a job. It is small, and stays in memory while the job waits.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobSpec {
    pub name: String,
    pub pool: Option<Name>,
    pub priority: Priority,
    /// What each task needs, and for how long.
    pub shape: Shape,
    /// `None` is one task, of index 0; or one task a line of the list; or one a member of the gang.
    pub array: Option<TaskSet>,
    /// The file that gives it its tasks, once it is free to start.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub list_at_start: Option<Box<ListSource>>,
    /// The most tasks that run at once.
    pub max_running: Option<u32>,
    pub gang: Option<Gang>,
    /// Only the gang's first member runs the command, as one task; the others' grants wait for steps.
    pub leader_only: bool,
    /// What the members of its gang are served.
    #[serde(skip_serializing_if = "Mpi::is_auto")]
    pub mpi: Mpi,
    /// Jobs that must succeed first.
    pub after: Vec<JobId>,
    /// Jobs that must end first, in any way.
    pub after_any: Vec<JobId>,
    /// Whatever else it waits for.
    #[doc(hidden)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub conditions: Option<Box<Conditions>>,
    /// The ids that follow its own are kept for its tasks, one each, as in an array of Slurm's.
    #[doc(hidden)]
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_task_ids: bool,
    /// It is some of the tasks of a router's job, which owns its deadline's reservation, and has yet
    /// to copy its results.
    #[doc(hidden)]
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_part: bool,
    /// How often a task that fails is run again.
    pub retries: u32,
    /// A task that runs out of memory runs again with this many times as much.
    pub retry_mem: Option<Milli>,
    /// A line of shell that is run, with the event as JSON on stdin, when the job ends or is at risk.
    pub notify: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mail: Option<Box<Mail>>,
    /// Once this many tasks have failed, the rest are cancelled.
    pub max_fails: Option<u32>,
    /// Never start a task a second time after preemption or the loss of its node.
    pub no_requeue: bool,
    /// Nodes or racks to try first.
    pub prefer: Vec<Name>,
    /// Nodes or racks never to use.
    pub exclude: Vec<Name>,
    /// Wait, rather than be refused, if no known node could ever hold a task.
    pub wait_for_node: bool,
    /// Start out held.
    pub hold: bool,
    /// The same key from the same user returns the first job's id.
    pub key: Option<String>,
    pub reservation: Option<ReservationId>,
    /// Stands for `reservation` until the manager has looked the name up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reservation_name: Option<Name>,
    /// Which group of its deadline's jobs it is in. The manager sets it.
    #[doc(hidden)]
    pub reservation_group: u32,
    pub deadline: Option<Timestamp>,
    pub warning: Option<Warning>,
    /// Its tasks' time from SIGTERM to SIGKILL, in place of the cluster's `kill_grace`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grace: Option<Duration>,
    /// Set it with [`JobSpec::set_sandbox`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sandbox: Option<Box<Sandbox>>,
    /// Free-form notes that come back in listings.
    pub tags: BTreeMap<Name, String>,
}

impl JobSpec {
    /// Gives the job's tasks a scratch folder or an image, and keeps them to nodes that offer that.
    pub fn set_sandbox(&mut self, sandbox: Sandbox) {
        self.shape.require.extend(sandbox.required_labels());
        self.sandbox = (sandbox != Sandbox::default()).then(|| Box::new(sandbox));
    }

    /// The time before which it does not start.
    pub fn begin(&self) -> Option<Timestamp> {
        self.conditions()?.begin
    }

    pub fn set_begin(&mut self, begin: Option<Timestamp>) {
        if begin != self.begin() {
            self.conditions_mut().begin = begin;
        }
    }

    /// Makes it wait for another job.
    #[doc(hidden)]
    pub fn add_parent(&mut self, parent: Parent) {
        match parent {
            Parent { job, task: None, need: Need::Succeeds } => self.after.push(job),
            Parent { job, task: None, need: Need::Ends } => self.after_any.push(job),
            _ => self.conditions_mut().parents.push(parent),
        }
    }

    /// Every job that it waits for, in whatever way.
    #[doc(hidden)]
    pub fn parents(&self) -> impl Iterator<Item = Parent> {
        let must_succeed = self.after.iter().map(|&job| Parent::whole(job, Need::Succeeds));
        let must_end = self.after_any.iter().map(|&job| Parent::whole(job, Need::Ends));
        let others = self.conditions.iter().flat_map(|conditions| &conditions.parents);
        must_succeed.chain(must_end).chain(others.copied())
    }

    #[doc(hidden)]
    pub fn conditions(&self) -> Option<&Conditions> {
        self.conditions.as_deref()
    }

    #[doc(hidden)]
    pub fn conditions_mut(&mut self) -> &mut Conditions {
        self.conditions.get_or_insert_default()
    }

    /// Has the job run in a reservation, in place of any that it had.
    pub fn set_reservation(&mut self, reservation: IdOrName) {
        self.reservation = None;
        self.reservation_name = None;
        match reservation {
            IdOrName::Id(id) => self.reservation = Some(id),
            IdOrName::Name(name) => self.reservation_name = Some(name.into()),
        }
    }
}

impl Default for JobSpec {
    fn default() -> Self {
        Self {
            name: String::new(),
            pool: None,
            priority: Priority::Normal,
            shape: Shape { resources: Amount::cpus(1).into(), ..Shape::default() },
            array: None,
            list_at_start: None,
            max_running: None,
            gang: None,
            leader_only: false,
            mpi: Mpi::Auto,
            after: Vec::new(),
            after_any: Vec::new(),
            conditions: None,
            has_task_ids: false,
            is_part: false,
            retries: 0,
            retry_mem: None,
            notify: None,
            mail: None,
            max_fails: None,
            no_requeue: false,
            prefer: Vec::new(),
            exclude: Vec::new(),
            wait_for_node: false,
            hold: false,
            key: None,
            reservation: None,
            reservation_name: None,
            reservation_group: 0,
            deadline: None,
            warning: None,
            grace: None,
            sandbox: None,
            tags: BTreeMap::new(),
        }
    }
}

/// A job's rank among the jobs of its own user and pool.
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

crate::enum_text::named_as_in_json!(Priority);

/// A signal that tells a task to save its state. It comes some time before the time limit, or when
/// the task is preempted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Warning {
    pub signal: i32,
    /// How long before the time limit it is sent.
    pub before: Duration,
    /// It goes to the task's steps, and not to the task's own process.
    pub to_steps: bool,
}

impl Warning {
    /// The signal for a process that starts `elapsed` into its task, and how long after that it is
    /// due. The delay is `Duration::MAX` if only a preemption can bring it.
    #[doc(hidden)]
    pub fn for_process(job: &JobSpec, is_step: bool, elapsed: Duration) -> Option<(i32, Duration)> {
        let warning = job.warning.filter(|warning| warning.to_steps == is_step)?;
        let delay = (job.shape.time_limit)
            .and_then(|limit| limit.checked_sub(warning.before))
            .and_then(|due| due.checked_sub(elapsed));
        Some((warning.signal, delay.unwrap_or(Duration::MAX)))
    }
}
