//! A store in memory, which outlives a restart of the machines.

use std::collections::BTreeMap;

use rota_model::{JobId, Name, TaskIndex};

use crate::job::{Backlog, BacklogReader, Job};
use crate::records::{JobRecord, NodeRecord, Progress, TaskRecord, Write};

/// The records that have been committed. Commands and blobs are not kept, since nothing runs them.
#[derive(Default)]
pub(super) struct Store {
    pub(super) last_job: JobId,
    pub(super) jobs: BTreeMap<JobId, JobRecord>,
    pub(super) nodes: BTreeMap<Name, NodeRecord>,
    progress: BTreeMap<JobId, Progress>,
    tasks: BTreeMap<JobId, BTreeMap<TaskIndex, TaskRecord>>,
}

impl Store {
    pub(super) fn apply(&mut self, write: Write) {
        match write {
            Write::Job(job, record) => {
                self.jobs.insert(job, *record);
            }
            Write::Progress(job, progress) => {
                self.progress.insert(job, progress);
            }
            Write::Task(job, record) => {
                self.tasks.entry(job).or_default().insert(record.status.index, record);
            }
            Write::Node(record) => {
                self.nodes.insert(record.spec.name.clone(), *record);
            }
            Write::LastJob(job) => self.last_job = job,
            Write::Command(..) | Write::Blob(..) | Write::Step(..) => {}
            Write::DeleteJob(_) | Write::DeleteBlob(_) | Write::DeleteNode(_) => {
                unreachable!("no test runs until a job expires, or removes a node")
            }
        }
    }

    pub(super) fn job(&self, id: JobId) -> Job {
        let progress = self.progress.get(&id).cloned().unwrap_or_default();
        Job { id, record: self.jobs[&id].clone(), progress }
    }

    pub(super) fn tasks(&self, job: JobId) -> Vec<TaskRecord> {
        self.tasks.get(&job).into_iter().flat_map(BTreeMap::values).cloned().collect()
    }

    pub(super) fn backlog(&self, job: &Job) -> Backlog {
        let mut reader = BacklogReader::new(&job.record, &job.progress);
        if let Some(first) = BacklogReader::first_index(&job.record, &job.progress) {
            for task in self.tasks(job.id).into_iter().filter(|task| task.status.index >= first) {
                reader.add(&job.record, task);
            }
        }
        reader.finish()
    }
}
