//! A user's `--notify` command runs as a job of theirs.

use std::time::Duration;

use rota_lifecycle::registry::{NewJob, key_digest};
use rota_model::config::DEFAULT_POOL;
use rota_model::job::{Command, Environment, JobSpec, Priority, Submission};
use rota_model::view::JobKind;
use rota_model::{ByteString, JobId, TaskSet, limits};
use rota_protocol::{Code, Failure, failure};

use super::submitter::Submitter;
use crate::messages::{Notification, Subject, ToScheduler};
use crate::request::request;
use crate::store::keys;
use crate::tags;

const TIME_LIMIT: Duration = Duration::from_secs(60);
const RETRIES: u32 = 2;
/// Thousandths of a CPU. If its user has a limit, a command asks for the first that is admitted.
const CPU_CHOICES: [u64; 3] = [1000, 100, 1];

impl Submitter {
    /// Stores the job that runs the command, held, unless one has been stored for the same event.
    /// `has_room` says whether its user may have one more waiting.
    pub(crate) async fn notify(
        &self,
        notification: &Notification,
        has_room: bool,
    ) -> Result<(), Failure> {
        let Notification { event, subject, owner, .. } = notification;
        let about = describe(subject);
        let identity = format!("{about} {event} {}", occasion(notification));
        let key = Some(key_digest(&owner.user, "notify", identity.as_bytes()));
        if self.submitted_before(key).await?.is_some() {
            return Ok(());
        }
        if !has_room {
            let most = limits::WAITING_NOTIFICATIONS;
            return Err(failure!(
                Refused,
                "{most} --notify commands of {} wait already",
                owner.user
            ));
        }
        let hook = match subject {
            Subject::Job(job) => self.hook_of(job.id).await?,
            Subject::Reservation(_) | Subject::Schedule(_) => notification.hook.clone(),
        };
        let Some(mut command) = hook else { return Ok(()) };
        command.input = serde_json::to_string(notification).ok().map(|json| (json + "\n").into());
        let env = [&command.env.0[..], b"ROTA_EVENT=", event.as_bytes(), b"\0"].concat();
        command.env = Environment(env.into());
        if command.script.is_none() {
            command.argv.splice(..0, env_prefix(subject));
        }

        let mut spec = self.command_spec(notification).await?;
        spec.name = format!("notify: {about}, {event}");
        spec.priority = Priority::VeryHigh;
        spec.shape.time_limit = Some(spec.shape.time_limit.unwrap_or(TIME_LIMIT).min(TIME_LIMIT));
        spec.retries = RETRIES;
        spec.hold = true;
        spec.tags.insert(tags::EVENT.into(), (*event).to_owned());
        if let Subject::Job(job) = subject {
            spec.tags.insert(tags::ABOUT.into(), job.id.to_string());
        }
        let submission = Submission { spec, command, ..Submission::default() };
        let mut job =
            NewJob::batch(owner, self.settings.clock.wall(), submission, TaskSet::counted(1));
        job.record.is_notification = true;
        self.store(owner, vec![job], key).await?;
        Ok(())
    }

    /// The command's pool and resources. Under a limit it is a job like any other. Otherwise it
    /// asks for nothing, so that a full cluster does not delay it.
    async fn command_spec(&self, notification: &Notification) -> Result<JobSpec, Failure> {
        let admitted = self.admit_command(notification).await;
        let pool = match &admitted {
            Ok(spec) => spec.pool.clone(),
            Err(failure) if failure.code == Code::Unavailable => return admitted,
            Err(_) => notification.pool.clone(),
        };
        let pool = pool.unwrap_or(DEFAULT_POOL.into());
        if self.settings.config().limits_cpu_or_memory(&notification.owner.user, &pool) {
            return admitted;
        }
        let mut spec = JobSpec { pool: Some(pool), ..JobSpec::default() };
        spec.shape.resources = self.backend.least_amount().into();
        Ok(spec)
    }

    async fn admit_command(&self, notification: &Notification) -> Result<JobSpec, Failure> {
        let admit = async |cpu_milli| {
            let mut spec =
                Box::new(JobSpec { pool: notification.pool.clone(), ..JobSpec::default() });
            spec.shape.resources.amount.cpu_milli = cpu_milli;
            let owner = notification.owner.clone();
            request(&self.scheduler, |reply| ToScheduler::Admit(owner, JobKind::Batch, spec, reply))
                .await?
        };
        let [larger @ .., least] = CPU_CHOICES;
        for cpu_milli in larger {
            if let Ok(spec) = admit(cpu_milli).await {
                return Ok(spec);
            }
        }
        admit(least).await
    }

    /// A job's `--notify` command, in that job's environment. `None` if the job has expired.
    async fn hook_of(&self, job: JobId) -> Result<Option<Command>, Failure> {
        let record = self.storage.job_record(job).await?;
        let command = self.storage.get::<Command>(keys::of_job(keys::COMMANDS, job)).await?;
        let (Some(record), Some(mut command)) = (record, command) else { return Ok(None) };
        if let Some(env) = record.env {
            command.env = Environment(
                self.storage
                    .blob(env)
                    .await?
                    .map_err(|loss| Failure::new(Code::Refused, loss.message))?,
            );
        }
        Ok(record.spec.notify.map(|line| command.hook(&line)))
    }
}

fn describe(subject: &Subject) -> String {
    match subject {
        Subject::Job(job) => format!("job {}", job.id),
        Subject::Reservation(view) => format!("reservation {}", view.id.unwrap_or_default()),
        Subject::Schedule(schedule) => format!("schedule {}", schedule.id),
    }
}

/// Tells apart the events of one name and subject, such as the ends of a job that is retried.
fn occasion(notification: &Notification) -> i64 {
    match &notification.subject {
        Subject::Job(job) if notification.event.starts_with("job") => {
            job.finished_at.unwrap_or_default().0
        }
        Subject::Job(_) => 0,
        Subject::Reservation(view) => view.history.len() as i64,
        Subject::Schedule(schedule) => schedule.next_run.0,
    }
}

/// An `env ...` to put before the command, which sets the variables that say what it is about. The
/// task's own environment cannot, since its node sets `ROTA_JOB_ID` to the task's own job.
fn env_prefix(subject: &Subject) -> Vec<ByteString> {
    let mut words = vec!["/usr/bin/env".to_owned(), "-u".to_owned(), "ROTA_JOB_ID".to_owned()];
    match subject {
        Subject::Job(job) => words.extend([
            format!("ROTA_JOB_ID={}", job.id),
            format!("ROTA_JOB_NAME={}", job.name.replace('\0', "")),
            format!("ROTA_JOB_STATE={}", job.state),
            format!(
                "ROTA_EXIT_CODE={}",
                job.exit_code.map(|code| code.to_string()).unwrap_or_default()
            ),
        ]),
        Subject::Reservation(view) => {
            words.push(format!("ROTA_RESERVATION_ID={}", view.id.unwrap_or_default()));
        }
        Subject::Schedule(schedule) => words.push(format!("ROTA_SCHEDULE_ID={}", schedule.id)),
    }
    words.into_iter().map(Into::into).collect()
}
