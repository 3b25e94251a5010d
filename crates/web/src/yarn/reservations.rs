//! YARN's reservation system.

use std::time::Duration;

use actix_web::HttpResponse;
use rota_model::reservation::{ReservationRequest, ReservationView, RunView, Stage, StageOrder};
use rota_model::{Amount, ReservationId, Timestamp};
use rota_protocol::calls::{CancelReservation, GetReservation, Reserve};
use rota_protocol::{Failure, failure};
use serde_json::{Value, json};

use super::request::{Reply, Request, ok};
use super::values::{
    self, fresh_id, items, number, pool_of_queue, read_resource, required_number, required_text,
    resource,
};
use crate::auth::Visitor;
use crate::listings::live_reservations;

/// By the number of YARN's `reservation-request-interpreter`, from 0.
const ORDERS: [StageOrder; 4] =
    [StageOrder::Any, StageOrder::All, StageOrder::Order, StageOrder::OrderNoGap];

pub(super) async fn new_id(_: Request) -> Reply {
    ok(json!({ "reservation-id": fresh_id("reservation") }))
}

pub(super) async fn submit(request: Request) -> Reply {
    let yarn_id = id_in_body(&request)?;
    let call = Reserve {
        request: read_definition(yarn_id, &request.body)?,
        nonce: Some(request.visitor.nonce(yarn_id)),
        ..Reserve::default()
    };
    reserve(&request.visitor, call).await?;
    Ok(HttpResponse::Accepted().json(json!({})))
}

/// An update names no queue, so the reservation stays in its pool.
pub(super) async fn update(request: Request) -> Reply {
    let yarn_id = id_in_body(&request)?;
    let id = find(&request.visitor, yarn_id).await?;
    let (old, _) = request.visitor.call(GetReservation { id }).await?;
    let new = ReservationRequest { pool: old.pool, ..read_definition(yarn_id, &request.body)? };
    let call = Reserve { request: new, replaces: Some(id), ..Reserve::default() };
    reserve(&request.visitor, call).await?;
    ok(json!({}))
}

pub(super) async fn delete(request: Request) -> Reply {
    let id = find(&request.visitor, id_in_body(&request)?).await?;
    request.visitor.call(CancelReservation { id }).await?;
    ok(json!({}))
}

pub(super) async fn list(request: Request) -> Reply {
    let from_ms = request.number("start-time")?.unwrap_or(0);
    let to_ms = request.number("end-time")?.filter(|&time| time >= 0).unwrap_or(i64::MAX);
    let pool = request.parameter("queue").map(pool_of_queue);
    let with_allocations = request
        .parameter("include-resource-allocations")
        .is_some_and(|flag| flag.eq_ignore_ascii_case("true"));

    let mut described = Vec::new();
    for view in live_reservations(&request.visitor).await? {
        let own_pool = view.pool.as_deref().unwrap_or("default");
        let is_in_queue = pool.as_ref().is_none_or(|pool| own_pool == pool);
        let is_wanted = match request.parameter("reservation-id") {
            Some(wanted) => wanted == YarnName::of(&view).id,
            None => overlaps(&view, from_ms, to_ms),
        };
        if is_in_queue && is_wanted {
            let id = view.id.unwrap_or_default();
            let (_, definition) = request.visitor.call(GetReservation { id }).await?;
            described.push(describe(&view, &definition, with_allocations));
        }
    }
    ok(json!({ "reservations": described }))
}

/// A reservation that repeats has no end.
fn overlaps(view: &ReservationView, from_ms: i64, to_ms: i64) -> bool {
    let starts_in_time = view.start.is_some_and(|start| start.0 <= to_ms);
    let lasts_until_then = view.period_s.is_some() || view.end.is_some_and(|end| end.0 >= from_ms);
    starts_in_time && lasts_until_then
}

/// What YARN's clients call a reservation.
struct YarnName<'a> {
    id: String,
    name: &'a str,
}

impl<'a> YarnName<'a> {
    /// One that was made here has as its name its YARN id, a space, and the name that it was given.
    fn of(view: &'a ReservationView) -> Self {
        match view.name.split_once(' ') {
            Some((id, name)) if id.starts_with("reservation_") => Self { id: id.to_owned(), name },
            _ => Self {
                id: values::id("reservation", view.id.unwrap_or_default().0),
                name: &view.name,
            },
        }
    }
}

