//! Calls that change a job, retry some of its tasks, or act on many jobs at once.

use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use futures_util::future::join_all;
use rota_lifecycle::job::{Amendment, Message, Request};
use rota_lifecycle::registry;
use rota_model::view::{JobKind, JobView, Reason, State};
use rota_model::{JobId, limits};
use rota_protocol::calls::{Action, Control, ControlJobs, ListJobs, RetryTasks, UpdateJob};
use rota_protocol::handshake::Caller;
use rota_protocol::{Code, Failure, failure};

use crate::manager::{CallKind, Serve, Services};
use crate::messages::{ToDirectory, ToJobs, ToScheduler};
use crate::request::request;

/// An update that crosses another, or a part on its way to a member, waits for it: about 3 s in all.
const UPDATE_PAUSES: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_millis(100)).with_max_times(30);
/// How many jobs are acted on together, and so share the store's commits.
const JOBS_AT_ONCE: usize = 1000;

impl Serve for UpdateJob {
    const KIND: CallKind = CallKind::Change;

    async fn serve(self, services: &Services, caller: &Caller) -> Result<(), Failure> {
        let update = || try_update(&self, services, caller);
        update.retry(UPDATE_PAUSES).when(|failure| failure.code == Code::Unavailable).await
    }
}

async fn try_update(call: &UpdateJob, services: &Services, caller: &Caller) -> Result<(), Failure> {
    let job = services.own_job(caller, call.job).await?;
    let id = job.id;
    if job.state.is_finished() {
        return Err(failure!(Refused, "job {id} has already ended; see `rota retry --help`"));
    }
    if job.is_notification {
        return Err(failure!(Refused, "job {id} is Rota's own, and cannot be changed"));
    }
    let stored = services.storage.job(id).await?.record;
    let mut amendment = Amendment::new(stored, &call.change, caller, call.dry_run)?;
    // It stays its owner's job, and an admin may move it to a pool that is closed to them.
    let submitter = Caller::vouched(job.user.clone(), caller.role);
    if let Some(spec) = amendment.spec_to_admit() {
        let asked = Box::new(spec.clone());
        let admit = |reply| ToScheduler::Admit(submitter.clone(), JobKind::Batch, asked, reply);
        *spec = request(&services.submitter.scheduler, admit).await??;
    }
    let new_pool = amendment.change().pool;
    let _place = services.submitter.queue_limit.take_places(&submitter, &new_pool).await?;
    let amend =
        |reply| ToJobs::deliver(id, Message::Request(Request::Amend(amendment.into(), reply)));
    request(&services.jobs, amend).await?
}

impl Serve for RetryTasks {
    const KIND: CallKind = CallKind::Change;

    async fn serve(self, services: &Services, caller: &Caller) -> Result<u64, Failure> {
        let job = services.own_job(caller, self.job).await?;
        // It waits among its owner's jobs, whoever retries it.
        let submitter = Caller::vouched(job.user.clone(), caller.role);
        let place = services.submitter.queue_limit.take_places(&submitter, [&job.pool]).await;
        let no_room = place.as_ref().err().cloned();
        let retry = registry::Retry { call: self, by: caller.user.clone(), no_room };
        let retry = |reply| ToJobs::Registry(registry::Input::Retry(Box::new(retry), reply));
        request(&services.jobs, retry).await?
    }
}

impl Serve for ControlJobs {
    const KIND: CallKind = CallKind::Change;

    /// How many jobs it picks is not known beforehand.
    fn changes(&self) -> usize {
        JOBS_AT_ONCE / 10
    }

    async fn serve(self, services: &Services, caller: &Caller) -> Result<Vec<JobId>, Failure> {
        let action = self.action;
        let mut query = picking_query(self, caller)?;
        let mut done = Vec::new();
        loop {
            let page = query.clone();
            let page = request(&services.directory, |reply| ToDirectory::Jobs(page, reply)).await?;
            let Some(last) = page.last() else { break };
            query.before = Some(last.id);

            let ids = page.iter().filter(|job| is_affected(job, action)).map(|job| job.id);
            let control = async |job| {
                (job, Control { job, task: None, action }.serve(services, caller).await)
            };
            for (job, outcome) in join_all(ids.map(control)).await {
                match outcome {
                    Ok(()) => done.push(job),
                    // It has ended, or stopped running, since it was listed.
                    Err(failure) if matches!(failure.code, Code::Refused | Code::NotFound) => {}
                    Err(failure) => return Err(failure),
                }
            }
        }
        done.reverse();
        Ok(done)
    }
}

/// The listing of the jobs that a call picks. Only an admin picks other users' jobs.
fn picking_query(call: ControlJobs, caller: &Caller) -> Result<ListJobs, Failure> {
    let ControlJobs { mut user, name, mut states, pool, .. } = call;
    if user.is_none() && name.is_none() && states.is_empty() && pool.is_none() {
        return Err(failure!(Invalid, "pick the jobs by user, name, state or pool"));
    }
    if name.as_ref().is_some_and(|pattern| pattern.len() > limits::NAME_BYTES) {
        return Err(failure!(Invalid, "the pattern is longer than any name; shorten it"));
    }
    if let Some(state) = states.iter().find(|state| state.is_finished()) {
        return Err(failure!(
            Invalid,
            "a job that is {state} has ended; pick pending or running ones"
        ));
    }
    if states.is_empty() {
        states = vec![State::Pending, State::Running];
    }
    match &user {
        Some(user) => caller.may_act_on("each of those jobs", user)?,
        None if !caller.is_admin() => user = Some(caller.user.clone()),
        None => {}
    }
    Ok(ListJobs { limit: JOBS_AT_ONCE, states, user, pool, name, ..ListJobs::default() })
}

fn is_affected(job: &JobView, action: Action) -> bool {
    let is_held = job.reason == Some(Reason::Held);
    match action {
        Action::Hold => !is_held,
        Action::Release => is_held,
        _ => true,
    }
}
