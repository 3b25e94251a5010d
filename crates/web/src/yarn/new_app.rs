//! Submitting an application, which becomes a job of one task.

use actix_web::HttpResponse;
use actix_web::http::header;
use rota_model::Amount;
use rota_model::job::{JobSpec, Submission};
use rota_protocol::calls::Submit;
use rota_protocol::{Failure, failure};
use serde_json::{Value, json};

use super::apps::{ID_TAG, PRIORITIES, TAGS_TAG, TYPE_TAG};
use super::request::{Reply, Request, ok};
use super::values::{
    fresh_id, items, number, pool_of_queue, read_resource, required_text, resource,
};
use super::{command, reservations};
use crate::listings::all_nodes;

const MOST_ATTEMPTS: u64 = 1000;

pub(super) async fn new_id(request: Request) -> Reply {
    let nodes = all_nodes(&request.visitor).await?;
    let largest =
        nodes.iter().fold(Amount::ZERO, |most, node| most.zip(node.total.amount(), u64::max));
    ok(json!({
        "application-id": fresh_id("application"),
        "maximum-resource-capability": resource(largest),
    }))
}

pub(super) async fn submit(request: Request) -> Reply {
    let body = &request.body;
    let id = required_text(&body["application-id"], "application-id")?;
    if !id.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
        return Err(failure!(
            Invalid,
            "{id:?} is no application id; get one from /apps/new-application"
        ));
    }
    check_supported(body)?;
    let mut spec = read_spec(id, body)?;
    if let Some(reservation) = body["reservation-id"].as_str() {
        spec.reservation = Some(reservations::find(&request.visitor, reservation).await?);
    }
    let command = command::read(&body["am-container-spec"])?;
    let job = Submission { spec, command, ..Submission::default() };
    request.visitor.call(Submit { job, nonce: None }).await?;
    let location = format!("/ws/v1/cluster/apps/{id}");
    Ok(HttpResponse::Accepted().insert_header((header::LOCATION, location)).finish())
}

fn check_supported(body: &Value) -> Result<(), Failure> {
    let local_resources = items(&body["am-container-spec"]["local-resources"]["entry"]);
    let is_unmanaged = body["unmanaged-AM"] == true || body["unmanaged-AM"] == "true";
    if !local_resources.is_empty() || is_unmanaged {
        return Err(failure!(
            Refused,
            "local-resources and unmanaged-AM are not supported; use files that the nodes can see"
        ));
    }
    Ok(())
}

fn read_spec(id: &str, body: &Value) -> Result<JobSpec, Failure> {
    // A priority that is negative, or is no number, counts as none.
    let priority = number(body, "priority").ok().flatten().unwrap_or(0) as usize;
    let attempts = number(body, "max-app-attempts")?.unwrap_or(1).clamp(1, MOST_ATTEMPTS);
    let app_type = body["application-type"].as_str().unwrap_or("YARN");
    let app_tags: Vec<_> =
        items(&body["application-tags"]["tag"]).iter().filter_map(Value::as_str).collect();
    let mut spec = JobSpec {
        name: body["application-name"].as_str().unwrap_or(id).to_owned(),
        pool: body["queue"].as_str().map(pool_of_queue),
        priority: PRIORITIES[priority.min(PRIORITIES.len() - 1)],
        retries: attempts as u32 - 1,
        key: Some(id.to_owned()),
        ..JobSpec::default()
    };
    spec.tags.insert(ID_TAG.into(), id.to_owned());
    spec.tags.insert(TYPE_TAG.into(), app_type.to_owned());
    spec.tags.insert(TAGS_TAG.into(), app_tags.join(","));
    spec.shape.resources.amount = read_resource(&body["resource"])?;
    Ok(spec)
}
