//! The operations on reservations. A handler's comment is its summary in the document.

use std::collections::BTreeMap;

use actix_web::HttpRequest;
use actix_web::web::{self, Path, Query};
use rota_model::reservation::{
    Constraints, Purpose, ReservationRequest, ReservationView, Stage, StageOrder,
};
use rota_model::units::Milli;
use rota_model::{Amount, Invalid, Name, ReservationId, Timestamp};
use rota_protocol::calls::{CancelReservation, GetReservation, ListReservations, Reserve};
use schemars::JsonSchema;
use serde::Deserialize;
use utoipa::openapi::{RefOr, Schema};
use utoipa::{IntoParams, PartialSchema, ToSchema};

use super::answer::{Answer, Json};
use super::input::{duration, idempotency_key, rows};
use super::schemas::reference;
use crate::auth::Visitor;

/// The query of a listing of reservations.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Filter {
    /// For the next page, the last id of this one.
    #[param(value_type = Option<u64>)]
    after: Option<ReservationId>,
    #[param(maximum = 65535)]
    limit: Option<u16>,
    /// Include those that are over.
    all: Option<bool>,
}

/// List reservations, by id
#[utoipa::path(get, path = "/api/v1/reservations", params(Filter))]
pub(super) async fn list_reservations(
    visitor: Visitor,
    filter: Query<Filter>,
) -> Answer<Vec<ReservationView>> {
    let Filter { after, limit, all } = filter.into_inner();
    let call = ListReservations { after, limit: rows(limit), all: all.unwrap_or(false) };
    Ok(Json(visitor.call(call).await?))
}

/// Reserve; a refusal has `accepted` false
#[utoipa::path(
    post,
    path = "/api/v1/reservations",
    params(("Idempotency-Key" = Option<String>, Header, nullable = false, description = "The same key makes only one")),
    request_body = NewReservation,
)]
pub(super) async fn reserve(
    visitor: Visitor,
    request: HttpRequest,
    body: web::Json<NewReservation>,
) -> Answer<ReservationView> {
    let nonce = idempotency_key(&request).map(|key| visitor.nonce(&key));
    let call = Reserve { nonce, ..body.into_inner().into_call()? };
    Ok(Json(visitor.call(call).await?))
}

/// Show a reservation
#[utoipa::path(get, path = "/api/v1/reservations/{id}", params(("id" = u64, Path)))]
pub(super) async fn show_reservation(
    visitor: Visitor,
    id: Path<ReservationId>,
) -> Answer<ReservationView> {
    view_of(&visitor, *id).await
}

/// Plan it again; if that is refused, it stays
#[utoipa::path(
    put,
    path = "/api/v1/reservations/{id}",
    params(("id" = u64, Path)),
    request_body = NewReservation,
)]
pub(super) async fn update_reservation(
    visitor: Visitor,
    id: Path<ReservationId>,
    body: web::Json<NewReservation>,
) -> Answer<ReservationView> {
    let call = Reserve { replaces: Some(*id), ..body.into_inner().into_call()? };
    Ok(Json(visitor.call(call).await?))
}

/// Cancel it
#[utoipa::path(delete, path = "/api/v1/reservations/{id}", params(("id" = u64, Path)))]
pub(super) async fn cancel_reservation(
    visitor: Visitor,
    id: Path<ReservationId>,
) -> Answer<ReservationView> {
    visitor.call(CancelReservation { id: *id }).await?;
    view_of(&visitor, *id).await
}

/// Keep nodes clear for a time; it is then listed and cancelled as a reservation
#[utoipa::path(post, path = "/api/v1/maintenance", request_body = NewMaintenance)]
pub(super) async fn add_maintenance(
    visitor: Visitor,
    body: web::Json<NewMaintenance>,
) -> Answer<ReservationView> {
    let NewMaintenance { nodes, from, to, reason } = body.into_inner();
    let request = ReservationRequest {
        name: reason.unwrap_or_default(),
        arrival: from,
        deadline: to,
        purpose: Purpose::Maintenance { nodes },
        ..ReservationRequest::default()
    };
    Ok(Json(visitor.call(Reserve { request, ..Reserve::default() }).await?))
}

async fn view_of(visitor: &Visitor, id: ReservationId) -> Answer<ReservationView> {
    let (view, _request) = visitor.call(GetReservation { id }).await?;
    Ok(Json(view))
}

/// The fields mean what the flags of `rota reserve` mean.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewReservation {
    name: Option<String>,
    from: Option<Timestamp>,
    by: Timestamp,
    order: Option<StageOrder>,
    stages: Vec<NewStage>,
    every_s: Option<f64>,
    pool: Option<Name>,
    dry_run: Option<bool>,
}

/// Containers of one size, and how long each is needed.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NewStage {
    cpus: Milli,
    memory_mib: Option<u64>,
    gpus: Option<Milli>,
    count: u64,
    gang: Option<u64>,
    duration_s: f64,
    /// Named resources, for each container.
    #[serde(default)]
    resources: BTreeMap<Name, u64>,
    #[serde(default)]
    require: BTreeMap<Name, Name>,
    #[serde(default)]
    exclude: Vec<Name>,
}

/// The fields mean what the flags of `rota maintenance add` mean.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewMaintenance {
    /// With none, it is for all nodes.
    #[serde(default)]
    nodes: Vec<Name>,
    from: Timestamp,
    to: Timestamp,
    reason: Option<String>,
}

impl PartialSchema for NewMaintenance {
    fn schema() -> RefOr<Schema> {
        reference::<Self>()
    }
}

impl ToSchema for NewMaintenance {}

impl PartialSchema for NewReservation {
    fn schema() -> RefOr<Schema> {
        reference::<Self>()
    }
}

impl ToSchema for NewReservation {}

impl NewReservation {
    fn into_call(self) -> Result<Reserve, Invalid> {
        let request = ReservationRequest {
            name: self.name.unwrap_or_default(),
            constraints: self.stages.iter().map(NewStage::to_constraints).collect(),
            arrival: self.from.unwrap_or_default(),
            deadline: self.by,
            order: self.order.unwrap_or_default(),
            stages: self.stages.iter().map(NewStage::to_stage).collect::<Result<_, _>>()?,
            period: self.every_s.map(duration).transpose()?,
            pool: self.pool,
            ..ReservationRequest::default()
        };
        Ok(Reserve { request, dry_run: self.dry_run.unwrap_or(false), ..Reserve::default() })
    }
}

impl NewStage {
    fn to_constraints(&self) -> Constraints {
        Constraints {
            named: self.resources.clone(),
            require: self.require.clone(),
            exclude: self.exclude.clone(),
            ..Constraints::default()
        }
    }

    fn to_stage(&self) -> Result<Stage, Invalid> {
        let container = Amount {
            cpu_milli: self.cpus.0,
            memory_mib: self.memory_mib.unwrap_or(0),
            gpu_milli: self.gpus.map_or(0, |gpus| gpus.0),
        };
        let gang = self.gang.unwrap_or(1);
        Ok(Stage { container, count: self.count, gang, duration: duration(self.duration_s)? })
    }
}
