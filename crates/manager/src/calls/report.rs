//! `rota job` and `--dry-run`: what a job runs, what has happened to it, and why its tasks have failed.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use futures_util::future::join_all;
use rota_lifecycle::job::Job;
use rota_lifecycle::records::{Past, TaskRecord};
use rota_model::TaskIndex;
use rota_model::job::Command;
use rota_model::report::{FailureExample, FailureGroup, JobPreview, JobReport};
use rota_model::view::{JobKind, JobView, State, TaskView};
use rota_protocol::agent::LogName;
use rota_protocol::calls::{
    DescribeJob, GetJob, ListFailures, ListSteps, PreviewJob, PreviewPipeline, ReadLog,
};
use rota_protocol::handshake::Caller;
use rota_protocol::{Failure, failure};
use tokio::time::timeout;

use super::tasks::add_entries;
use crate::manager::{CallKind, Serve, Services};
use crate::store::keys;

/// The most frequent causes, which get examples.
const GROUPS_WITH_EXAMPLES: usize = 10;
const EXAMPLES_PER_GROUP: usize = 3;
/// How much of the end of a task's stderr an example has.
const TAIL_LINES: usize = 5;
const TAIL_BYTES: u64 = 2048;
/// An example has no stderr if its node takes longer than this.
const NODE_PATIENCE: Duration = Duration::from_secs(2);
/// An example's entry is cut after this many letters.
const ENTRY_WIDTH: usize = 200;

impl Serve for DescribeJob {
    const KIND: CallKind = CallKind::Question;

    async fn serve(self, services: &Services, caller: &Caller) -> Result<JobReport, Failure> {
        let view = GetJob { job: self.job }.serve(services, caller).await?;
        let mut report = JobReport { job: view, ..JobReport::default() };
        if report.job.kind == JobKind::Batch && report.job.started_at.is_some() {
            let first_page = ListSteps { job: self.job, ..ListSteps::default() };
            report.steps = first_page.serve(services, caller).await?.steps;
        }
        let is_theirs = report.job.user == caller.user || caller.is_admin();
        if !is_theirs || report.job.kind != JobKind::Batch {
            return Ok(report);
        }
        let job = services.storage.job(self.job).await?;
        let past = past_of(services, &job).await?;
        report.job.failures = past.failures_by_reason();
        report.causes = Some(with_examples(services, &report.job, &job, past.failures).await?);
        report.history = Some(past.history);
        let command = services.storage.get(keys::of_job(keys::COMMANDS, self.job)).await?;
        if let Some(command) = command {
            add_command(&mut report, &command);
        }
        Ok(report)
    }
}

impl Serve for ListFailures {
    const KIND: CallKind = CallKind::Question;

    async fn serve(
        self,
        services: &Services,
        caller: &Caller,
    ) -> Result<Vec<FailureGroup>, Failure> {
        let view = services.own_job(caller, self.job).await?;
        let job = services.storage.job(self.job).await?;
        let past = past_of(services, &job).await?;
        with_examples(services, &view, &job, past.failures).await
    }
}

impl Serve for PreviewJob {
    const KIND: CallKind = CallKind::Question;

    async fn serve(self, services: &Services, caller: &Caller) -> Result<JobPreview, Failure> {
        let parents: Vec<_> = self.job.spec.parents().map(|parent| parent.job).collect();
        let preview = services.submitter.preview(caller, self.job).await?;
        for parent in parents {
            let missing = |_| failure!(NotFound, "there is no job {parent} to wait for");
            services.job(parent).await.map_err(missing)?;
        }
        Ok(preview)
    }
}

impl Serve for PreviewPipeline {
    const KIND: CallKind = CallKind::Question;

    async fn serve(self, services: &Services, caller: &Caller) -> Result<Vec<JobPreview>, Failure> {
        services.submitter.preview_pipeline(caller, &self.pipeline, self.deadline).await
    }
}

fn add_command(report: &mut JobReport, command: &Command) {
    let as_text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    report.command = Some(command.argv.iter().map(|word| as_text(word)).collect());
    report.folder = Some(as_text(&command.cwd));
    report.output = command.describe_output();
}