/// The reservation, planned or active, that has this YARN id.
pub(super) async fn find(visitor: &Visitor, yarn_id: &str) -> Result<ReservationId, Failure> {
    let live = live_reservations(visitor).await?;
    let found = live.iter().find(|view| YarnName::of(view).id == yarn_id).and_then(|view| view.id);
    found.ok_or_else(|| failure!(Invalid, "there is no reservation {yarn_id:?}"))
}

/// Makes the call, and turns a refusal into a failure.
async fn reserve(visitor: &Visitor, call: Reserve) -> Result<(), Failure> {
    let view = visitor.call(call).await?;
    match view.reason {
        Some(reason) => {
            Err(failure!(Refused, "refused ({reason}): {}", view.message.unwrap_or_default()))
        }
        None => Ok(()),
    }
}

fn id_in_body(request: &Request) -> Result<&str, Failure> {
    required_text(&request.body["reservation-id"], "reservation-id")
}

fn read_definition(yarn_id: &str, body: &Value) -> Result<ReservationRequest, Failure> {
    let definition = &body["reservation-definition"];
    let requests = &definition["reservation-requests"];
    let name = definition["reservation-name"].as_str().unwrap_or("");
    let arrival = Timestamp(required_number(definition, "arrival")? as i64);
    let deadline = Timestamp(required_number(definition, "deadline")? as i64);
    let order = read_order(requests)?;
    let stages = items(&requests["reservation-request"]).iter().map(read_stage);
    let stages = stages.collect::<Result<_, _>>()?;
    // YARN writes 0 for a reservation that does not repeat.
    let period_ms = number(definition, "recurrence-expression")?.filter(|&period_ms| period_ms > 0);
    Ok(ReservationRequest {
        name: format!("{yarn_id} {name}"),
        arrival,
        deadline,
        order,
        stages,
        period: period_ms.map(Duration::from_millis),
        pool: body["queue"].as_str().map(pool_of_queue),
        ..ReservationRequest::default()
    })
}

fn read_order(requests: &Value) -> Result<StageOrder, Failure> {
    let Some(index) = number(requests, "reservation-request-interpreter")? else {
        return Ok(StageOrder::All);
    };
    let order = ORDERS.get(index as usize).copied();
    order.ok_or_else(|| failure!(Invalid, "reservation-request-interpreter is 0, 1, 2 or 3"))
}

fn read_stage(stage: &Value) -> Result<Stage, Failure> {
    Ok(Stage {
        count: required_number(stage, "num-containers")?,
        gang: number(stage, "min-concurrency")?.unwrap_or(1),
        container: read_resource(&stage["capability"])?,
        duration: Duration::from_millis(required_number(stage, "duration")?),
    })
}

fn describe(view: &ReservationView, request: &ReservationRequest, with_allocations: bool) -> Value {
    let YarnName { id, name } = YarnName::of(view);
    let runs: &[RunView] = if with_allocations { &view.allocation } else { &[] };
    let interpreter = ORDERS.iter().position(|&order| order == request.order);
    json!({
        "reservation-id": id,
        "user": view.user,
        "acceptance-time": view.accepted_at.map(|time| time.0),
        "resource-allocations": runs.iter().map(describe_run).collect::<Value>(),
        "reservation-definition": {
            "arrival": request.arrival.0,
            "deadline": request.deadline.0,
            "reservation-name": name,
            "priority": 0,
            "recurrence-expression": request.period.unwrap_or_default().as_millis().to_string(),
            "reservation-requests": {
                "reservation-request-interpreter": interpreter,
                "reservation-request": request.stages.iter().map(describe_stage).collect::<Value>(),
            },
        },
    })
}

fn describe_stage(stage: &Stage) -> Value {
    json!({
        "capability": resource(stage.container),
        "num-containers": stage.count,
        "min-concurrency": stage.gang,
        "duration": stage.duration.as_millis() as u64,
    })
}

fn describe_run(run: &RunView) -> Value {
    let amount = Amount { cpu_milli: run.cpus.0, memory_mib: run.memory_mib, gpu_milli: 0 };
    json!({ "resource": resource(amount), "startTime": run.start.0, "endTime": run.end.0 })
}
