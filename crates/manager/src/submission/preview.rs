//! `rota submit --dry-run`: all the checks of a submission, and nothing stored or booked.

use rota_lifecycle::records::JobRecord;
use rota_model::job::Submission;
use rota_model::pipeline::Pipeline;
use rota_model::report::JobPreview;
use rota_model::reservation::ReservationRequest;
use rota_model::{ByteString, Timestamp};
use rota_protocol::Failure;
use rota_protocol::calls::Reserve;
use rota_protocol::handshake::Caller;

use super::deadline;
use super::submitter::Submitter;

/// How many tasks' commands a preview has.
const COMMANDS_SHOWN: usize = 10;

impl Submitter {
    pub(crate) async fn preview(
        &self,
        caller: &Caller,
        job: Submission,
    ) -> Result<JobPreview, Failure> {
        let tasks = job.validate()?;
        let mut admitted = self.admit(caller, job.clone(), tasks).await?;
        if let Some(request) = self.reservation_to_book(caller, &mut admitted).await? {
            self.try_booking(caller, request).await?;
        }
        drop(self.queue_limit.take_places(caller, &admitted.record.spec.pool).await?);
        Ok(preview_of(&job, &admitted.record))
    }

    /// Its jobs in the order in which they would get their ids.
    pub(crate) async fn preview_pipeline(
        &self,
        caller: &Caller,
        pipeline: &Pipeline,
        deadline: Option<Timestamp>,
    ) -> Result<Vec<JobPreview>, Failure> {
        let admitted = self.admit_pipeline(caller, pipeline).await?;
        if let Some(deadline) = deadline {
            self.try_booking(caller, admitted.promise(deadline, None)?.request).await?;
        }
        let pools = admitted.jobs.iter().filter_map(|job| job.record.spec.pool.as_ref());
        drop(self.queue_limit.take_places(caller, pools).await?);

        let mut previews = Vec::new();
        for (step, job) in pipeline.levels()?.into_iter().flatten().zip(&admitted.jobs) {
            let waits_for = step.parents().map(|(parent, _)| parent.to_owned()).collect();
            previews.push(JobPreview { waits_for, ..preview_of(&step.job, &job.record) });
        }
        Ok(previews)
    }

    async fn try_booking(
        &self,
        caller: &Caller,
        request: ReservationRequest,
    ) -> Result<(), Failure> {
        let call = Reserve { request, dry_run: true, ..Reserve::default() };
        let view = self.backend.reserve(caller, call).await?;
        if view.accepted { Ok(()) } else { Err(deadline::refusal(view)) }
    }
}

fn preview_of(job: &Submission, admitted: &JobRecord) -> JobPreview {
    let spec = &admitted.spec;
    let source = spec.list_at_start.as_deref();
    JobPreview {
        name: spec.name.clone(),
        pool: spec.pool.clone().unwrap_or_default(),
        priority: spec.priority,
        tasks: source.is_none().then(|| admitted.tasks.count()),
        list_at_start: source.map(|source| as_text(&source.path)),
        request: spec.shape.resources.clone().into(),
        time_limit_s: spec.shape.time_limit.map(|limit| limit.as_secs_f64()),
        folder: as_text(&job.command.cwd),
        output: job.command.describe_output(),
        waits_for: spec.parents().map(|parent| parent.job.to_string()).collect(),
        commands: first_commands(job),
    }
}

/// The commands of its first tasks, or the one that all of them run.
fn first_commands(job: &Submission) -> Vec<Vec<String>> {
    let argv = &job.command.argv;
    let Some(list) = &job.list else { return vec![argv.iter().map(as_text).collect()] };
    let columns = list.columns();
    let command_of = |entry: &[u8]| match &columns {
        Some(columns) => columns.fill(argv, entry).iter().map(as_text).collect(),
        None => with_line(argv, entry),
    };
    list.entries().take(COMMANDS_SHOWN).map(command_of).collect()
}

/// The command with `line` in place of each `{}`. A long line is cut, so that a command with many
/// placeholders stays small.
fn with_line(argv: &[ByteString], line: &[u8]) -> Vec<String> {
    const LINE_BYTES: usize = 1000;
    const PLACEHOLDERS: usize = 100;
    let line = String::from_utf8_lossy(&line[..line.len().min(LINE_BYTES)]);
    let mut left = PLACEHOLDERS;
    let fill = |word: &ByteString| {
        let word = as_text(word);
        let count = word.matches("{}").count().min(left);
        left -= count;
        word.replacen("{}", &line, count)
    };
    argv.iter().map(fill).collect()
}

fn as_text(bytes: &ByteString) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}
