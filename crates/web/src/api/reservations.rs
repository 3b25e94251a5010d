use actix_web::http::Method;
use rota_model::reservation::{ReservationRequest, Stage, StageOrder};
use rota_model::units::Milli;
use rota_model::{Amount, Invalid, Name, ReservationId, Timestamp};
use rota_protocol::calls::{CancelReservation, GetReservation, ListReservations, Reserve};
use schemars::JsonSchema;
use serde::Deserialize;

use super::table::{Nothing, Request, Table};
use super::{PAGE, duration};

#[derive(Deserialize, JsonSchema)]
struct One {
    id: ReservationId,
}

#[derive(Deserialize, JsonSchema)]
struct Filter {
    /// For the next page, the last id of this one.
    after: Option<ReservationId>,
    limit: Option<u16>,
    /// Include those that are over.
    all: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NewReservation {
    from: Option<Timestamp>,
    by: Timestamp,
    order: Option<StageOrder>,
    stages: Vec<NewStage>,
    every_s: Option<f64>,
    pool: Option<Name>,
    dry_run: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NewStage {
    cpus: Milli,
    memory_mib: Option<u64>,
    gpus: Option<Milli>,
    count: u64,
    gang: Option<u64>,
    duration_s: f64,
}

pub(super) fn declare(api: &mut Table) {
    api.add(
        Method::GET,
        "/reservations",
        "List reservations, by id",
        async |it: Request<Filter>| {
            let Filter { after, limit, all } = it.parameters;
            it.visitor
                .call(ListReservations {
                    after,
                    limit: limit.map_or(PAGE, usize::from),
                    all: all.unwrap_or(false),
                })
                .await
        },
    );
    api.add(
        Method::POST,
        "/reservations",
        "Reserve; a refusal has `accepted` false",
        async |it: Request<Nothing, NewReservation>| {
            let nonce = it
                .idempotency_key
                .map(|key| rota_manager::service::nonce(&it.visitor.caller.user, &key));
            it.visitor.call(Reserve { nonce, ..it.body.into_call()? }).await
        },
    );
    api.add(Method::GET, "/reservations/{id}", "Show a reservation", async |it: Request<One>| {
        Ok(it.visitor.call(GetReservation { id: it.parameters.id }).await?.0)
    });
    api.add(
        Method::PUT,
        "/reservations/{id}",
        "Plan it again; if that is refused, it stays",
        async |it: Request<One, NewReservation>| {
            it.visitor
                .call(Reserve { replaces: Some(it.parameters.id), ..it.body.into_call()? })
                .await
        },
    );
    api.add(Method::DELETE, "/reservations/{id}", "Cancel it", async |it: Request<One>| {
        it.visitor.call(CancelReservation { id: it.parameters.id }).await?;
        Ok(it.visitor.call(GetReservation { id: it.parameters.id }).await?.0)
    });
}

impl NewReservation {
    fn into_call(self) -> Result<Reserve, Invalid> {
        let stage = |it: &NewStage| {
            let container = Amount {
                cpu_milli: it.cpus.0,
                memory_mib: it.memory_mib.unwrap_or(0),
                gpu_milli: it.gpus.map_or(0, |it| it.0),
            };
            Ok(Stage {
                container,
                count: it.count,
                gang: it.gang.unwrap_or(1),
                duration: duration(it.duration_s)?,
            })
        };
        let request = ReservationRequest {
            arrival: self.from.unwrap_or_default(),
            deadline: self.by,
            order: self.order.unwrap_or_default(),
            stages: self.stages.iter().map(stage).collect::<Result<_, Invalid>>()?,
            period: self.every_s.map(duration).transpose()?,
            pool: self.pool,
            ..ReservationRequest::default()
        };
        Ok(Reserve { request, dry_run: self.dry_run.unwrap_or(false), ..Reserve::default() })
    }
}
