//! Reading a job's `--list-at-start` on a node.
//!
//! The file is its owner's, and the manager may not see it. So a job of theirs that asks for no
//! resources prints it, and the manager reads that job's output. That works at a router too.

use std::sync::Arc;
use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use rota_lifecycle::job::Listing;
use rota_lifecycle::records::{JobRecord, TaskRecord, TaskStatus};
use rota_lifecycle::registry::{self, NewJob, blob_id};
use rota_model::ask::Shape;
use rota_model::job::{Command, JobSpec, ListSource, Priority, Submission};
use rota_model::view::{JobView, State};
use rota_model::{JobId, TaskSet, limits};
use rota_protocol::agent::LogName;
use rota_protocol::calls::{Action, ReadLog};
use rota_protocol::{Code, Failure, failure};

use super::session::SessionPeers;
use crate::backend::Backend;
use crate::messages::{ToDirectory, ToJobs};
use crate::request::request;
use crate::store::keys;

const TIME_LIMIT: Duration = Duration::from_secs(120);
/// A node or a store that is away is waited for, for about ten minutes.
const PAUSES: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_secs(2)).with_max_times(300);

/// Reads the list of one job.
pub(super) struct ListReader {
    pub(super) peers: Arc<SessionPeers>,
    pub(super) backend: Arc<dyn Backend>,
    pub(super) job: JobId,
}

impl ListReader {
    /// The list, or why the job can have none.
    pub(super) async fn read(self) -> Result<Box<Listing>, String> {
        let try_once = || self.try_to_read();
        let read = try_once.retry(PAUSES).when(|failure| failure.code == Code::Unavailable).await;
        read.map_err(|failure| failure.message)
    }

    async fn try_to_read(&self) -> Result<Box<Listing>, Failure> {
        let storage = &self.peers.storage;
        let record = storage.job(self.job).await?.record;
        let command = storage.get(keys::of_job(keys::COMMANDS, self.job)).await?;
        let command: Command = command.unwrap_or_default();
        let source = record.spec.list_at_start.as_deref().expect("only such a job asks for a list");

        let reader = self.run(self.reading_job(&record, &command, source)).await?;
        let task: Option<TaskRecord> = storage.get(keys::task(reader.id, 0)).await?;
        let task = task.unwrap_or_default().status;
        let path = source.path.as_path().display();
        if reader.state != State::Succeeded {
            let cause = self.cause_of_failure(&reader, &task).await;
            let node = task.node.map(|node| format!(" on node {node}")).unwrap_or_default();
            return Err(failure!(Refused, "its list, {path}, could not be read{node}: {cause}"));
        }
        if task.stdout_bytes > limits::LIST_BYTES as u64 {
            let limit_mib = limits::LIST_BYTES >> 20;
            return Err(failure!(Refused, "{path} is past the limit of {limit_mib} MiB; split it"));
        }

        let file = self.output(&reader, &task, false).await?;
        let format = source.format;
        let parse = move || {
            let mut cautions = Vec::new();
            let list = format.read(&file, &command.argv, &mut cautions)?;
            Ok::<_, rota_model::Invalid>((list.validate()?, blob_id(&list.0), list, cautions))
        };
        // A large table would hold up every actor of this thread.
        let parsed =
            tokio::task::spawn_blocking(parse).await.expect("reading a list does not panic");
        let (tasks, blob, list, cautions) =
            parsed.map_err(|cause| failure!(Refused, "{path}: {cause}"))?;
        Ok(Box::new(Listing { stored: record.spec, list, blob, tasks, cautions }))
    }

    /// The job that prints the file, on a node that the tasks themselves could use.
    ///
    /// It is stored like a `--notify` command: left out of listings, and held until the
    /// NotifierActor releases it in its turn.
    fn reading_job(&self, record: &JobRecord, command: &Command, source: &ListSource) -> NewJob {
        let spec = JobSpec {
            name: format!("the list of job {}", self.job),
            pool: record.spec.pool.clone(),
            priority: Priority::VeryHigh,
            shape: Shape {
                resources: self.backend.least_amount().into(),
                require: record.spec.shape.require.clone(),
                time_limit: Some(TIME_LIMIT),
            },
            prefer: record.spec.prefer.clone(),
            exclude: record.spec.exclude.clone(),
            hold: true,
            ..JobSpec::default()
        };
        let most_bytes = (limits::LIST_BYTES + 1).to_string();
        let argv =
            vec!["head".into(), "-c".into(), most_bytes.into(), "--".into(), source.path.clone()];
        let mut submission = Submission { spec, ..Submission::default() };
        submission.command.argv = argv;
        if source.path.as_path().is_relative() {
            submission.command.cwd = command.cwd.clone();
        }
        let now = self.peers.settings.clock.wall();
        let mut job = NewJob::batch(&record.owner(), now, submission, TaskSet::counted(1));
        job.record.is_notification = true;
        job
    }

    /// Runs the reading job to its end. It is cancelled if the job that it reads for ends first.
    async fn run(&self, job: NewJob) -> Result<Arc<JobView>, Failure> {
        let publisher = &self.peers.publisher;
        let submit = |reply| ToJobs::Registry(registry::Input::Submit(vec![job], reply));
        let reader = request(&publisher.jobs, submit).await??;
        let end_of =
            |job| request(&publisher.directory, move |reply| ToDirectory::AwaitEnd(job, reply));
        tokio::select! {
            biased;
            ended = end_of(reader) => ended?,
            _ = end_of(self.job) => {
                let cancel = |reply| ToJobs::control(reader, Action::Cancel, reply);
                request(&publisher.jobs, cancel).await??;
                end_of(reader).await?;
            }
        }
        publisher.published(reader).await
    }

    async fn cause_of_failure(&self, reader: &JobView, task: &TaskStatus) -> String {
        let stderr = self.output(reader, task, true).await.unwrap_or_default();
        // `head` names itself and the file before the system's own words.
        match String::from_utf8_lossy(&stderr).trim().rsplit_once(": ") {
            Some((_, cause)) => cause.to_owned(),
            None => match (&reader.message, reader.reason) {
                (Some(message), _) => message.clone(),
                (None, Some(reason)) => reason.to_string(),
                (None, None) => "its reading was cancelled".to_owned(),
            },
        }
    }

    /// All that the reading job wrote to one stream.
    async fn output(
        &self,
        reader: &JobView,
        task: &TaskStatus,
        stderr: bool,
    ) -> Result<Vec<u8>, Failure> {
        let size = if stderr { task.stderr_bytes } else { task.stdout_bytes };
        let log = LogName { job: reader.id, task: 0, attempt: task.attempt, step: 0, stderr };
        let node = task.node.clone().unwrap_or_default();
        let mut output = Vec::new();
        while (output.len() as u64) < size {
            let call = ReadLog { log, node: node.clone(), offset: output.len() as u64 };
            let chunk = self.backend.read_log(reader, call).await?;
            if chunk.is_empty() {
                return Err(failure!(
                    Refused,
                    "node {node} did not keep the whole list; raise keep_logs, and run `rota retry`"
                ));
            }
            output.extend(chunk);
        }
        Ok(output)
    }
}
