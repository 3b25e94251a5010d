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
                self.discard(&job, effects);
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

    fn discard(&mut self, job: &Job, effects: &mut Vec<Effect>) {
        for blob in job.record.blobs() {
            // The job that stored the blob may have expired meanwhile, and left it for this one.
            let is_stored = self.blobs.is_stored(blob);
            let was_the_last_use = self.blobs.release(blob);
            if is_stored && was_the_last_use {
                effects.push(Effect::DeleteBlob(blob));
            }
        }
        if let Some(key) = &job.record.key {
            self.keys.remove(key);
        }
    }
}

#[cfg(test)]
mod tests {
    use rota_model::job::Submission;
    use rota_model::{TaskSet, Timestamp};
    use rota_protocol::handshake::{Caller, Role};

    use super::*;
    use crate::reply::{Reply, Requester};

    struct Nobody;

    impl<T> Requester<T> for Nobody {
        fn receive(self: Box<Self>, _: T) {}

        fn is_gone(&self) -> bool {
            true
        }
    }

    #[test]
    fn a_refused_job_deletes_a_stored_blob_only_if_it_was_the_last_to_use_it() {
        for (other_job_expires, expected) in [(false, 0), (true, 1)] {
            let ann = Caller::vouched("ann".into(), Role::User);
            let job = NewJob::batch(&ann, Timestamp(0), Submission::default(), TaskSet::counted(1));
            let env = job.record.env.unwrap();
            let mut registry = Registry::new(JobId(1));
            registry.blobs.acquire(env);
            registry.blobs.mark_stored(env);

            let mut effects = Vec::new();
            registry.submit(vec![job], Reply::new(Nobody), &mut effects);
            if other_job_expires {
                registry.blobs.release(env);
            }
            let refusal = failure!(Unavailable, "the store is full");
            registry.submission_committed(JobId(2), Err(refusal), &mut effects);
            let deletions = effects.iter().filter(|effect| matches!(effect, Effect::DeleteBlob(_)));
            assert_eq!(deletions.count(), expected);
        }
    }
}
