//! Listing, showing, changing and killing applications.

use std::ops::RangeInclusive;

use actix_web::HttpResponse;
use rota_model::JobId;
use rota_model::job::{JobChange, Priority};
use rota_model::view::{JobView, State};
use rota_protocol::calls::{Action, Control, GetJob, ListJobs, UpdateJob};
use rota_protocol::{Failure, failure};
use serde_json::{Value, json};

use super::request::{Reply, Request, ok};
use super::values::{self, CLUSTER_ID, cores, pool_of_queue};
use crate::auth::Visitor;
use crate::listings::all_jobs;

/// The tags in which a job that was submitted here keeps its application's id, type and tags.
pub(super) const ID_TAG: &str = "yarn.id";
pub(super) const TYPE_TAG: &str = "yarn.type";
pub(super) const TAGS_TAG: &str = "yarn.tags";
/// By YARN's number, from 0.
pub(super) const PRIORITIES: [Priority; 3] = [Priority::Normal, Priority::High, Priority::VeryHigh];

pub(super) async fn list(request: Request) -> Reply {
    let started = period(&request, "startedTime")?;
    let finished = period(&request, "finishedTime")?;
    let limit = request.number("limit")?.map_or(usize::MAX, |limit| limit.max(0) as usize);
    let query = ListJobs {
        user: request.parameter("user").map(Into::into),
        pool: request.parameter("queue").map(pool_of_queue),
        ..ListJobs::default()
    };
    let is_wanted = |job: &&JobView| {
        passes_filters(&request, job)
            && started.contains(&job.submitted_at.0)
            && finished.contains(&finished_ms(job))
    };
    let jobs = all_jobs(&request.visitor, query).await?;
    let wanted = jobs.iter().filter(is_wanted).take(limit);
    let apps: Value = wanted.map(|job| describe(&request.visitor, job)).collect();
    ok(json!({ "apps": { "app": apps } }))
}

/// The milliseconds between two parameters, such as `startedTimeBegin` and `startedTimeEnd`.
fn period(request: &Request, name: &str) -> Result<RangeInclusive<i64>, Failure> {
    let begin = request.number(&format!("{name}Begin"))?.unwrap_or(0);
    let end = request.number(&format!("{name}End"))?.unwrap_or(i64::MAX);
    Ok(begin..=end)
}

fn passes_filters(request: &Request, job: &JobView) -> bool {
    request.allows("state", state(job))
        && request.allows("states", state(job))
        && request.allows("finalStatus", final_status(job))
        && request.allows("applicationTypes", app_type(job))
        && app_tags(job).split(',').any(|tag| request.allows("applicationTags", tag))
        && request.parameter("name").is_none_or(|name| name == job.name)
}

pub(super) async fn show(request: Request) -> Reply {
    let job = find(&request).await?;
    ok(json!({ "app": describe(&request.visitor, &job) }))
}

pub(super) async fn show_field(request: Request) -> Reply {
    let field = request.parameter("field").unwrap_or_default();
    let app = describe(&request.visitor, &find(&request).await?);
    ok(json!({ field: app[field] }))
}

/// A request for what is already so is accepted.
pub(super) async fn change_field(request: Request) -> Reply {
    let field = request.parameter("field").unwrap_or_default();
    let job = find(&request).await?;
    let wanted = &request.body[field];
    if describe(&request.visitor, &job)[field] == *wanted {
        return ok(request.body);
    }
    let mut change = JobChange::default();
    match field {
        "state" if wanted == "KILLED" => return kill(&request.visitor, job.id).await,
        "state" => return Err(failure!(Invalid, "an application's state can only be made KILLED")),
        "queue" => {
            let queue =
                wanted.as_str().ok_or_else(|| failure!(Invalid, "`queue` must be a name"))?;
            change.pool = Some(pool_of_queue(queue));
        }
        _ => {
            let number = values::number(&request.body, field)?;
            let number = number.ok_or_else(|| failure!(Invalid, "`priority` must be a number"))?;
            change.priority = Some(PRIORITIES[(number as usize).min(PRIORITIES.len() - 1)]);
        }
    }
    request.visitor.call(UpdateJob { job: job.id, change, dry_run: false }).await?;
    let changed = request.visitor.call(GetJob { job: job.id }).await?;
    ok(json!({ field: describe(&request.visitor, &changed)[field] }))
}

