//! Running a job's unsuccessful tasks again: all of them, or some, and with other limits.

use maud::{Markup, html};
use rota_model::report::FailureGroup;
use rota_model::units::{Mib, Span};
use rota_model::view::JobView;
use rota_model::{Invalid, JobId, Timestamp};
use rota_protocol::calls::RetryTasks;
use rota_protocol::{Code, Failure};
use serde::{Deserialize, Serialize};

use super::shared::{name_of, own_job};
use crate::pages::kit::form::{button, empty_or, field, hidden, optional, select, typed};
use crate::pages::kit::{Answer, Page, Request, Viewer, address, job_path};

/// The form as it was typed, so that it can be shown again.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Form {
    tasks: String,
    reason: String,
    exit_code: String,
    memory: String,
    time: String,
}

/// Which end of the job the viewer saw. A retry is for that one, so a repeat of it does nothing.
#[derive(Serialize, Deserialize)]
struct Seen {
    ended: Option<Timestamp>,
}

/// Retries every task that did not succeed.
pub(super) fn retry_button(job: &JobView) -> Markup {
    button("retry", "Retry", &path(job.id), Seen { ended: job.finished_at })
}

/// The address of the form, filled in for the tasks that failed in one way.
pub(super) fn address_for(job: JobId, group: &FailureGroup) -> String {
    let reason = typed(group.reason);
    address(&path(job), Form { reason, exit_code: typed(group.exit_code), ..Form::default() })
}

fn path(job: JobId) -> String {
    format!("{}/retry", job_path(job))
}

pub(crate) async fn show(request: &Request) -> Result<Answer, Failure> {
    Ok(page(&request.viewer, &own_job(request).await?, &request.read()?, None))
}

pub(crate) async fn retry(request: &Request) -> Result<Answer, Failure> {
    let form: Form = request.read()?;
    let Seen { ended } = request.read()?;
    let job = own_job(request).await?;
    let is_repeat = |job: &JobView| ended.is_some() && job.finished_at != ended;
    let retried = match form.to_call(job.id) {
        _ if is_repeat(&job) => Ok(0),
        Ok(call) => request.viewer.call(call).await,
        Err(invalid) => Err(invalid.into()),
    };
    let Err(failure) = retried else { return Ok(Answer::Redirect(job_path(job.id))) };
    // A repeat that crosses the first retry is refused, but only once that shows in the job.
    if failure.code == Code::Refused && is_repeat(&own_job(request).await?) {
        return Ok(Answer::Redirect(job_path(job.id)));
    }
    Ok(page(&request.viewer, &job, &form, Some(&failure)))
}

fn page(viewer: &Viewer, job: &JobView, form: &Form, failure: Option<&Failure>) -> Answer {
    let body = html! {
        (viewer.alert(failure))
        form.card.fields method="post" action=(path(job.id)) {
            (select("Failed with", "reason", &form.reason, empty_or("any cause", job.failures.keys())))
            (field("Exit code", "exit_code", &form.exit_code).hint("Any, if empty"))
            (field("Tasks", "tasks", &form.tasks).hint("Such as 3,7-9; all if empty"))
            (field("Memory", "memory", &form.memory).hint("As before, if empty"))
            (field("Time limit", "time", &form.time).hint("As before, if empty"))
            .whole.actions {
                (hidden(Seen { ended: job.finished_at }))
                button.primary { "Retry" }
                a href=(job_path(job.id)) { "Back to the job" }
            }
        }
    };
    Page::still(format!("Retry job {}: {}", job.id, name_of(job)), body).showing(failure).into()
}

impl Form {
    fn to_call(&self, job: JobId) -> Result<RetryTasks, Invalid> {
        Ok(RetryTasks {
            job,
            tasks: optional("Tasks", &self.tasks)?,
            reasons: Vec::from_iter(optional("Failed with", &self.reason)?),
            exit_code: optional("Exit code", &self.exit_code)?,
            memory_mib: optional::<Mib>("Memory", &self.memory)?.map(|memory| memory.0),
            time_limit: optional::<Span>("Time limit", &self.time)?.map(|limit| limit.0),
        })
    }
}
