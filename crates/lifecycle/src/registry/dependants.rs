//! Linking a job to the jobs that it waits for.

use std::collections::BTreeSet;

use rota_model::job::{Need, Parent};

use super::state::{Registry, Status};
use crate::job::{Backlog, Job, Parents};

/// How a job that enters stands to its parents.
pub(super) struct Links {
    pub(super) parents: Parents,
    /// Those whose end does not say enough, and which the driver must therefore follow.
    pub(super) to_follow: Vec<Parent>,
}

impl Registry {
    /// Has the job told of its parents' ends, and applies those that have come already.
    pub(super) fn link_to_parents(&mut self, job: &mut Job, backlog: &mut Backlog) -> Links {
        let needs_only_one = job.record.spec.conditions().is_some_and(|it| it.any_parent);
        let (task_by_task, mut of_whole_job) = take_parents(job);
        let has_started = job.progress.mark > 0;
        if has_started {
            of_whole_job.clear();
        }

        let mut to_follow = Vec::new();
        for parent in task_by_task {
            if self.status(parent.job).is_some() {
                backlog.gate.get_or_insert_default().add_parent(parent.job, false);
                to_follow.push(parent);
            } else if job.progress.unmet_parents.contains(&parent.job) {
                backlog.gate.get_or_insert_default().add_parent(parent.job, true);
            }
        }
        let mut parents = Parents::new(of_whole_job.clone(), needs_only_one);
        for parent in of_whole_job {
            let only_its_end_matters =
                parent.task.is_none() && !matches!(parent.need, Need::Starts(_));
            match self.status(parent.job) {
                None => parents.parent_expired(parent, &mut job.progress),
                Some(_) if !only_its_end_matters => to_follow.push(parent),
                Some(&Status::Ended { state, .. }) => {
                    parents.parent_ended(parent.job, state, &mut job.progress);
                }
                Some(_) => self.dependants.entry(parent.job).or_default().push(job.id),
            }
        }
        parents.set_begin(job.record.spec.begin());
        Links { parents, to_follow }
    }
}

/// The parents that each task waits for by itself, and those that the whole job waits for. The
/// session has no use for the lists in its spec, which may be long.
fn take_parents(job: &mut Job) -> (BTreeSet<Parent>, BTreeSet<Parent>) {
    let has_separate_tasks = job.record.is_array && !job.record.tasks_are_ranks();
    let spec = &mut job.record.spec;
    let as_it_applies = |parent: Parent| match parent.need {
        Need::EachTask if !has_separate_tasks => Parent { need: Need::Succeeds, ..parent },
        _ => parent,
    };
    let parents =
        spec.parents().map(as_it_applies).partition(|parent| parent.need == Need::EachTask);
    spec.after = Vec::new();
    spec.after_any = Vec::new();
    if let Some(conditions) = &mut spec.conditions {
        conditions.parents = Vec::new();
    }
    parents
}