/// A job's history and failures. Earlier releases did not count failures by cause, so for their
/// jobs that is done now.
async fn past_of(services: &Services, job: &Job) -> Result<Past, Failure> {
    let mut past = job.progress.past.as_deref().cloned().unwrap_or_default();
    let counted: u64 = past.failures.iter().map(|group| group.count).sum();
    if counted < job.progress.failed {
        past.failures.clear();
        let count = |task: TaskRecord| {
            if task.status.state == State::Failed {
                past.count_failure(&task.status);
            }
        };
        services.storage.each_task(job.id, count).await?;
    }
    Ok(past)
}

/// Sorts the groups, and gives the largest their examples.
async fn with_examples(
    services: &Services,
    view: &JobView,
    job: &Job,
    mut groups: Vec<FailureGroup>,
) -> Result<Vec<FailureGroup>, Failure> {
    groups.sort_by_key(|group| Reverse(group.count));
    let sampled = groups.iter().take(GROUPS_WITH_EXAMPLES).flat_map(|group| &group.tasks);
    let read = |&index| services.storage.get::<TaskRecord>(keys::task(job.id, index));
    let mut tasks = Vec::<TaskView>::new();
    for record in join_all(sampled.map(read)).await {
        tasks.extend(record?.map(|record| record.status.into()));
    }
    tasks.sort_by_key(|task| task.index);
    add_entries(services, &job.record, &mut tasks).await?;

    let examples = join_all(tasks.into_iter().map(|task| example_of(services, view, task))).await;
    let mut examples: BTreeMap<TaskIndex, FailureExample> =
        examples.into_iter().map(|example| (example.index, example)).collect();
    for group in &mut groups {
        group.examples =
            distinct_examples(group.tasks.iter().filter_map(|index| examples.remove(index)));
    }
    Ok(groups)
}

async fn example_of(services: &Services, job: &JobView, task: TaskView) -> FailureExample {
    let stderr = timeout(NODE_PATIENCE, stderr_tail(services, job, &task)).await;
    FailureExample {
        index: task.index,
        entry: task.entry.map(|entry| entry.chars().take(ENTRY_WIDTH).collect()),
        node: task.node,
        message: task.message,
        stderr: stderr.ok().flatten().unwrap_or_default(),
        alike: vec![task.index],
    }
}

async fn stderr_tail(services: &Services, job: &JobView, task: &TaskView) -> Option<Vec<String>> {
    let node = task.node.clone().filter(|_| task.stderr_bytes > 0)?;
    let attempt = task.attempt;
    let log = LogName { job: job.id, task: task.index.into(), attempt, step: 0, stderr: true };
    let offset = task.stderr_bytes.saturating_sub(TAIL_BYTES);
    let tail = services.backend.read_log(job, ReadLog { log, node, offset }).await.ok()?;
    let tail = String::from_utf8_lossy(&tail[..tail.len().min(TAIL_BYTES as usize)]);
    // A progress bar draws each of its states over the last.
    let lines = tail.lines().filter_map(|line| line.trim_end().rsplit('\r').next());
    let mut lines: Vec<_> = lines.filter(|line| !line.is_empty()).map(str::to_owned).collect();
    Some(lines.split_off(lines.len().saturating_sub(TAIL_LINES)))
}

/// One example for each of the most frequent last lines. Python exits with 1 for every exception,
/// so the exit code alone would hide all but one of them.
fn distinct_examples(tasks: impl Iterator<Item = FailureExample>) -> Vec<FailureExample> {
    let mut by_gist = BTreeMap::<Vec<String>, FailureExample>::new();
    for task in tasks {
        let index = task.index;
        by_gist.entry(gist(&task)).and_modify(|first| first.alike.push(index)).or_insert(task);
    }
    let mut examples = Vec::from_iter(by_gist.into_values());
    examples.sort_by_key(|example| (Reverse(example.alike.len()), example.index));
    examples.truncate(EXAMPLES_PER_GROUP);
    examples
}

/// The words of its last line of stderr, less those that differ from task to task: any with a digit,
/// and those of its own entry.
fn gist(task: &FailureExample) -> Vec<String> {
    let is_between_words = |letter: char| !letter.is_alphanumeric();
    let own: HashSet<&str> =
        task.entry.iter().flat_map(|entry| entry.split(is_between_words)).collect();
    let words = task.stderr.last().into_iter().flat_map(|line| line.split(is_between_words));
    let is_common =
        |word: &&str| !word.is_empty() && !word.contains(char::is_numeric) && !own.contains(word);
    words.filter(is_common).map(str::to_owned).collect()
}
