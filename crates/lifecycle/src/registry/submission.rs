//! Storing new jobs. A job gets its session, and its owner the id, only once it is stored.

use std::collections::HashSet;

use rota_model::JobId;
use rota_model::job::Parent;
use rota_protocol::{Failure, failure};

use super::messages::Effect;
use super::new_job::NewJob;
use super::state::{Registry, Storing};
use crate::job::{Backlog, Job};
use crate::records::{Progress, Write};
use crate::reply::Outcome;

impl Registry {
    pub(super) fn submit(
        &mut self,
        new_jobs: Vec<NewJob>,
        reply: Outcome<JobId>,
        effects: &mut Vec<Effect>,
    ) {
        let key = new_jobs[0].record.key;
        if let Some(&earlier) = key.and_then(|key| self.keys.get(&key)) {
            return match self.storing.get_mut(&earlier) {
                Some(storing) => storing.replies.push(reply),
                None => effects.push(Effect::Answer(reply.with(Ok(earlier)))),
            };
        }
        if let Some(parent) = self.missing_parent(&new_jobs) {
            let refusal = failure!(NotFound, "there is no job {parent} to wait for");
            return effects.push(Effect::Answer(reply.with(Err(refusal))));
        }

        let first = JobId(self.last_id.0 + 1);
        let mut jobs = Vec::new();
        let mut writes = Vec::new();
        let mut written_blobs = HashSet::new();
        for NewJob { mut record, command, blobs, siblings } in new_jobs {
            self.last_id.0 += 1;
            let id = self.last_id;
            for (place, need) in siblings {
                record.spec.add_parent(Parent::whole(JobId(first.0 + place as u64), need));
            }
            for blob in record.blobs() {
                self.blobs.acquire(blob);
                if !self.blobs.is_stored(blob) && written_blobs.insert(blob) {
                    let given = blobs.iter().find(|(id, _)| *id == blob);
                    let (_, content) = given.expect("a new job brings each blob that it names");
                    writes.push(Write::Blob(blob, content.clone()));
                }
            }
            let progress = Progress { held: record.spec.hold, ..Progress::default() };
            writes.push(Write::Job(id, Box::new(record.clone())));
            writes.push(Write::Command(id, Box::new(command)));
            writes.push(Write::Progress(id, progress.clone()));
            jobs.push(Job { id, record, progress });
        }
        // The jobs of a pipeline must have ids that follow each other.
        if let [Job { record, .. }] = &jobs[..]
            && record.spec.has_task_ids
        {
            self.last_id.0 += u64::from(record.tasks.count());
        }
        writes.push(Write::LastJob(self.last_id));

        if let Some(key) = key {
            self.keys.insert(key, first);
        }
        self.storing.insert(first, Storing { jobs, replies: vec![reply] });
        effects.push(Effect::Commit(first, writes));
    }

    pub(super) fn submission_committed(
        &mut self,
        first: JobId,
        stored: Result<(), Failure>,
        effects: &mut Vec<Effect>,
    ) {
        let Storing { jobs, replies } = self.storing.remove(&first).expect("it is being stored");
        for job in jobs {
            if stored.is_ok() {
                self.accept(job, effects);
            } else {
                self.discard(&job);
            }
        }
        for reply in replies {
            effects.push(Effect::Answer(reply.with(stored.clone().map(|()| first))));
        }
    }

    fn missing_parent(&self, new_jobs: &[NewJob]) -> Option<JobId> {
        let specs = new_jobs.iter().map(|job| &job.record.spec);
        let mut parents = specs.flat_map(|spec| spec.parents()).map(|parent| parent.job);
        parents.find(|parent| !self.jobs.contains_key(parent))
    }

    fn accept(&mut self, job: Job, effects: &mut Vec<Effect>) {
        for blob in job.record.blobs() {
            self.blobs.mark_stored(blob);
        }
        let backlog = Backlog::untouched(&job.record.tasks);
        self.enter(job, backlog, effects);
    }

    fn discard(&mut self, job: &Job) {
        for blob in job.record.blobs() {
            self.blobs.release(blob);
        }
        if let Some(key) = &job.record.key {
            self.keys.remove(key);
        }
    }
}
