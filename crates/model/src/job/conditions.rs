//! What a job waits for before it asks for anything: a time, and other jobs.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Invalid, JobId, TaskIndex, Timestamp, invalid};

/// What a job waits for, beyond `after` and `after_any`. Few jobs have any.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Conditions {
    /// It does not start before this time.
    pub begin: Option<Timestamp>,
    pub parents: Vec<Parent>,
    /// Any one of its parents is enough, including those in `after` and `after_any`.
    pub any_parent: bool,
    /// It waits for its user's earlier jobs of the same name to end.
    pub singleton: bool,
}

impl Conditions {
    pub(super) fn validate(&self) -> Result<(), Invalid> {
        let mut task_by_task = self.parents.iter().filter(|parent| parent.need == Need::EachTask);
        if self.any_parent && (self.singleton || task_by_task.clone().next().is_some()) {
            return Err(invalid!(
                "a job that waits task by task, or for its namesakes, must wait for all its parents"
            ));
        }
        if task_by_task.any(|parent| parent.task.is_some()) {
            return Err(invalid!("--after-each takes a whole job; leave out the task"));
        }
        Ok(())
    }
}

/// A job, or one of its tasks, that another job waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Parent {
    pub job: JobId,
    pub task: Option<TaskIndex>,
    pub need: Need,
}

impl Parent {
    pub fn whole(job: JobId, need: Need) -> Self {
        Self { job, task: None, need }
    }
}

/// What a parent must do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Need {
    /// It ends, in any way.
    Ends,
    Succeeds,
    /// It fails or is cancelled.
    Fails,
    /// None of its tasks waits any longer, and this long has passed since the first one started.
    Starts(Duration),
    /// Its task of the same index succeeds, for each task of the dependant. A task that has no such
    /// counterpart waits for the whole parent to succeed.
    EachTask,
}
