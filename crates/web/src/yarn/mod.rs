//! The routes of YARN's ResourceManager. An app is a job, a queue a pool, and a container a task.

mod apps;
mod cluster;
mod reservations;

use std::collections::HashMap;

use actix_web::http::StatusCode;
use actix_web::web::{self, Bytes, ServiceConfig};
use actix_web::{HttpRequest, HttpResponse, ResponseError, Route};
use rota_model::Amount;
use rota_protocol::{Code, Failure, failure};
use serde_json::{Value, json};

use crate::Problem;
use crate::auth::Visitor;

/// YARN's is the time at which its manager started. This one outlasts a restart.
const CLUSTER_ID: u64 = 1_000_000_000_000;

struct Call {
    visitor: Visitor,
    /// From the path and the query.
    fields: HashMap<String, String>,
    body: Value,
}

type Reply = Result<HttpResponse, Failure>;

pub(crate) fn install(config: &mut ServiceConfig) {
    let get = web::get;
    let routes = [
        ("", route(get(), cluster::info)),
        ("/info", route(get(), cluster::info)),
        ("/metrics", route(get(), cluster::metrics)),
        ("/scheduler", route(get(), cluster::scheduler)),
        ("/nodes", route(get(), cluster::nodes)),
        ("/nodes/{id}", route(get(), cluster::node)),
        ("/apps", route(get(), apps::list)),
        ("/apps", route(web::post(), apps::submit)),
        ("/apps/new-application", route(web::post(), apps::new_id)),
        ("/apps/{id}", route(get(), apps::show)),
        ("/apps/{id}/{field:state|queue|priority}", route(get(), apps::field)),
        ("/apps/{id}/{field:state|queue|priority}", route(web::put(), apps::change)),
        ("/reservation/new-reservation", route(web::post(), reservations::new_id)),
        ("/reservation/{verb:submit|update|delete}", route(web::post(), reservations::change)),
        ("/reservation/list", route(get(), reservations::list)),
    ];
    // Clients look here first, to find which manager is active.
    config.route("/cluster", route(get(), cluster::info));
    routes
        .into_iter()
        .for_each(|(path, route)| _ = config.route(&format!("/ws/v1/cluster{path}"), route));
}

fn route(route: Route, answer: impl AsyncFn(Call) -> Reply + Clone + 'static) -> Route {
    route.to(move |request: HttpRequest, body: Bytes| {
        let answer = answer.clone();
        async move {
            let answered = async {
                let visitor = Visitor::of(&request).await?;
                let mut fields: HashMap<_, _> =
                    serde_urlencoded::from_str(request.query_string()).unwrap_or_default();
                fields.extend(
                    request
                        .match_info()
                        .iter()
                        .map(|(name, value)| (name.to_owned(), value.to_owned())),
                );
                let body =
                    if body.is_empty() { Ok(Value::Null) } else { serde_json::from_slice(&body) };
                answer(Call {
                    visitor,
                    fields,
                    body: body
                        .map_err(|error| failure!(Invalid, "the body is not JSON: {error}"))?,
                })
                .await
            };
            answered.await.unwrap_or_else(remote_exception)
        }
    })
}

fn remote_exception(failure: Failure) -> HttpResponse {
    let status = if failure.code == Code::Refused {
        StatusCode::BAD_REQUEST
    } else {
        Problem(failure.clone()).status_code()
    };
    let name = format!("{}Exception", status.canonical_reason().unwrap_or("").replace(' ', ""));
    let class = format!("org.apache.hadoop.yarn.webapp.{name}");
    HttpResponse::build(status).json(json!({ "RemoteException": { "exception": name, "message": failure.message, "javaClassName": class } }))
}

impl Call {
    fn field(&self, name: &str) -> Option<&str> {
        self.fields.get(name).map(String::as_str).filter(|text| !text.is_empty())
    }

    /// Whether a comma-joined filter is absent, or has `value`.
    fn allows(&self, filter: &str, value: &str) -> bool {
        self.field(filter)
            .is_none_or(|list| list.split(',').any(|it| it.trim().eq_ignore_ascii_case(value)))
    }

    fn number(&self, name: &str) -> Result<Option<i64>, Failure> {
        self.field(name)
            .map(|text| {
                text.parse().map_err(|_| failure!(Invalid, "{name} must be a whole number"))
            })
            .transpose()
    }
}

fn ok(document: Value) -> Reply {
    Ok(HttpResponse::Ok().json(document))
}

/// An id that a client can hold before there is anything behind it. It is far above Rota's own.
fn fresh_id(kind: &str) -> String {
    format!(
        "{kind}_{CLUSTER_ID}_{}",
        1_000_000_000 + uuid::Uuid::new_v4().as_u64_pair().1 % 1_000_000_000
    )
}

/// Hadoop's own examples quote their numbers.
fn number(object: &Value, name: &str) -> Result<Option<u64>, Failure> {
    match &object[name] {
        Value::Null => Ok(None),
        value => (value
            .as_u64()
            .or_else(|| value.as_str()?.parse().ok())
            .filter(|&it| it < 1 << 50)
            .map(Some))
        .ok_or_else(|| failure!(Invalid, "{name} must be a whole number, not below 0")),
    }
}

/// They also write a list of one as the bare item.
fn items(value: &Value) -> &[Value] {
    match value {
        Value::Null => &[],
        Value::Array(items) => items,
        one => std::slice::from_ref(one),
    }
}

fn read_resource(resource: &Value) -> Result<Amount, Failure> {
    Ok(Amount::cpus(number(resource, "vCores")?.unwrap_or(1))
        .with_memory_mib(number(resource, "memory")?.unwrap_or(0)))
}

fn resource(amount: Amount) -> Value {
    json!({ "memory": amount.memory_mib, "vCores": cores(amount) })
}

fn cores(amount: Amount) -> u64 {
    amount.cpu_milli.div_ceil(1000)
}

fn pool_name(queue: &Value) -> Option<rota_model::Name> {
    queue.as_str().map(|name| name.strip_prefix("root.").unwrap_or(name).into())
}
