//! The operations on what tasks really use. A handler's comment is its summary in the document.

use actix_web::web::{Path, Query};
use rota_model::efficiency::Efficiency;
use rota_model::live::{JobUse, NodeUse};
use rota_model::{JobId, Name};
use rota_protocol::calls::{GetEfficiency, ListUse, MeasureNode};
use rota_protocol::failure;
use serde::Deserialize;
use utoipa::IntoParams;

use super::answer::{Answer, Json};
use crate::auth::Visitor;

/// The query that keeps a listing of use to one job.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct UseFilter {
    /// Only this job, with each of its running tasks.
    #[param(value_type = Option<u64>)]
    job: Option<JobId>,
}

/// As `rota top`
#[utoipa::path(get, path = "/api/v1/top", params(UseFilter))]
pub(super) async fn list_use(visitor: Visitor, filter: Query<UseFilter>) -> Answer<Vec<JobUse>> {
    Ok(Json(visitor.call(ListUse { job: filter.job }).await?))
}

/// Show what a node enforces, and what is in use on it
#[utoipa::path(get, path = "/api/v1/nodes/{name}/use", params(("name" = String, Path)))]
pub(super) async fn measure_node(visitor: Visitor, name: Path<Name>) -> Answer<NodeUse> {
    Ok(Json(visitor.call(MeasureNode { node: name.into_inner() }).await?))
}

/// Show what its ended tasks used against what they asked for
#[utoipa::path(get, path = "/api/v1/jobs/{id}/efficiency", params(("id" = u64, Path)))]
pub(super) async fn show_efficiency(visitor: Visitor, id: Path<JobId>) -> Answer<Efficiency> {
    match visitor.call(GetEfficiency { job: *id }).await? {
        Some(efficiency) => Ok(Json(efficiency)),
        None => Err(failure!(NotFound, "no task of job {id} has run to an end yet").into()),
    }
}