async fn kill(visitor: &Visitor, job: JobId) -> Reply {
    visitor.call(Control { job, task: None, action: Action::Cancel }).await?;
    let job = visitor.call(GetJob { job }).await?;
    let mut response =
        if job.state.is_finished() { HttpResponse::Ok() } else { HttpResponse::Accepted() };
    Ok(response.json(json!({ "state": state(&job) })))
}

/// The job that was submitted with the path's id, or else the one whose own id is within it.
async fn find(request: &Request) -> Result<JobView, Failure> {
    let id = request.parameter("id").unwrap_or_default();
    let query = ListJobs { tag: Some((ID_TAG.into(), id.to_owned())), ..ListJobs::default() };
    let mut tagged = all_jobs(&request.visitor, query).await?;
    // The oldest has the id, should another user have claimed it since.
    if let Some(oldest) = tagged.pop() {
        return Ok(oldest);
    }
    match values::number_in_id("application", id) {
        Some(number) => request.visitor.call(GetJob { job: JobId(number) }).await,
        None => Err(failure!(NotFound, "there is no application {id:?}")),
    }
}

fn describe(visitor: &Visitor, job: &JobView) -> Value {
    let id = job.tags.get(ID_TAG).cloned().unwrap_or_else(|| values::id("application", job.id.0));
    let diagnostics = job.message.clone().or(job.reason.map(|reason| reason.to_string()));
    let end = job.finished_at.unwrap_or(visitor.now());
    let allocated = job.request.amount().times(job.tasks.running);
    json!({
        "id": id,
        "user": job.user,
        "name": job.name,
        "queue": job.pool,
        "state": state(job),
        "finalStatus": final_status(job),
        "progress": 100.0 * job.tasks.finished() as f64 / job.tasks.total().max(1) as f64,
        "diagnostics": diagnostics.unwrap_or_default(),
        "clusterId": CLUSTER_ID,
        "applicationType": app_type(job),
        "applicationTags": app_tags(job),
        "priority": PRIORITIES.iter().position(|&priority| priority == job.priority).unwrap_or(0),
        "startedTime": job.submitted_at.0,
        "finishedTime": finished_ms(job),
        "elapsedTime": end.0 - job.submitted_at.0,
        "allocatedMB": allocated.memory_mib,
        "allocatedVCores": cores(allocated),
        "runningContainers": job.tasks.running,
        "trackingUrl": format!("/jobs/{}", job.id),
        "amContainerLogs": format!("/api/v1/jobs/{}/tasks/0/log", job.id),
    })
}

fn state(job: &JobView) -> &'static str {
    match job.state {
        State::Pending => "ACCEPTED",
        State::Running => "RUNNING",
        State::Succeeded => "FINISHED",
        State::Failed => "FAILED",
        State::Cancelled => "KILLED",
    }
}

fn final_status(job: &JobView) -> &'static str {
    match job.state {
        State::Pending | State::Running => "UNDEFINED",
        State::Succeeded => "SUCCEEDED",
        State::Failed => "FAILED",
        State::Cancelled => "KILLED",
    }
}

fn app_type(job: &JobView) -> &str {
    job.tags.get(TYPE_TAG).map_or("ROTA", String::as_str)
}

fn app_tags(job: &JobView) -> &str {
    job.tags.get(TAGS_TAG).map_or("", String::as_str)
}

/// YARN gives 0 for an application that has not finished.
fn finished_ms(job: &JobView) -> i64 {
    job.finished_at.map_or(0, |time| time.0)
}
