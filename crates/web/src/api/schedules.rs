//! The operations on schedules. A handler's comment is its summary in the document.

use actix_web::HttpRequest;
use actix_web::web::{self, Path};
use rota_model::pipeline::{Pipeline, PipelineJob};
use rota_model::schedule::{
    Missed, Overlap, ScheduleDetails, ScheduleView, ScheduledRun, Timetable,
};
use rota_model::{Invalid, ScheduleId, invalid};
use rota_protocol::calls::{
    AddSchedule, ChangeSchedule, GetSchedule, ListSchedules, RunSchedule, ScheduleChange,
};
use schemars::JsonSchema;
use serde::Deserialize;
use utoipa::openapi::{RefOr, Schema};
use utoipa::{PartialSchema, ToSchema};

use super::answer::{Answer, Json};
use super::input::idempotency_key;
use super::new_job::NewJob;
use super::schemas::reference;
use crate::auth::Visitor;

/// List the schedules
#[utoipa::path(get, path = "/api/v1/schedules")]
pub(super) async fn list_schedules(visitor: Visitor) -> Answer<Vec<ScheduleView>> {
    Ok(Json(visitor.call(ListSchedules {}).await?))
}

/// As `rota schedule add`
#[utoipa::path(
    post,
    path = "/api/v1/schedules",
    params(("Idempotency-Key" = Option<String>, Header, nullable = false, description = "The same key makes only one")),
    request_body = NewSchedule,
)]
pub(super) async fn add_schedule(
    visitor: Visitor,
    request: HttpRequest,
    body: web::Json<NewSchedule>,
) -> Answer<ScheduleView> {
    let nonce = idempotency_key(&request).map(|key| visitor.nonce(&key));
    Ok(Json(visitor.call(AddSchedule { nonce, ..body.into_inner().into_call()? }).await?))
}

/// Show a schedule, with its jobs and its next and latest runs
#[utoipa::path(get, path = "/api/v1/schedules/{id}", params(("id" = u64, Path)))]
pub(super) async fn show_schedule(
    visitor: Visitor,
    id: Path<ScheduleId>,
) -> Answer<ScheduleDetails> {
    Ok(Json(visitor.call(GetSchedule { id: *id }).await?))
}

/// Forget it; the answer is how it stood
#[utoipa::path(delete, path = "/api/v1/schedules/{id}", params(("id" = u64, Path)))]
pub(super) async fn remove_schedule(
    visitor: Visitor,
    id: Path<ScheduleId>,
) -> Answer<ScheduleDetails> {
    let details = visitor.call(GetSchedule { id: *id }).await?;
    visitor.call(ChangeSchedule { id: *id, change: ScheduleChange::Remove }).await?;
    Ok(Json(details))
}

/// As `rota schedule pause`
#[utoipa::path(post, path = "/api/v1/schedules/{id}/pause", params(("id" = u64, Path)))]
pub(super) async fn pause_schedule(
    visitor: Visitor,
    id: Path<ScheduleId>,
) -> Answer<ScheduleDetails> {
    change(&visitor, *id, ScheduleChange::Pause).await
}

/// As `rota schedule resume`
#[utoipa::path(post, path = "/api/v1/schedules/{id}/resume", params(("id" = u64, Path)))]
pub(super) async fn resume_schedule(
    visitor: Visitor,
    id: Path<ScheduleId>,
) -> Answer<ScheduleDetails> {
    change(&visitor, *id, ScheduleChange::Resume).await
}

/// Submit one more run now
#[utoipa::path(
    post,
    path = "/api/v1/schedules/{id}/run",
    params(
        ("id" = u64, Path),
        ("Idempotency-Key" = Option<String>, Header, nullable = false, description = "The same key makes only one"),
    ),
)]
pub(super) async fn run_schedule(
    visitor: Visitor,
    request: HttpRequest,
    id: Path<ScheduleId>,
) -> Answer<ScheduledRun> {
    let nonce = idempotency_key(&request).map(|key| visitor.nonce(&key));
    Ok(Json(visitor.call(RunSchedule { id: *id, nonce }).await?))
}

async fn change(
    visitor: &Visitor,
    id: ScheduleId,
    change: ScheduleChange,
) -> Answer<ScheduleDetails> {
    visitor.call(ChangeSchedule { id, change }).await?;
    Ok(Json(visitor.call(GetSchedule { id }).await?))
}

/// The fields mean what the flags of `rota schedule add` mean.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewSchedule {
    name: String,
    cron: String,
    /// Without it, UTC.
    tz: Option<String>,
    by: Option<String>,
    #[serde(default)]
    missed: Missed,
    #[serde(default)]
    overlap: Overlap,
    jobs: Vec<NewPipelineJob>,
}

/// One job of a pipeline, which waits for others by their names.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NewPipelineJob {
    job: NewJob,
    #[serde(default)]
    after: Vec<String>,
    #[serde(default)]
    after_any: Vec<String>,
    #[serde(default)]
    after_fail: Vec<String>,
    #[serde(default)]
    after_each: Vec<String>,
}

impl PartialSchema for NewSchedule {
    fn schema() -> RefOr<Schema> {
        reference::<Self>()
    }
}

impl ToSchema for NewSchedule {}

impl NewSchedule {
    fn into_call(self) -> Result<AddSchedule, Invalid> {
        let Self { name, cron, tz, by, missed, overlap, jobs } = self;
        let timetable = Timetable { cron, tz: tz.unwrap_or("UTC".to_owned()), by, missed, overlap };
        let jobs = jobs.into_iter().map(NewPipelineJob::into_job).collect::<Result<_, _>>()?;
        Ok(AddSchedule {
            timetable,
            pipeline: Pipeline { name, jobs, snapshot: None },
            nonce: None,
        })
    }
}

impl NewPipelineJob {
    fn into_job(self) -> Result<PipelineJob, Invalid> {
        let Self { job, after, after_any, after_fail, after_each } = self;
        let job = job.into_submission(None)?;
        if job.spec.parents().next().is_some() {
            return Err(invalid!(
                "a schedule's jobs wait for each other by name; put `after` beside `job`"
            ));
        }
        Ok(PipelineJob { job, after, after_any, after_fail, after_each })
    }
}
