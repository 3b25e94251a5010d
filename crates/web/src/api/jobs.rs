//! The operations on jobs and their tasks. A handler's comment is its summary in the document.

use actix_web::web::{self, Path, Query};
use actix_web::{HttpRequest, HttpResponse};
use rota_model::report::{JobPreview, JobReport};
use rota_model::view::{Explanation, JobView, State, TaskView};
use rota_model::{JobId, Name, TaskIndex};
use rota_protocol::calls::{
    Action, Control, DescribeJob, GetJob, ListJobs, ListTasks, PreviewJob, Submit, Why,
};
use serde::Deserialize;
use utoipa::IntoParams;

use super::answer::{Answer, Json, Raw};
use super::input::{DEFAULT_ROWS, idempotency_key, rows};
use super::new_job::NewJob;
use super::schemas::reference;
use crate::auth::Visitor;
use crate::logs::{Log, find_task};
use crate::problem::Problem;

/// The query of a listing of jobs.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct JobFilter {
    /// For the next page, the last id of this one.
    #[param(value_type = Option<u64>)]
    before: Option<JobId>,
    #[param(maximum = 65535)]
    limit: Option<u16>,
    #[param(schema_with = reference::<State>)]
    state: Option<State>,
    #[param(value_type = Option<String>)]
    user: Option<Name>,
    #[param(value_type = Option<String>)]
    pool: Option<Name>,
    /// A part of the name.
    search: Option<String>,
    /// A pattern for the whole name, such as `sweep-*`.
    name: Option<String>,
}

/// List jobs, newest first
#[utoipa::path(get, path = "/api/v1/jobs", params(JobFilter))]
pub(super) async fn list_jobs(visitor: Visitor, filter: Query<JobFilter>) -> Answer<Vec<JobView>> {
    let JobFilter { before, limit, state, user, pool, search, name } = filter.into_inner();
    let states = Vec::from_iter(state);
    let call = ListJobs {
        before,
        limit: rows(limit),
        states,
        user,
        pool,
        search,
        name,
        ..ListJobs::default()
    };
    Ok(Json(visitor.call(call).await?))
}

/// Submit a job
#[utoipa::path(
    post,
    path = "/api/v1/jobs",
    params(("Idempotency-Key" = Option<String>, Header, nullable = false, description = "The same key makes only one")),
    request_body = NewJob,
)]
pub(super) async fn submit_job(
    visitor: Visitor,
    request: HttpRequest,
    body: web::Json<NewJob>,
) -> Answer<JobView> {
    let submission = body.into_inner().into_submission(idempotency_key(&request))?;
    let job = visitor.call(Submit { job: submission, nonce: None }).await?;
    view_of(&visitor, job).await
}

/// Check a job as a submission would, and store nothing
#[utoipa::path(post, path = "/api/v1/jobs/dry-run", request_body = NewJob)]
pub(super) async fn preview_job(visitor: Visitor, body: web::Json<NewJob>) -> Answer<JobPreview> {
    let job = body.into_inner().into_submission(None)?;
    Ok(Json(visitor.call(PreviewJob { job }).await?))
}

/// Show a job
#[utoipa::path(get, path = "/api/v1/jobs/{id}", params(("id" = u64, Path)))]
pub(super) async fn show_job(visitor: Visitor, id: Path<JobId>) -> Answer<JobReport> {
    Ok(Json(visitor.call(DescribeJob { job: *id }).await?))
}

/// Say why it waits
#[utoipa::path(get, path = "/api/v1/jobs/{id}/why", params(("id" = u64, Path)))]
pub(super) async fn explain_job(visitor: Visitor, id: Path<JobId>) -> Answer<Explanation> {
    Ok(Json(visitor.call(Why { job: *id }).await?))
}

/// As `rota cancel`
#[utoipa::path(post, path = "/api/v1/jobs/{id}/cancel", params(("id" = u64, Path)))]
pub(super) async fn cancel_job(visitor: Visitor, id: Path<JobId>) -> Answer<JobView> {
    control(&visitor, *id, Action::Cancel).await
}

/// As `rota hold`
#[utoipa::path(post, path = "/api/v1/jobs/{id}/hold", params(("id" = u64, Path)))]
pub(super) async fn hold_job(visitor: Visitor, id: Path<JobId>) -> Answer<JobView> {
    control(&visitor, *id, Action::Hold).await
}

/// As `rota release`
#[utoipa::path(post, path = "/api/v1/jobs/{id}/release", params(("id" = u64, Path)))]
pub(super) async fn release_job(visitor: Visitor, id: Path<JobId>) -> Answer<JobView> {
    control(&visitor, *id, Action::Release).await
}

async fn control(visitor: &Visitor, job: JobId, action: Action) -> Answer<JobView> {
    visitor.call(Control { job, task: None, action }).await?;
    view_of(visitor, job).await
}

async fn view_of(visitor: &Visitor, job: JobId) -> Answer<JobView> {
    Ok(Json(visitor.call(GetJob { job }).await?))
}

/// The query of a listing of tasks.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct TaskFilter {
    /// For the next page, one more than the last index of this one.
    #[param(value_type = Option<u64>)]
    from: Option<TaskIndex>,
    #[param(maximum = 65535)]
    limit: Option<u16>,
    #[param(schema_with = reference::<State>)]
    state: Option<State>,
}

/// List its tasks, by index
#[utoipa::path(get, path = "/api/v1/jobs/{id}/tasks", params(("id" = u64, Path), TaskFilter))]
pub(super) async fn list_tasks(
    visitor: Visitor,
    id: Path<JobId>,
    filter: Query<TaskFilter>,
) -> Answer<Vec<TaskView>> {
    let wanted = rows(filter.limit);
    let states = Vec::from_iter(filter.state);
    // The manager's limit counts the tasks that it looks at, of which few may be in these states.
    let limit = wanted.max(DEFAULT_ROWS);
    let mut from = filter.from.unwrap_or(0);
    let mut tasks = Vec::new();
    loop {
        let page = visitor
            .call(ListTasks { job: *id, from, limit, states: states.clone(), measured: true })
            .await?;
        tasks.extend(page.tasks);
        match page.next {
            Some(next) if tasks.len() < wanted => from = next,
            _ => break,
        }
    }
    tasks.truncate(wanted);
    Ok(Json(tasks))
}

/// The query that chooses a stream, and where in it to start.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct LogPart {
    stderr: Option<bool>,
    offset: Option<u64>,
}

/// Read up to 1 MiB of output; empty at its end
#[utoipa::path(
    get,
    path = "/api/v1/jobs/{id}/tasks/{index}/log",
    params(("id" = u64, Path), ("index" = u64, Path), LogPart),
    responses((status = 200, description = "Done", content(("application/octet-stream")))),
)]
pub(super) async fn read_log(
    visitor: Visitor,
    path: Path<(JobId, TaskIndex)>,
    part: Query<LogPart>,
) -> Result<Raw, Problem> {
    let (job, index) = path.into_inner();
    let task = find_task(&visitor, job, index).await?;
    let log = Log::of(job, &task, part.stderr.unwrap_or(false));
    let chunk = log.read(&visitor, part.offset.unwrap_or(0)).await?;
    Ok(Raw(HttpResponse::Ok().content_type("application/octet-stream").body(chunk)))
}
