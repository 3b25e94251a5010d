//! Steps on a manager's own nodes. A job's machine has those that run, and the store has them all.

use actix::Recipient;
use async_trait::async_trait;
use rota_lifecycle::job::{Message, Request, StepRequest};
use rota_lifecycle::records::StepRecord;
use rota_model::view::JobView;
use rota_model::{JobId, TaskIndex};
use rota_protocol::calls::{BeginStep, ControlStep, ListSteps, StartRanks, WatchStep};
use rota_protocol::step::{StepCursor, StepPage, StepPlan, StepProgress};
use rota_protocol::{Code, Document, Failure, failure};
use tokio::time::timeout;

use super::steps::StepBackend;
use crate::messages::ToJobs;
use crate::request::{Reply, request};
use crate::settings::Settings;
use crate::store::{Storage, decode, keys};

/// A step may list many nodes, so a page has fewer rows than other listings.
const PAGE_STEPS: usize = 1000;

/// The way to the running tasks of a manager's own jobs.
#[derive(Clone)]
pub(crate) struct RunningTasks {
    pub(crate) settings: Settings,
    pub(crate) storage: Storage,
    pub(crate) jobs: Recipient<ToJobs>,
}

impl RunningTasks {
    /// Asks a job about one of its tasks. The call is refused unless that task is running.
    pub(crate) async fn ask<T: Send + 'static>(
        &self,
        job: JobId,
        task: TaskIndex,
        step_request: impl FnOnce(Reply<Option<T>>) -> StepRequest,
    ) -> Result<T, Failure> {
        // This is read first, since recovery may end while the answer is on its way.
        let is_recovering = self.settings.mode().recovering;
        let deliver = |reply| {
            ToJobs::deliver(job, Message::Request(Request::Step(task, step_request(reply))))
        };
        match request(&self.jobs, deliver).await? {
            Some(answer) => Ok(answer),
            // The client tries again, as it does for a manager that is still starting.
            None if is_recovering => {
                Err(failure!(Unreachable, "the manager is waiting for its nodes to report"))
            }
            None => Err(failure!(
                Refused,
                "task {job}.{task} is not running, or has no such step or member"
            )),
        }
    }

    /// Waits until the store has all that the job knows of its steps.
    async fn catch_up(&self, job: JobId) -> Result<(), Failure> {
        let deliver = |reply| {
            ToJobs::deliver(job, Message::Request(Request::Step(0, StepRequest::Stored(reply))))
        };
        request(&self.jobs, deliver).await
    }
}

#[async_trait(?Send)]
impl StepBackend for RunningTasks {
    async fn begin_step(&self, _: &JobView, call: BeginStep) -> Result<Option<StepPlan>, Failure> {
        let BeginStep { job, task, key, spec, .. } = call;
        let plan =
            self.ask(job, task, |reply| StepRequest::Begin { key, spec: Box::new(spec), reply });
        timeout(call.timeout, plan).await.ok().map(Result::flatten).transpose()
    }

    async fn start_ranks(&self, _: &JobView, call: StartRanks) -> Result<(), Failure> {
        let StartRanks { job, task, key, commands, ranks } = call;
        let commands = commands.iter().map(Document::new).collect();
        self.ask(job, task, |reply| StepRequest::StartRanks { key, commands, ranks, reply }).await
    }

    async fn watch_step(&self, _: &JobView, call: WatchStep) -> Result<StepProgress, Failure> {
        let WatchStep { job, task, attempt, step, key, until_first_exit, .. } = call;
        let progress =
            self.ask(job, task, |reply| StepRequest::Watch { key, until_first_exit, reply });
        let unknown = match timeout(call.timeout, progress).await {
            Err(_) => return Ok(StepProgress::Running),
            Ok(Ok(StepProgress::NotBegun)) => Ok(StepProgress::NotBegun),
            Ok(Err(not_running)) if not_running.code == Code::Refused => Err(not_running),
            Ok(known) => return known,
        };
        self.catch_up(job).await?;
        let cursor = StepCursor { task, attempt, number: step };
        let stored = self.storage.get::<StepRecord>(keys::step(job, cursor)).await?;
        match stored.filter(|record| record.key == key).map(StepRecord::into_outcome) {
            Some(outcome) if outcome.view.state.is_finished() => {
                Ok(StepProgress::Ended(Box::new(outcome)))
            }
            _ => unknown,
        }
    }

    async fn control_step(&self, _: &JobView, call: ControlStep) -> Result<(), Failure> {
        let ControlStep { job, task, step, signal } = call;
        self.ask(job, task, |reply| StepRequest::Control { step, signal, reply }).await
    }

    async fn list_steps(&self, view: &JobView, call: ListSteps) -> Result<StepPage, Failure> {
        let ListSteps { job, from } = call;
        if !view.state.is_finished() {
            self.catch_up(job).await?;
        }
        let prefix = keys::of_job(keys::STEPS, job);
        let mut page = StepPage::default();
        for (_, value) in self.storage.scan(prefix, keys::step(job, from), PAGE_STEPS + 1).await? {
            let record: StepRecord = decode(value)?;
            if page.steps.len() == PAGE_STEPS {
                page.next = Some(record.cursor());
            } else {
                page.steps.push(record.into_outcome().view);
            }
        }
        Ok(page)
    }
}
