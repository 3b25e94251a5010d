use std::time::Duration;

use actix_web::HttpResponse;
use rota_manager::service::nonce;
use rota_model::reservation::{ReservationRequest, ReservationView, Stage, StageOrder};
use rota_model::{Amount, ReservationId, Timestamp};
use rota_protocol::calls::{CancelReservation, GetReservation, ListReservations, Reserve};
use rota_protocol::{Failure, PAGE_ROWS, Pages, failure};
use serde_json::{Value, json};

use super::{
    CLUSTER_ID, Call, Reply, fresh_id, items, number, ok, pool_name, read_resource, resource,
};

/// By YARN's number, from 0.
const ORDERS: [StageOrder; 4] =
    [StageOrder::Any, StageOrder::All, StageOrder::Order, StageOrder::OrderNoGap];

/// A reservation made here is named by its YARN id, a space, and the name that it was given.
fn id_and_name(view: &ReservationView) -> (String, &str) {
    match view.name.split_once(' ').filter(|(id, _)| id.starts_with("reservation_")) {
        Some((id, name)) => (id.to_owned(), name),
        None => {
            (format!("reservation_{CLUSTER_ID}_{:04}", view.id.unwrap_or_default().0), &view.name)
        }
    }
}

async fn live(call: &Call) -> Result<Vec<ReservationView>, Failure> {
    let mut found = Pages::<ReservationView>::default();
    while found.has_more() {
        let after = found.rows().last().and_then(|it| it.id);
        let query = ListReservations { after, limit: PAGE_ROWS, all: false };
        found.add(call.visitor.call(query).await?);
    }
    Ok(found.into_rows())
}

pub(super) async fn find(call: &Call, id: &str) -> Result<ReservationId, Failure> {
    let found = live(call).await?.into_iter().find(|view| id_and_name(view).0 == id);
    found
        .and_then(|view| view.id)
        .ok_or_else(|| failure!(Invalid, "there is no reservation {id:?}"))
}

pub(super) async fn new_id(_: Call) -> Reply {
    ok(json!({ "reservation-id": fresh_id("reservation") }))
}

pub(super) async fn change(call: Call) -> Reply {
    let id = call.body["reservation-id"]
        .as_str()
        .ok_or_else(|| failure!(Invalid, "reservation-id is missing"))?;
    let (reserve, mut response) = match call.field("verb") {
        Some("delete") => {
            call.visitor.call(CancelReservation { id: find(&call, id).await? }).await?;
            return ok(json!({}));
        }
        Some("update") => {
            let own = find(&call, id).await?;
            let pool = call.visitor.call(GetReservation { id: own }).await?.0.pool;
            (
                Reserve {
                    request: ReservationRequest { pool, ..read_request(id, &call.body)? },
                    replaces: Some(own),
                    ..Reserve::default()
                },
                HttpResponse::Ok(),
            )
        }
        _ => (
            Reserve {
                request: read_request(id, &call.body)?,
                nonce: Some(nonce(&call.visitor.caller.user, id)),
                ..Reserve::default()
            },
            HttpResponse::Accepted(),
        ),
    };
    match call.visitor.call(reserve).await? {
        ReservationView { reason: Some(reason), message, .. } => {
            Err(failure!(Refused, "refused ({reason}): {}", message.unwrap_or_default()))
        }
        _ => Ok(response.json(json!({}))),
    }
}

fn read_request(id: &str, body: &Value) -> Result<ReservationRequest, Failure> {
    let (definition, required) = (&body["reservation-definition"], |object, name| {
        number(object, name)?.ok_or_else(|| failure!(Invalid, "{name} is missing"))
    });
    let requests = &definition["reservation-requests"];
    let stage = |it| {
        let (count, gang) =
            (required(it, "num-containers")?, number(it, "min-concurrency")?.unwrap_or(1));
        Ok(Stage {
            container: read_resource(&it["capability"])?,
            count,
            gang,
            duration: Duration::from_millis(required(it, "duration")?),
        })
    };
    let order =
        ORDERS.get(number(requests, "reservation-request-interpreter")?.unwrap_or(1) as usize);
    Ok(ReservationRequest {
        name: format!("{id} {}", definition["reservation-name"].as_str().unwrap_or("")),
        arrival: Timestamp(required(definition, "arrival")? as i64),
        deadline: Timestamp(required(definition, "deadline")? as i64),
        order: *order
            .ok_or_else(|| failure!(Invalid, "reservation-request-interpreter is 0, 1, 2 or 3"))?,
        stages: items(&requests["reservation-request"])
            .iter()
            .map(stage)
            .collect::<Result<_, Failure>>()?,
        period: number(definition, "recurrence-expression")?
            .filter(|&millis| millis > 0)
            .map(Duration::from_millis),
        pool: pool_name(&body["queue"]),
        agent: None,
    })
}

pub(super) async fn list(call: Call) -> Reply {
    let (from, to) = (
        call.number("start-time")?.unwrap_or(0),
        call.number("end-time")?.filter(|&it| it >= 0).unwrap_or(i64::MAX),
    );
    let (pool, mut described) = (pool_name(&json!(call.field("queue"))), Vec::new());
    for view in live(&call).await? {
        let is_within = view.start.is_some_and(|start| start.0 <= to)
            && (view.period_s.is_some() || view.end.is_some_and(|end| end.0 >= from));
        let in_queue =
            pool.as_ref().is_none_or(|pool| view.pool.as_deref().unwrap_or("default") == pool);
        if in_queue
            && call.field("reservation-id").map_or(is_within, |id| id == id_and_name(&view).0)
        {
            let request =
                call.visitor.call(GetReservation { id: view.id.unwrap_or_default() }).await?.1;
            described.push(describe(
                &view,
                &request,
                call.field("include-resource-allocations")
                    .is_some_and(|it| it.eq_ignore_ascii_case("true")),
            ));
        }
    }
    ok(json!({ "reservations": described }))
}

fn describe(view: &ReservationView, request: &ReservationRequest, with_allocations: bool) -> Value {
    let stages = request.stages.iter().map(|it| {
        json!({ "capability": resource(it.container), "num-containers": it.count, "min-concurrency": it.gang, "duration": it.duration.as_millis() as u64 })
    });
    let runs = view.allocation.iter().filter(|_| with_allocations).map(|run| {
        json!({ "resource": resource(Amount { cpu_milli: run.cpus.0, memory_mib: run.memory_mib, gpu_milli: 0 }), "startTime": run.start.0, "endTime": run.end.0 })
    });
    let (id, name) = id_and_name(view);
    json!({
        "reservation-id": id, "user": view.user, "acceptance-time": view.accepted_at.map(|it| it.0), "resource-allocations": runs.collect::<Value>(),
        "reservation-definition": {
            "arrival": request.arrival.0, "deadline": request.deadline.0, "reservation-name": name, "priority": 0,
            "recurrence-expression": request.period.unwrap_or_default().as_millis().to_string(),
            "reservation-requests": {
                "reservation-request-interpreter": ORDERS.iter().position(|&order| order == request.order),
                "reservation-request": stages.collect::<Value>(),
            },
        },
    })
}
