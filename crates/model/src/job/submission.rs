//! A whole job as a client sends it, and the checks on it that need no cluster.

use std::collections::BTreeSet;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::bounds::{at_most, check_names};
use super::command::Command;
use super::conditions::Need;
use super::list::{List, ListSource};
use super::spec::JobSpec;
use crate::units::Milli;
use crate::{Invalid, TaskSet, invalid, limits};

const TAG_BYTES: usize = 16 * limits::NAME_BYTES;
/// The factor that changes nothing.
const ONE: Milli = Milli(1000);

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
    /// The command that `--notify` runs, if the job has one.
    #[doc(hidden)]
    pub fn hook(&self) -> Option<Command> {
        self.spec.notify.as_ref().map(|line| self.command.hook(line))
    }

    /// Checks the job, and returns the indexes of its tasks.
    pub fn validate(&self) -> Result<TaskSet, Invalid> {
        self.command.validate()?;
        self.spec.validate()?;
        if let Some(sandbox) = &self.spec.sandbox {
            sandbox.validate()?;
        }
        validate_snapshot(self.snapshot.as_ref())?;
        if let Some(columns) = self.list.as_ref().and_then(List::columns) {
            columns.check(&self.command.argv)?;
        }
        if let Some(mail) = &self.spec.mail {
            mail.validate()?;
        }
        self.tasks()
    }

    fn tasks(&self) -> Result<TaskSet, Invalid> {
        let spec = &self.spec;
        if let Some(gang) = spec.gang {
            if gang.size == 0 || gang.per_node == Some(0) {
                return Err(invalid!("--gang and --per-node must be 1 or more"));
            }
            at_most("the gang", gang.size as usize, limits::GANG_SIZE as usize, "members")?;
        }
        let members = spec.gang.filter(|_| !spec.leader_only).map(|gang| gang.size);
        if let Some(source) = &spec.list_at_start {
            return self.check_list_source(source).map(|()| TaskSet::counted(1));
        }
        match (&spec.array, &self.list, members) {
            (None, None, None) => Ok(TaskSet::counted(1)),
            (Some(array), None, None) => Ok(array.clone()),
            (None, Some(list), None) => list.validate().map(TaskSet::counted),
            (Some(array), Some(list), None) if list.validate()? == array.count() => {
                Ok(array.clone())
            }
            (None, None, Some(members)) => Ok(TaskSet::counted(members)),
            _ => Err(invalid!(
                "--array, --each-line, --each-row and --gang each set the job's tasks; use only one"
            )),
        }
    }

    fn check_list_source(&self, source: &ListSource) -> Result<(), Invalid> {
        let spec = &self.spec;
        if source.path.is_empty() || source.path.contains(&0) {
            return Err(invalid!("--list-at-start needs the path of a file"));
        }
        at_most("the list's path", source.path.len(), limits::ENTRY_BYTES, "bytes")?;
        let has_own_tasks = spec.gang.is_some_and(|_| !spec.leader_only);
        if has_own_tasks || spec.array.is_some() || self.list.is_some() || spec.has_task_ids {
            return Err(invalid!(
                "--list-at-start sets the job's tasks, so it cannot go with --array or --gang"
            ));
        }
        if spec.parents().any(|parent| parent.need == Need::EachTask) {
            return Err(invalid!(
                "--after-each pairs tasks that a list read at the start does not have yet; use --after"
            ));
        }
        Ok(())
    }
}

impl JobSpec {
    /// The checks that need neither the job's command nor a cluster.
    #[doc(hidden)]
    pub fn validate(&self) -> Result<(), Invalid> {
        self.shape.validate()?;
        check_sizes(self)?;
        check_options_agree(self)
    }
}

fn check_sizes(spec: &JobSpec) -> Result<(), Invalid> {
    let key_bytes = spec.key.as_ref().map_or(0, String::len);
    let notify_bytes = spec.notify.as_ref().map_or(0, String::len);
    let tag_bytes = spec.tags.iter().map(|(name, text)| name.len() + text.len() + 1).sum();
    let dependencies = spec.parents().count();
    let ranges = spec.array.as_ref().map_or(0, TaskSet::ranges);
    at_most("the array", ranges, limits::ARRAY_RANGES, "ranges")?;
    at_most("the name", spec.name.len(), limits::NAME_BYTES, "bytes")?;
    at_most("the key", key_bytes, limits::NAME_BYTES, "bytes")?;
    at_most("the dependencies", dependencies, limits::DEPENDENCIES, "jobs")?;
    at_most("the tags", tag_bytes, TAG_BYTES, "bytes")?;
    at_most("the --notify command", notify_bytes, limits::ENTRY_BYTES, "bytes")?;
    check_names("the places", spec.prefer.iter().chain(&spec.exclude).chain(&spec.pool))
}

fn check_options_agree(spec: &JobSpec) -> Result<(), Invalid> {
    if let Some(conditions) = spec.conditions() {
        conditions.validate()?;
    }
    let excluded = BTreeSet::from_iter(&spec.exclude);
    if let Some(place) = spec.prefer.iter().find(|place| excluded.contains(place)) {
        return Err(invalid!("{place:?} is both preferred and excluded; keep one of the two"));
    }
    if spec.max_running == Some(0) {
        return Err(invalid!("--max-running 0 would never run a task; use 1 or more"));
    }
    if spec.max_fails == Some(0) {
        return Err(invalid!("--max-fails 0 would never run a task; use 1 or more"));
    }
    let has_memory_limit = spec.shape.resources.amount.memory_mib > 0;
    if spec.retry_mem.is_some_and(|factor| factor.0 <= ONE.0 || !has_memory_limit) {
        return Err(invalid!("--retry-mem takes a factor above 1, and needs a --mem to multiply"));
    }
    if spec.no_requeue && (spec.retries > 0 || spec.retry_mem.is_some()) {
        return Err(invalid!(
            "--no-requeue never starts a task twice, so it cannot go with --retries or --retry-mem"
        ));
    }
    Ok(())
}

/// Checks the size of a folder that is sent with a job or a pipeline.
pub fn validate_snapshot(snapshot: Option<&Bytes>) -> Result<(), Invalid> {
    let size = snapshot.map_or(0, Bytes::len);
    at_most("the folder that is sent", size, limits::SNAPSHOT_BYTES, "bytes")
}
