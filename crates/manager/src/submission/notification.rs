//! A user's `--notify` command runs as a job of theirs that asks for no resources.

use std::time::Duration;

use rota_lifecycle::registry::{NewJob, key_digest};
use rota_model::ask::Shape;
use rota_model::config::DEFAULT_POOL;
use rota_model::job::{Command, Environment, JobSpec, Priority, Submission};
use rota_model::{JobId, Name, TaskSet};
use rota_protocol::Failure;

use super::submitter::Submitter;
use crate::messages::{Notification, Subject};
use crate::store::keys;
use crate::tags;

const TIME_LIMIT: Duration = Duration::from_secs(60);
const RETRIES: u32 = 2;

impl Submitter {
    /// Stores the job that runs the command, unless one has been stored for the same event.
    pub(crate) async fn notify(&self, notification: &Notification) -> Result<(), Failure> {
        let Notification { event, subject, owner, .. } = notification;
        let about = describe(subject);
        let identity = format!("{about} {event} {}", occasion(notification));
        let key = Some(key_digest(&owner.user, "notify", identity.as_bytes()));
        if self.submitted_before(key).await?.is_some() {
            return Ok(());
        }
        let hook = match subject {
            Subject::Job(job) => self.hook_of(job.id).await?,
            Subject::Reservation(_) | Subject::Schedule(_) => notification.hook.clone(),
        };
        let Some(mut command) = hook else { return Ok(()) };
        command.input = serde_json::to_string(notification).ok().map(|json| (json + "\n").into());
        let env = [&command.env.0[..], b"ROTA_EVENT=", event.as_bytes(), b"\0"].concat();
        command.env = Environment(env.into());

        let resources = self.backend.least_amount().into();
        let mut spec = JobSpec {
            name: format!("notify: {about}, {event}"),
            pool: Some(pool_of(subject).unwrap_or(DEFAULT_POOL.into())),
            priority: Priority::VeryHigh,
            shape: Shape { resources, time_limit: Some(TIME_LIMIT), ..Shape::default() },
            retries: RETRIES,
            ..JobSpec::default()
        };
        spec.tags.insert(tags::EVENT.into(), (*event).to_owned());
        if let Subject::Job(job) = subject {
            spec.tags.insert(tags::ABOUT.into(), job.id.to_string());
        }
        let submission = Submission { spec, command, ..Submission::default() };
        let job = NewJob::batch(owner, self.settings.clock.wall(), submission, TaskSet::counted(1));
        self.store(owner, vec![job], key).await?;
        Ok(())
    }

    /// A job's `--notify` command, in that job's environment. `None` if the job has expired.
    async fn hook_of(&self, job: JobId) -> Result<Option<Command>, Failure> {
        let record = self.storage.job_record(job).await?;
        let command = self.storage.get::<Command>(keys::of_job(keys::COMMANDS, job)).await?;
        let (Some(record), Some(mut command)) = (record, command) else { return Ok(None) };
        if let Some(env) = record.env {
            command.env = Environment(self.storage.blob(env).await??);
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

fn pool_of(subject: &Subject) -> Option<Name> {
    match subject {
        Subject::Job(job) => Some(job.pool.clone()),
        Subject::Reservation(view) => view.pool.clone(),
        Subject::Schedule(_) => None,
    }
}
