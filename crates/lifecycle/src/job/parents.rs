//! The jobs that a job waits for.

use std::collections::BTreeMap;

use rota_model::JobId;
use rota_model::view::{Reason, State};

use crate::records::Progress;

/// What a job needs of one of its parents.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dependency {
    /// `--after-any`
    Ends,
    /// `--after`
    Succeeds,
}

/// The parents that have not yet done what a job needs of them.
#[derive(Debug, Default)]
pub struct Parents(BTreeMap<JobId, Dependency>);

impl Parents {
    /// A parent that is named both ways must succeed.
    pub(crate) fn add(&mut self, parent: JobId, dependency: Dependency) {
        let known = self.0.entry(parent).or_insert(dependency);
        *known = dependency.max(*known);
    }

    pub fn are_met(&self) -> bool {
        self.0.is_empty()
    }

    /// Takes in a parent's end. If it had to succeed and did not, the job is given up.
    pub fn parent_ended(&mut self, parent: JobId, state: State, progress: &mut Progress) {
        match self.0.get(&parent) {
            Some(Dependency::Succeeds) if state != State::Succeeded => {
                let message = format!("job {parent}, which it waited for, did not succeed");
                progress.fail(Reason::DependencyFailed, message);
            }
            _ => {
                self.0.remove(&parent);
            }
        }
    }

    /// Those that must succeed, and have not.
    pub(crate) fn unmet(&self) -> Vec<JobId> {
        let strict = self.0.iter().filter(|&(_, &dependency)| dependency == Dependency::Succeeds);
        strict.map(|(&parent, _)| parent).collect()
    }
}
