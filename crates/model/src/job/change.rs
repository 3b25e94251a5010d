//! What `rota update` may change of a job.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::bounds::at_most;
use super::spec::{JobSpec, Priority};
use crate::units::{Mib, Milli, Span};
use crate::{Invalid, Name, Timestamp, invalid, limits};

/// New values for some of a job's options. What is unset stays as it is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobChange {
    /// For each task, counted from its start. Tasks that run get it too.
    pub time_limit: Option<Duration>,
    /// This and the next two are for the tasks that start from now on.
    pub cpus: Option<Milli>,
    pub memory_mib: Option<u64>,
    pub gpus: Option<Milli>,
    pub priority: Option<Priority>,
    pub pool: Option<Name>,
    pub name: Option<String>,
    pub max_running: Option<u32>,
    /// No further task starts before this.
    pub begin: Option<Timestamp>,
}

impl JobChange {
    /// The change that turns `old` into `new`, as far as a change can.
    #[doc(hidden)]
    pub fn between(old: &JobSpec, new: &JobSpec) -> Self {
        let old = Self::all_of(old);
        let new = Self::all_of(new);
        Self {
            time_limit: if_new(old.time_limit, new.time_limit),
            cpus: if_new(old.cpus, new.cpus),
            memory_mib: if_new(old.memory_mib, new.memory_mib),
            gpus: if_new(old.gpus, new.gpus),
            priority: if_new(old.priority, new.priority),
            pool: if_new(old.pool, new.pool),
            name: if_new(old.name, new.name),
            max_running: if_new(old.max_running, new.max_running),
            begin: if_new(old.begin, new.begin),
        }
    }

    /// The job's present value of everything that can be changed.
    #[doc(hidden)]
    pub fn all_of(spec: &JobSpec) -> Self {
        let amount = spec.shape.resources.amount;
        Self {
            time_limit: spec.shape.time_limit,
            cpus: Some(Milli(amount.cpu_milli)),
            memory_mib: Some(amount.memory_mib),
            gpus: Some(Milli(amount.gpu_milli)),
            priority: Some(spec.priority),
            pool: spec.pool.clone(),
            name: Some(spec.name.clone()),
            max_running: spec.max_running,
            begin: spec.begin(),
        }
    }

    #[doc(hidden)]
    pub fn apply_to(&self, spec: &mut JobSpec) {
        let amount = &mut spec.shape.resources.amount;
        amount.cpu_milli = self.cpus.map_or(amount.cpu_milli, |cpus| cpus.0);
        amount.memory_mib = self.memory_mib.unwrap_or(amount.memory_mib);
        amount.gpu_milli = self.gpus.map_or(amount.gpu_milli, |gpus| gpus.0);
        spec.shape.time_limit = self.time_limit.or(spec.shape.time_limit);
        spec.priority = self.priority.unwrap_or(spec.priority);
        spec.max_running = self.max_running.or(spec.max_running);
        if let Some(pool) = &self.pool {
            spec.pool = Some(pool.clone());
        }
        if let Some(name) = &self.name {
            spec.name.clone_from(name);
        }
        if let Some(begin) = self.begin {
            spec.set_begin(Some(begin));
        }
    }

    /// Checks what needs neither the job nor the cluster.
    pub fn validate(&self) -> Result<(), Invalid> {
        if self.is_empty() {
            return Err(invalid!(
                "there is nothing to change; give a new value, such as --time 4h"
            ));
        }
        let name_bytes = self.name.as_ref().map_or(0, String::len);
        at_most("the name", name_bytes, limits::NAME_BYTES, "bytes")
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Whether it changes how large a task is.
    #[doc(hidden)]
    pub fn resizes(&self) -> bool {
        self.cpus.is_some() || self.memory_mib.is_some() || self.gpus.is_some()
    }

    /// Whether it changes what a pool must admit.
    #[doc(hidden)]
    pub fn needs_admission(&self) -> bool {
        self.resizes() || self.time_limit.is_some() || self.pool.is_some()
    }

    /// Such as "time from 1h to 4h, priority from normal to high", for a job that was `old`.
    #[doc(hidden)]
    pub fn describe(&self, old: &JobSpec) -> String {
        let mut clauses = Vec::new();
        for ((option, old), (_, new)) in Self::all_of(old).as_text().into_iter().zip(self.as_text())
        {
            match (old, new) {
                (Some(old), Some(new)) => clauses.push(format!("{option} from {old} to {new}")),
                (None, Some(new)) => clauses.push(format!("{option} to {new}")),
                (_, None) => {}
            }
        }
        clauses.join(", ")
    }

    /// Each value by the name of its option.
    fn as_text(&self) -> [(&'static str, Option<String>); 9] {
        [
            ("time", self.time_limit.map(|limit| Span(limit).to_string())),
            ("cpus", self.cpus.map(|cpus| cpus.to_string())),
            ("mem", self.memory_mib.map(|mib| Mib(mib).to_string())),
            ("gpus", self.gpus.map(|gpus| gpus.to_string())),
            ("priority", self.priority.map(|priority| priority.to_string())),
            ("pool", self.pool.as_ref().map(Name::to_string)),
            ("name", self.name.as_ref().map(|name| format!("{name:?}"))),
            ("max-running", self.max_running.map(|most| most.to_string())),
            ("begin", self.begin.map(|begin| begin.to_string())),
        ]
    }
}

fn if_new<T: PartialEq>(old: Option<T>, new: Option<T>) -> Option<T> {
    if old == new { None } else { new }
}
