//! The operations that change a job, retry some of its tasks, or act on many jobs at once.

use actix_web::web::{self, Bytes, Path, Query};
use rota_model::job::{JobChange, Priority};
use rota_model::units::Milli;
use rota_model::view::{JobView, Reason, State};
use rota_model::{JobId, Name, Timestamp, invalid};
use rota_protocol::calls::{Action, ControlJobs, GetJob, RetryTasks, UpdateJob};
use schemars::JsonSchema;
use serde::Deserialize;
use utoipa::openapi::{RefOr, Schema};
use utoipa::{IntoParams, PartialSchema, ToSchema};

use super::answer::{Answer, Json};
use super::input::duration;
use super::schemas::reference;
use crate::auth::Visitor;

/// The fields mean what the flags of `rota update` mean. What is left out stays as it is.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct JobUpdate {
    time_limit_s: Option<f64>,
    cpus: Option<Milli>,
    memory_mib: Option<u64>,
    gpus: Option<Milli>,
    priority: Option<Priority>,
    pool: Option<Name>,
    name: Option<String>,
    max_running: Option<u32>,
    begin: Option<Timestamp>,
}

impl PartialSchema for JobUpdate {
    fn schema() -> RefOr<Schema> {
        reference::<Self>()
    }
}

impl ToSchema for JobUpdate {}

/// As `rota update`
#[utoipa::path(patch, path = "/api/v1/jobs/{id}", params(("id" = u64, Path)), request_body = JobUpdate)]
pub(super) async fn update_job(
    visitor: Visitor,
    id: Path<JobId>,
    body: web::Json<JobUpdate>,
) -> Answer<JobView> {
    let body = body.into_inner();
    let change = JobChange {
        time_limit: body.time_limit_s.map(duration).transpose()?,
        cpus: body.cpus,
        memory_mib: body.memory_mib,
        gpus: body.gpus,
        priority: body.priority,
        pool: body.pool,
        name: body.name,
        max_running: body.max_running,
        begin: body.begin,
    };
    visitor.call(UpdateJob { job: *id, change, dry_run: false }).await?;
    Ok(Json(visitor.call(GetJob { job: *id }).await?))
}

/// The fields mean what the flags of `rota retry` mean. With none, every task that did not succeed
/// runs again.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct JobRetry {
    /// Indexes, as `--array` takes them.
    tasks: Option<String>,
    reasons: Vec<Reason>,
    exit_code: Option<i32>,
    memory_mib: Option<u64>,
    time_limit_s: Option<f64>,
}

impl PartialSchema for JobRetry {
    fn schema() -> RefOr<Schema> {
        reference::<Self>()
    }
}

impl ToSchema for JobRetry {}

/// As `rota retry`
#[utoipa::path(
    post,
    path = "/api/v1/jobs/{id}/retry",
    params(("id" = u64, Path)),
    request_body = Option<JobRetry>,
)]
pub(super) async fn retry_job(visitor: Visitor, id: Path<JobId>, body: Bytes) -> Answer<JobView> {
    // It is read here, since actix takes a wrong body for a missing one, which would retry everything.
    let body = if body.trim_ascii().is_empty() { &b"null"[..] } else { &body[..] };
    let body: Option<JobRetry> =
        serde_json::from_slice(body).map_err(|cause| invalid!("the body is wrong: {cause}"))?;
    let body = body.unwrap_or_default();
    let retry = RetryTasks {
        job: *id,
        tasks: body.tasks.map(|indexes| indexes.parse()).transpose()?,
        reasons: body.reasons,
        exit_code: body.exit_code,
        memory_mib: body.memory_mib,
        time_limit: body.time_limit_s.map(duration).transpose()?,
    };
    visitor.call(retry).await?;
    Ok(Json(visitor.call(GetJob { job: *id }).await?))
}

/// The query that picks jobs to act on. A misspelt filter is refused, since it would pick too many.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct JobPicker {
    #[param(value_type = Option<String>)]
    user: Option<Name>,
    /// A pattern for the whole name, such as `sweep-*`.
    name: Option<String>,
    #[param(schema_with = reference::<State>)]
    state: Option<State>,
    #[param(value_type = Option<String>)]
    pool: Option<Name>,
}

/// Cancel the jobs that the filters pick, and give their ids
#[utoipa::path(post, path = "/api/v1/jobs/cancel", params(JobPicker))]
pub(super) async fn cancel_jobs(visitor: Visitor, picker: Query<JobPicker>) -> Answer<Vec<JobId>> {
    control_all(&visitor, picker.into_inner(), Action::Cancel).await
}

/// Hold the jobs that the filters pick, and give their ids
#[utoipa::path(post, path = "/api/v1/jobs/hold", params(JobPicker))]
pub(super) async fn hold_jobs(visitor: Visitor, picker: Query<JobPicker>) -> Answer<Vec<JobId>> {
    control_all(&visitor, picker.into_inner(), Action::Hold).await
}

/// Release the jobs that the filters pick, and give their ids
#[utoipa::path(post, path = "/api/v1/jobs/release", params(JobPicker))]
pub(super) async fn release_jobs(visitor: Visitor, picker: Query<JobPicker>) -> Answer<Vec<JobId>> {
    control_all(&visitor, picker.into_inner(), Action::Release).await
}

async fn control_all(visitor: &Visitor, picker: JobPicker, action: Action) -> Answer<Vec<JobId>> {
    let JobPicker { user, name, state, pool } = picker;
    let states = Vec::from_iter(state);
    Ok(Json(visitor.call(ControlJobs { user, name, states, pool, action }).await?))
}
