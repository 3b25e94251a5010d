//! Reading a job's records, and deleting those of its tasks.

use std::collections::HashMap;

use bytes::Bytes;
use rota_lifecycle::job::{Backlog, BacklogReader, Job, Payload, PayloadRead};
use rota_lifecycle::records::{JobRecord, Progress, TaskRecord};
use rota_lifecycle::registry::blob_id;
use rota_model::JobId;
use rota_model::job::{Command, Environment, List};
use rota_protocol::agent::BlobId;
use rota_protocol::{Failure, failure};
use rota_store::Change;

use super::encoding::decode;
use super::keys;
use super::storage::{PAGE_RECORDS, Storage};

const LOST_PART: &str = "the store has lost part of this job; submit it again";

impl Storage {
    /// Every stored job in the order of their ids, each with the tasks that it has left.
    pub(crate) async fn all_jobs(&self) -> Result<Vec<(Box<Job>, Backlog)>, Failure> {
        let mut progress_by_id = HashMap::new();
        let keep_progress = |key: &[u8], progress: Progress| {
            progress_by_id.insert(keys::id_in(key), progress);
        };
        self.each(keys::PROGRESS, &[], keep_progress).await?;

        let mut jobs = Vec::new();
        let keep_job = |key: &[u8], record| {
            let id = keys::id_in(key);
            let progress = progress_by_id.remove(&id).unwrap_or_default();
            jobs.push((Box::new(Job { id: JobId(id), record, progress }), Backlog::default()));
        };
        self.each(keys::JOBS, &[], keep_job).await?;

        for (job, backlog) in &mut jobs {
            if !job.has_ended() {
                *backlog = self.backlog(job).await?;
            }
        }
        Ok(jobs)
    }

    pub(crate) async fn job_record(&self, id: JobId) -> Result<Option<JobRecord>, Failure> {
        self.get(keys::of_job(keys::JOBS, id)).await
    }

    pub(crate) async fn job(&self, id: JobId) -> Result<Job, Failure> {
        let record =
            self.job_record(id).await?.ok_or_else(|| failure!(Unavailable, "{LOST_PART}"))?;
        let progress = self.get(keys::of_job(keys::PROGRESS, id)).await?.unwrap_or_default();
        Ok(Job { id, record, progress })
    }

    /// Visits each task record of a job, in order.
    pub(crate) async fn each_task(
        &self,
        job: JobId,
        mut visit: impl FnMut(TaskRecord),
    ) -> Result<(), Failure> {
        self.each(&keys::of_job(keys::TASKS, job), &[], |_, task| visit(task)).await
    }

    /// Reads what a job's tasks run. It tells a store that cannot be read from one that has lost it.
    pub fn payload(&self, job: &Job) -> impl Future<Output = PayloadRead> + use<> {
        let storage = self.clone();
        let command_key = keys::of_job(keys::COMMANDS, job.id);
        let JobRecord { env, script, list, .. } = job.record;
        async move {
            let read = tokio::try_join!(
                storage.value(command_key),
                storage.chunks_of(env),
                storage.chunks_of(script),
                storage.chunks_of(list),
            );
            let Ok((command, env, script, list)) = read else { return PayloadRead::Unavailable };
            match assemble_payload(command, env, script, list) {
                Ok(payload) => PayloadRead::Read(Box::new(payload)),
                Err(failure) => PayloadRead::Lost(failure.message),
            }
        }
    }

    /// A blob's content. The outer error is a store that cannot be read, and the inner one a loss.
    pub async fn blob(&self, id: BlobId) -> Result<Result<Bytes, Failure>, Failure> {
        let chunks = self.chunks_of(Some(id)).await?;
        Ok(whole(chunks).map(Option::unwrap_or_default))
    }

    /// Deletes the records of these jobs' tasks and steps, a page at a time.
    pub(crate) async fn delete_tasks(&self, jobs: &[JobId]) {
        let mut changes = Vec::new();
        let tables_of = |&job| [keys::STEPS, keys::TASKS].map(|table| keys::of_job(table, job));
        for prefix in jobs.iter().flat_map(tables_of) {
            loop {
                let read_page = || self.scan(prefix.clone(), Vec::new(), PAGE_RECORDS);
                let page = Self::until_done(read_page).await;
                let is_last_page = page.len() < PAGE_RECORDS;
                changes.extend(page.into_iter().map(|(key, _)| Change::Delete(key)));
                if changes.len() >= PAGE_RECORDS {
                    self.persist(std::mem::take(&mut changes)).await;
                }
                if is_last_page {
                    break;
                }
            }
        }
        self.persist(changes).await;
    }

    async fn backlog(&self, job: &Job) -> Result<Backlog, Failure> {
        let mut reader = BacklogReader::new(&job.record, &job.progress);
        if let Some(first) = BacklogReader::first_index(&job.record, &job.progress) {
            let prefix = keys::of_job(keys::TASKS, job.id);
            let add = |_: &[u8], task| reader.add(&job.record, task);
            self.each(&prefix, &keys::task(job.id, first), add).await?;
        }
        Ok(reader.finish())
    }

    async fn chunks_of(&self, blob: Option<BlobId>) -> Result<Option<Unchecked>, Failure> {
        let Some(id) = blob else { return Ok(None) };
        let records = self.scan(keys::blob(id), Vec::new(), id.chunks as usize).await?;
        let chunks: Vec<Bytes> = records.into_iter().map(|(_, chunk)| chunk).collect();
        Ok(Some(Unchecked { id, content: chunks.concat().into() }))
    }
}

/// What the store has of a blob.
struct Unchecked {
    id: BlobId,
    content: Bytes,
}

fn whole(blob: Option<Unchecked>) -> Result<Option<Bytes>, Failure> {
    match blob {
        Some(Unchecked { id, content }) if blob_id(&content) == id => Ok(Some(content)),
        Some(_) => Err(failure!(Unavailable, "{LOST_PART}")),
        None => Ok(None),
    }
}

fn assemble_payload(
    command: Option<Bytes>,
    env: Option<Unchecked>,
    script: Option<Unchecked>,
    list: Option<Unchecked>,
) -> Result<Payload, Failure> {
    let mut command: Command =
        decode(command.ok_or_else(|| failure!(Unavailable, "{LOST_PART}"))?)?;
    command.env = Environment(whole(env)?.unwrap_or_default());
    command.script = whole(script)?;
    Ok(Payload::new(&command, List(whole(list)?.unwrap_or_default())))
}
