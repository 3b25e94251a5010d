//! Reading a request to one of YARN's routes, and answering as YARN does.

use std::collections::HashMap;

use actix_web::http::StatusCode;
use actix_web::web::Bytes;
use actix_web::{HttpRequest, HttpResponse, Route};
use rota_protocol::{Code, Failure, failure};
use serde_json::{Value, json};

use crate::auth::Visitor;
use crate::problem::status_for;

/// A request from a visitor who has signed in.
pub(super) struct Request {
    pub(super) visitor: Visitor,
    /// From the path and the query.
    parameters: HashMap<String, String>,
    /// Null if there was none.
    pub(super) body: Value,
}

/// What a handler returns. A failure is sent as a `RemoteException`.
pub(super) type Reply = Result<HttpResponse, Failure>;

impl Request {
    async fn read(http: &HttpRequest, body: &[u8]) -> Result<Self, Failure> {
        let visitor = Visitor::of(http).await?;
        let mut parameters: HashMap<_, _> =
            serde_urlencoded::from_str(http.query_string()).unwrap_or_default();
        for (name, value) in http.match_info().iter() {
            parameters.insert(name.to_owned(), value.to_owned());
        }
        let body = match body {
            [] => Value::Null,
            json => serde_json::from_slice(json)
                .map_err(|error| failure!(Invalid, "the body is not JSON: {error}"))?,
        };
        Ok(Self { visitor, parameters, body })
    }

    /// A parameter that is empty counts as missing.
    pub(super) fn parameter(&self, name: &str) -> Option<&str> {
        self.parameters.get(name).map(String::as_str).filter(|text| !text.is_empty())
    }

    pub(super) fn number(&self, name: &str) -> Result<Option<i64>, Failure> {
        let parsed = self.parameter(name).map(str::parse).transpose();
        parsed.map_err(|_| failure!(Invalid, "{name} must be a whole number"))
    }

    /// Whether a parameter that lists values between commas has `value`, or is missing.
    pub(super) fn allows(&self, filter: &str, value: &str) -> bool {
        let Some(list) = self.parameter(filter) else { return true };
        list.split(',').any(|allowed| allowed.trim().eq_ignore_ascii_case(value))
    }
}

/// Has `handler` answer a route.
pub(super) fn route(
    route: Route,
    handler: impl AsyncFn(Request) -> Reply + Clone + 'static,
) -> Route {
    route.to(move |http: HttpRequest, body: Bytes| {
        let handler = handler.clone();
        async move {
            let reply = match Request::read(&http, &body).await {
                Ok(request) => handler(request).await,
                Err(failure) => Err(failure),
            };
            reply.unwrap_or_else(remote_exception)
        }
    })
}

pub(super) fn ok(document: Value) -> Reply {
    Ok(HttpResponse::Ok().json(document))
}

/// YARN names its exceptions after their status, and gives a refusal the status 400.
fn remote_exception(failure: Failure) -> HttpResponse {
    let status = match failure.code {
        Code::Refused => StatusCode::BAD_REQUEST,
        code => status_for(code),
    };
    let name = format!("{}Exception", status.canonical_reason().unwrap_or("").replace(' ', ""));
    HttpResponse::build(status).json(json!({
        "RemoteException": {
            "exception": name,
            "message": failure.message,
            "javaClassName": format!("org.apache.hadoop.yarn.webapp.{name}"),
        },
    }))
}
