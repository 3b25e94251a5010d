//! Telling the rest of the manager how a job stands.

use std::sync::Arc;

use actix::Recipient;
use rota_lifecycle::notices::CommandState;
use rota_lifecycle::records::JobRecord;
use rota_lifecycle::registry;
use rota_model::JobId;
use rota_model::usage::Reading;
use rota_model::view::{JobKind, JobView, State, TaskView};
use rota_protocol::Failure;

use crate::messages::{Notification, Subject, ToDirectory, ToJobs, ToMailer, ToNotifier, ToUsage};
use crate::request::request;
use crate::tags;

/// The addresses of those who follow jobs.
#[derive(Clone)]
pub struct Publisher {
    pub(crate) jobs: Recipient<ToJobs>,
    pub(crate) notifier: Recipient<ToNotifier>,
    pub(crate) mailer: Recipient<ToMailer>,
    pub(crate) usage: Recipient<ToUsage>,
    pub(crate) directory: Recipient<ToDirectory>,
}

impl Publisher {
    /// Publishes a live job, whose every result in `view` and `tasks` has been stored.
    /// A job's end must be published only once.
    pub fn publish(&self, record: &JobRecord, view: Box<JobView>, tasks: Vec<TaskView>) {
        // The registry hears first, so that whoever sees the end can retry the job.
        if view.state.is_finished() {
            let at = view.finished_at.unwrap_or_default();
            self.jobs.do_send(ToJobs::Registry(registry::Input::Ended(view.id, view.state, at)));
            if view.kind == JobKind::Session {
                self.usage.do_send(ToUsage::SessionEnded);
            }
        }
        self.list(record, view, tasks);
    }

    /// The same, but for a job whose end the registry knows of.
    pub(crate) fn list(&self, record: &JobRecord, view: Box<JobView>, tasks: Vec<TaskView>) {
        if record.spec.notify.is_some() {
            self.notify(record, &view);
        }
        if record.is_notification {
            let state = CommandState::of(&view);
            let user = view.user.clone();
            // Of the manager's own jobs, only those that read lists have no event.
            let news = if record.spec.tags.contains_key(tags::EVENT) {
                ToNotifier::Command(user, view.id, state)
            } else {
                ToNotifier::ListReader(user, view.id, state)
            };
            self.notifier.do_send(news);
        }
        let has_news = view.started_at.is_some() || view.state.is_finished();
        let mail = record.spec.mail.clone().filter(|_| has_news);
        let for_mailer = mail.map(|mail| ToMailer { job: view.clone(), mail });
        self.directory.do_send(ToDirectory::PublishJob(view, tasks));
        // The mailer reads the directory, so it hears after that.
        if let Some(news) = for_mailer {
            self.mailer.do_send(news);
        }
    }

    /// Counts use of which neither a task's record nor this manager's scheduler knows.
    pub fn record_use(&self, reading: Reading) {
        self.usage.do_send(ToUsage::Record(reading));
    }

    /// Says that a job is due for its `--list-at-start`. Its actor is given that once it is read.
    pub fn ask_for_list(&self, job: JobId) {
        self.jobs.do_send(ToJobs::ReadList(job));
    }

    /// A job as it was last published.
    pub async fn published(&self, job: JobId) -> Result<Arc<JobView>, Failure> {
        request(&self.directory, |reply| ToDirectory::Job(job, reply)).await?
    }

    fn notify(&self, record: &JobRecord, view: &JobView) {
        let send = |event, message| {
            let subject = Subject::Job(Box::new(view.clone()));
            let owner = record.owner();
            let pool = record.spec.pool.clone();
            let notification = Notification { event, message, subject, owner, pool, hook: None };
            self.notifier.do_send(ToNotifier::Event(Box::new(notification), None));
        };
        if view.at_risk.is_some() {
            send("deadline-at-risk", view.at_risk.clone());
        }
        match view.state {
            State::Succeeded => send("job-succeeded", view.message.clone()),
            State::Failed => send("job-failed", view.message.clone()),
            State::Cancelled => send("job-cancelled", view.message.clone()),
            State::Pending | State::Running => {}
        }
    }
}
