//! The checks on a submission that need no cluster.

use std::time::Duration;

use super::{Command, List, Submission};
use crate::ask::Shape;
use crate::units::Milli;
use crate::{Invalid, Name, TaskSet, invalid, limits};

impl Submission {
    /// Checks the job, and returns the indexes of its tasks.
    pub fn validate(&self) -> Result<TaskSet, Invalid> {
        let spec = &self.spec;
        self.command.validate()?;
        spec.shape.validate()?;
        at_most("the name", spec.name.len(), limits::NAME_BYTES, "bytes")?;
        at_most("the key", spec.key.as_ref().map_or(0, String::len), limits::NAME_BYTES, "bytes")?;
        at_most(
            "the dependencies",
            spec.after.len() + spec.after_any.len(),
            limits::DEPENDENCIES,
            "jobs",
        )?;
        let tag_bytes = spec.tags.iter().map(|(name, text)| name.len() + text.len() + 1).sum();
        at_most("the tags", tag_bytes, 16 * limits::NAME_BYTES, "bytes")?;
        names("the places", spec.prefer.iter().chain(&spec.exclude).chain(&spec.pool))?;
        if let Some(place) = spec.prefer.iter().find(|place| spec.exclude.contains(place)) {
            return Err(invalid!("{place:?} is both preferred and excluded; keep one of the two"));
        }
        if spec.max_running == Some(0) {
            return Err(invalid!("--max-running 0 would never run a task; use 1 or more"));
        }
        if spec.max_fails == Some(0) {
            return Err(invalid!("--max-fails 0 would never run a task; use 1 or more"));
        }
        validate_snapshot(self.snapshot.as_ref())?;
        at_most(
            "the --notify command",
            spec.notify.as_ref().map_or(0, String::len),
            limits::ENTRY_BYTES,
            "bytes",
        )?;
        if spec
            .retry_mem
            .is_some_and(|factor| factor.0 <= 1000 || spec.shape.resources.amount.memory_mib == 0)
        {
            return Err(invalid!(
                "--retry-mem takes a factor above 1, and needs a --mem to multiply"
            ));
        }
        if spec.no_requeue && (spec.retries > 0 || spec.retry_mem.is_some()) {
            return Err(invalid!(
                "--no-requeue never starts a task twice, so it cannot go with --retries or --retry-mem"
            ));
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
        match (&spec.array, &self.list, members) {
            (None, None, None) => Ok(TaskSet::counted(1)),
            (Some(array), None, None) => Ok(array.clone()),
            (None, Some(list), None) => list.validate().map(TaskSet::counted),
            (Some(array), Some(list), None) if list.validate()? == array.count() => {
                Ok(array.clone())
            }
            (None, None, Some(members)) => Ok(TaskSet::counted(members)),
            _ => Err(invalid!(
                "--array, --each-line and --gang each set the job's tasks; use only one"
            )),
        }
    }
}

impl Shape {
    pub fn validate(&self) -> Result<(), Invalid> {
        let (amount, named) = (self.resources.amount, &self.resources.named);
        if amount.is_zero() && named.values().all(|&count| count == 0) {
            return Err(invalid!("a task must ask for some resource; try --cpus 0.1"));
        }
        if amount.gpu_milli > 1000 && !amount.gpu_milli.is_multiple_of(1000) {
            let gpus = Milli(amount.gpu_milli);
            return Err(invalid!(
                "{gpus} GPUs is neither a share of one nor whole devices; round it"
            ));
        }
        if self.time_limit.is_some_and(|limit| limit < Duration::from_millis(1)) {
            return Err(invalid!("the time limit is zero; leave it out to run without one"));
        }
        at_most("the named resources", named.len(), limits::NAMED_RESOURCES, "kinds")?;
        names(
            "the requirements",
            named.keys().chain(self.require.keys()).chain(self.require.values()),
        )
    }
}

impl Command {
    pub fn validate(&self) -> Result<(), Invalid> {
        if self.argv.first().is_none_or(|program| program.is_empty()) {
            return Err(invalid!("there is no command; give a script, or a program after `--`"));
        }
        if self.argv.iter().chain([&self.cwd]).any(|text| text.contains(&0)) {
            return Err(invalid!("an argument or the working folder holds a NUL byte; remove it"));
        }
        let argument_bytes = self.argv.iter().map(|argument| argument.len() + 1).sum();
        at_most("the arguments", argument_bytes, limits::ARGUMENT_BYTES, "bytes")?;
        at_most("the working folder", self.cwd.len(), limits::ENTRY_BYTES, "bytes")?;
        at_most("the environment", self.env.0.len(), limits::ENVIRONMENT_BYTES, "bytes")?;

        at_most(
            "the input",
            self.input.as_ref().map_or(0, |it| it.len()),
            limits::SCRIPT_BYTES,
            "bytes",
        )?;
        let script_bytes = self.script.as_ref().map_or(0, |script| script.len());
        at_most("the script", script_bytes, limits::SCRIPT_BYTES, "bytes")
    }
}

impl List {
    fn validate(&self) -> Result<u32, Invalid> {
        at_most("the list", self.0.len(), limits::LIST_BYTES, "bytes")?;
        let mut count = 0;
        for entry in self.entries() {
            count += 1;
            if entry.contains(&0) {
                return Err(invalid!(
                    "entry {count} of the list holds a NUL byte; save the list as UTF-8 text"
                ));
            }
            at_most("an entry of the list", entry.len(), limits::ENTRY_BYTES, "bytes")?;
        }
        if count == 0 {
            return Err(invalid!("the list is empty; it needs one line for each task"));
        }
        Ok(count)
    }
}

pub fn validate_snapshot(snapshot: Option<&bytes::Bytes>) -> Result<(), Invalid> {
    at_most(
        "the folder that is sent",
        snapshot.map_or(0, |it| it.len()),
        limits::SNAPSHOT_BYTES,
        "bytes",
    )
}

fn names<'a>(what: &str, names: impl Iterator<Item = &'a Name>) -> Result<(), Invalid> {
    names.zip(1..).try_for_each(|(name, count)| {
        at_most(what, count, limits::CONSTRAINTS, "names")?;
        at_most("a name", name.len(), limits::NAME_BYTES, "bytes")
    })
}

fn at_most(what: &str, size: usize, limit: usize, unit: &str) -> Result<(), Invalid> {
    if size > limit {
        return Err(invalid!("{what} must be cut from {size} to at most {limit} {unit}"));
    }
    Ok(())
}
