//! NotifierActor: runs a user's `--notify` command, as a job of theirs that asks for no resources.
//!
//! It stores nothing. Whatever is to be reported is stored first by its own actor, which reports it
//! again at every start; the job's key, made of the event, turns those repeats into nothing.

use std::sync::Arc;
use std::time::Duration;

use actix::prelude::*;
use rota_model::ask::Shape;
use rota_model::config::DEFAULT_POOL;
use rota_model::job::{Command, Environment, JobSpec, Priority, Submission};
use rota_model::reservation::ReservationView;
use rota_model::schedule::ScheduleView;
use rota_model::view::{JobView, State};
use rota_model::{Amount, JobId, TaskSet};
use rota_protocol::Failure;
use rota_protocol::handshake::Caller;
use serde::Serialize;

use crate::Cluster;
use crate::cluster::messages;
use crate::jobs::NewJob;
use crate::records::{CommandRecord, JobRecord, keys};
use crate::service::{key_digest, store, submitted_before};

/// The tags of such a job: its event, and the job that it is about.
pub(crate) const EVENT_TAG: &str = "rota.event";
pub(crate) const ABOUT_TAG: &str = "rota.about";
const TIME_LIMIT: Duration = Duration::from_secs(60);
const RETRIES: u32 = 2;
const RETRY_PAUSE: Duration = Duration::from_secs(1);

pub(crate) struct NotifierActor(pub(crate) Arc<Cluster>);

/// As JSON, this is what the command reads.
#[derive(Serialize)]
pub(crate) struct Notification {
    pub(crate) event: &'static str,
    pub(crate) message: Option<String>,
    #[serde(flatten)]
    pub(crate) subject: Subject,
    #[serde(skip)]
    pub(crate) owner: Caller,
    /// A job's is read from its records.
    #[serde(skip)]
    pub(crate) hook: Option<Command>,
}

#[derive(Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Subject {
    Job(Box<JobView>),
    /// With its history up to the change that is reported.
    Reservation(Box<ReservationView>),
    Schedule(Box<ScheduleView>),
}

messages!(Notification);

impl Actor for NotifierActor {
    type Context = Context<Self>;
}

impl Handler<Notification> for NotifierActor {
    type Result = ();

    fn handle(&mut self, notification: Notification, _: &mut Context<Self>) {
        let cluster = self.0.clone();
        tokio::task::spawn_local(async move {
            while deliver(&cluster, &notification).await.is_err() {
                tokio::time::sleep(RETRY_PAUSE).await;
            }
        });
    }
}

/// For a job as it has been stored.
pub(crate) fn report_job(cluster: &Cluster, record: &JobRecord, view: &JobView) {
    if record.spec.notify.is_none() {
        return;
    }
    let end = match view.state {
        State::Succeeded => Some("job-succeeded"),
        State::Failed => Some("job-failed"),
        State::Cancelled => Some("job-cancelled"),
        State::Pending | State::Running => None,
    };
    let risk = view.at_risk.clone().map(|cause| ("deadline-at-risk", Some(cause)));
    for (event, message) in risk.into_iter().chain(end.map(|end| (end, view.message.clone()))) {
        let subject = Subject::Job(Box::new(view.clone()));
        cluster.notifier.do_send(Notification {
            event,
            message,
            subject,
            owner: record.owner(),
            hook: None,
        });
    }
}

pub(crate) async fn deliver(cluster: &Cluster, notification: &Notification) -> Result<(), Failure> {
    let Notification { event, subject, owner, hook, .. } = notification;
    let (about, occasion, pool, job) = match subject {
        Subject::Job(it) => {
            let end = it.finished_at.filter(|_| event.starts_with("job")).unwrap_or_default();
            (format!("job {}", it.id), end.0, Some(it.pool.clone()), Some(it.id))
        }
        Subject::Reservation(it) => (
            format!("reservation {}", it.id.unwrap_or_default()),
            it.history.len() as i64,
            it.pool.clone(),
            None,
        ),
        Subject::Schedule(it) => (format!("schedule {}", it.id), it.next_run.0, None, None),
    };
    let key =
        Some(key_digest(&owner.user, "notify", format!("{about} {event} {occasion}").as_bytes()));
    if submitted_before(cluster, key).await?.is_some() {
        return Ok(());
    }
    let hook = match job {
        Some(job) => hook_of(cluster, job).await?,
        None => hook.clone(),
    };
    let Some(mut command) = hook else { return Ok(()) };
    command.input = serde_json::to_string(notification).ok().map(|json| (json + "\n").into());
    command.env =
        Environment([&command.env.0[..], b"ROTA_EVENT=", event.as_bytes(), b"\0"].concat().into());
    // A member would refuse a job that asks for nothing.
    let amount = Amount { cpu_milli: cluster.federation().is_some().into(), ..Amount::ZERO };
    let tags = [(EVENT_TAG, event.to_string())]
        .into_iter()
        .chain(job.map(|id| (ABOUT_TAG, id.to_string())));
    let spec = JobSpec {
        name: format!("notify: {about}, {event}"),
        pool: pool.or(Some(DEFAULT_POOL.into())),
        priority: Priority::VeryHigh,
        shape: Shape { resources: amount.into(), time_limit: Some(TIME_LIMIT), ..Shape::default() },
        retries: RETRIES,
        tags: tags.map(|(name, text)| (name.into(), text)).collect(),
        ..JobSpec::default()
    };
    let job = NewJob::batch(
        cluster,
        owner,
        Submission { spec, command, ..Submission::default() },
        TaskSet::counted(1),
    );
    store(cluster, owner, vec![job], key).await.map(drop)
}

/// `None` if the job has expired.
async fn hook_of(cluster: &Cluster, job: JobId) -> Result<Option<Command>, Failure> {
    let record = cluster.storage.get::<JobRecord>(keys::of_job(keys::JOBS, job)).await?;
    let command = cluster.storage.get::<CommandRecord>(keys::of_job(keys::COMMANDS, job)).await?;
    let Some((JobRecord { spec, env: Some(env), .. }, command)) = record.zip(command) else {
        return Ok(None);
    };
    let command = Command { env: Environment(cluster.storage.blob(env).await?), ..command };
    Ok(spec.notify.map(|text| command.hook(&text)))
}
