//! `--after-each`: which tasks of an array may start.

use std::collections::{BTreeMap, BTreeSet};

use rota_model::JobId;
use rota_model::view::{Reason, State};

use super::news::ParentNews;
use crate::records::{JobRecord, Progress};

/// Lets each task of an array pass once the task with its index has succeeded in every parent.
///
/// Its owner says when a task begins or ceases to wait, so that the gate knows which can start.
#[derive(Debug, Default)]
pub struct Gate {
    /// The parents that have not succeeded as a whole.
    parents: BTreeMap<JobId, Counterparts>,
    /// The positions of the tasks that wait, and may pass.
    startable: BTreeSet<u32>,
}

/// What is known of one parent's tasks.
#[derive(Debug, Default)]
struct Counterparts {
    /// The positions, in the dependant, of those that have succeeded.
    succeeded: BTreeSet<u32>,
    /// No more will.
    is_complete: bool,
}

impl Gate {
    /// With `is_complete`, nothing will be heard of the parent, and no task will pass.
    pub(crate) fn add_parent(&mut self, parent: JobId, is_complete: bool) {
        self.parents.insert(parent, Counterparts { succeeded: BTreeSet::new(), is_complete });
    }

    /// Takes in how a parent stands. `is_waiting` says so of the task at a position.
    pub fn hear(
        &mut self,
        news: &ParentNews,
        job: &JobRecord,
        progress: &mut Progress,
        is_waiting: impl Fn(u32) -> bool,
    ) {
        let id = news.parent.job;
        let Some(counterparts) = self.parents.get_mut(&id) else { return };
        let mut candidates: Vec<u32> =
            news.succeeded.iter().filter_map(|&index| job.tasks.position_of(index)).collect();
        counterparts.succeeded.extend(&candidates);
        if news.state == State::Succeeded {
            self.parents.remove(&id);
            let other_parent = self.parents.values().next();
            candidates.extend(other_parent.iter().flat_map(|other| &other.succeeded));
        } else if news.state.is_finished() {
            counterparts.is_complete = true;
            progress.note_unmet_parent(id);
        }
        for position in candidates.into_iter().filter(|&position| is_waiting(position)) {
            self.note_waiting(position);
        }
    }

    /// Whether it holds nothing back any longer, and can go.
    pub fn is_open(&self) -> bool {
        self.parents.is_empty()
    }

    pub fn lets_pass(&self, position: u32) -> bool {
        self.parents.values().all(|parent| parent.succeeded.contains(&position))
    }

    pub fn note_waiting(&mut self, position: u32) {
        if self.lets_pass(position) {
            self.startable.insert(position);
        }
    }

    pub fn note_not_waiting(&mut self, position: u32) {
        self.startable.remove(&position);
    }

    pub fn startable(&self) -> &BTreeSet<u32> {
        &self.startable
    }

    /// Whether the tasks that wait now will wait for ever.
    pub fn is_shut_for_good(&self) -> bool {
        self.startable.is_empty() && self.parents.values().all(|parent| parent.is_complete)
    }

    /// Records, in a job that is about to end, what the gate has kept from running.
    pub fn note_end(&self, job: &JobRecord, progress: &mut Progress) {
        for &parent in self.parents.keys() {
            progress.note_unmet_parent(parent);
        }
        let left = u64::from(job.tasks.count()).strict_sub(progress.ended_tasks());
        if left > 0 && !progress.cancelling && progress.reason.is_none() {
            let parents: Vec<_> = self.parents.keys().map(JobId::to_string).collect();
            progress.reason = Some(Reason::DependencyFailed);
            progress.message = Some(format!(
                "{left} of its tasks waited for tasks of job {} that did not succeed",
                parents.join(" or ")
            ));
        }
    }
}
