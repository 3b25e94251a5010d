//! Calls that submit, list, change and follow jobs.

use rota_lifecycle::job::{Message, Request};
use rota_model::view::{JobKind, JobView};
use rota_model::{JobId, limits};
use rota_protocol::calls::{
    CheckJob, Control, Event, EventPage, Events, GetJob, LastJob, ListJobs, Retry, RetryTasks,
    Submit, SubmitPipeline, WaitForJob,
};
use rota_protocol::handshake::Caller;
use rota_protocol::{Failure, PAGE_ROWS, Pages, failure};
use tokio::time::{Instant, timeout, timeout_at};

use super::rights::LONGEST_POLL;
use crate::manager::{CallKind, Serve, Services};
use crate::messages::{ToDirectory, ToJobs, ToScheduler};
use crate::read_model::with_forecasts;
use crate::request::request;

impl Serve for Submit {
    const KIND: CallKind = CallKind::Change;

    async fn serve(self, services: &Services, caller: &Caller) -> Result<JobId, Failure> {
        services.submitter.submit(caller, self).await
    }
}

impl Serve for SubmitPipeline {
    const KIND: CallKind = CallKind::Change;

    fn changes(&self) -> usize {
        self.pipeline.jobs.len().min(limits::PIPELINE_JOBS)
    }

    async fn serve(
        self,
        services: &Services,
        caller: &Caller,
    ) -> Result<Vec<(String, JobId)>, Failure> {
        services.submitter.submit_pipeline(caller, self).await
    }
}

impl Serve for CheckJob {
    const KIND: CallKind = CallKind::Question;

    async fn serve(self, services: &Services, caller: &Caller) -> Result<(), Failure> {
        self.job.validate()?;
        let spec = Box::new(self.job.spec);
        let admit = |reply| ToScheduler::Admit(caller.clone(), JobKind::Batch, spec, reply);
        request(&services.submitter.scheduler, admit).await??;
        Ok(())
    }
}

impl Serve for GetJob {
    const KIND: CallKind = CallKind::Question;

    async fn serve(self, services: &Services, _: &Caller) -> Result<JobView, Failure> {
        let job = services.job(self.job).await?;
        Ok(with_forecasts(&services.forecast, vec![job]).await?.swap_remove(0))
    }
}

impl Serve for LastJob {
    const KIND: CallKind = CallKind::Question;

    async fn serve(self, services: &Services, caller: &Caller) -> Result<JobId, Failure> {
        let user = &caller.user;
        let last =
            request(&services.directory, |reply| ToDirectory::LastJob(user.clone(), reply)).await?;
        last.ok_or_else(|| {
            failure!(NotFound, "there is no last job, since {user} has submitted none")
        })
    }
}

impl Serve for ListJobs {
    const KIND: CallKind = CallKind::Listing;

    async fn serve(mut self, services: &Services, _: &Caller) -> Result<Vec<JobView>, Failure> {
        self.limit = self.limit.min(PAGE_ROWS);
        let mut jobs = request(&services.directory, |reply| ToDirectory::Jobs(self, reply)).await?;
        Pages::cut(&mut jobs);
        with_forecasts(&services.forecast, jobs).await
    }
}

impl Serve for WaitForJob {
    const KIND: CallKind = CallKind::Question;

    async fn serve(self, services: &Services, caller: &Caller) -> Result<JobView, Failure> {
        let ended = request(&services.directory, |reply| ToDirectory::AwaitEnd(self.job, reply));
        // At the timeout, the job is given as it stands.
        _ = timeout(self.timeout.min(LONGEST_POLL), ended).await;
        GetJob { job: self.job }.serve(services, caller).await
    }
}

impl Serve for Control {
    const KIND: CallKind = CallKind::Change;

    async fn serve(self, services: &Services, caller: &Caller) -> Result<(), Failure> {
        let Control { job, task, action } = self;
        services.own_job(caller, job).await?;
        let deliver = |reply| {
            ToJobs::deliver(job, Message::Request(Request::Control { task, action, reply }))
        };
        request(&services.jobs, deliver).await?
    }
}

impl Serve for Retry {
    const KIND: CallKind = CallKind::Change;

    async fn serve(self, services: &Services, caller: &Caller) -> Result<u64, Failure> {
        RetryTasks::from(self).serve(services, caller).await
    }
}

impl Serve for Events {
    const KIND: CallKind = CallKind::Question;

    async fn serve(self, services: &Services, caller: &Caller) -> Result<EventPage, Failure> {
        let Events { mut after, job, timeout } = self;
        let deadline = Instant::now() + timeout.min(LONGEST_POLL);
        loop {
            let mut page =
                request(&services.directory, |reply| ToDirectory::Events(after, job, reply))
                    .await?;
            if page.events.iter().any(is_about_a_task)
                && !may_see_tasks(services, caller, job).await
            {
                page.events.retain(|event| !is_about_a_task(event));
            }
            if !page.events.is_empty() || page.missed || timeout.is_zero() {
                return Ok(page);
            }
            let next = request(&services.directory, |reply| {
                ToDirectory::AwaitEvent(page.cursor, job, reply)
            });
            match timeout_at(deadline, next).await {
                Ok(woken) => woken?,
                Err(_) => return Ok(page),
            }
            after = Some(page.cursor);
        }
    }
}

fn is_about_a_task(event: &Event) -> bool {
    matches!(event, Event::Task { .. })
}

/// Whether the caller is given events about tasks: an admin always, and a user only when following
/// a job of their own. A task's message may name its owner's paths.
async fn may_see_tasks(services: &Services, caller: &Caller, job: Option<JobId>) -> bool {
    match job {
        _ if caller.is_admin() => true,
        Some(job) => services.own_job(caller, job).await.is_ok(),
        None => false,
    }
}
