//! Each route is declared once. Its handler and its entry in the OpenAPI document both come from that.

use std::collections::BTreeMap;

use actix_web::http::Method;
use actix_web::web::{self, Bytes, ServiceConfig};
use actix_web::{HttpRequest, HttpResponse, Route};
use rota_model::invalid;
use rota_protocol::{Failure, failure};
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::Problem;
use crate::auth::Visitor;

const PREFIX: &str = "/api/v1";
const KEY_HEADER: &str = "Idempotency-Key";

/// For a route with no parameters, or no body.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub(super) struct Nothing {}

pub(super) struct Request<P, B = Nothing> {
    pub(super) visitor: Visitor,
    /// From the path and the query.
    pub(super) parameters: P,
    pub(super) body: B,
    pub(super) idempotency_key: Option<String>,
}

/// What a route answers with.
pub(super) trait Answer {
    fn content(schemas: &mut SchemaGenerator) -> Value;
    fn into_response(self) -> HttpResponse;
}

impl<T: Serialize + JsonSchema> Answer for T {
    fn content(schemas: &mut SchemaGenerator) -> Value {
        json!({ "application/json": { "schema": schemas.subschema_for::<T>() } })
    }

    fn into_response(self) -> HttpResponse {
        HttpResponse::Ok().json(self)
    }
}

pub(crate) struct Table {
    routes: BTreeMap<String, Vec<Route>>,
    paths: Value,
    schemas: SchemaGenerator,
}

impl Table {
    pub(super) fn new() -> Self {
        let settings = SchemaSettings::draft2020_12()
            .with(|it| it.definitions_path = "/components/schemas".into());
        Self { routes: BTreeMap::new(), paths: json!({}), schemas: settings.into_generator() }
    }

    pub(super) fn add<P, B, A>(
        &mut self,
        method: Method,
        path: &str,
        summary: &str,
        handler: impl AsyncFn(Request<P, B>) -> Result<A, Failure> + Clone + 'static,
    ) where
        P: DeserializeOwned + JsonSchema + 'static,
        B: DeserializeOwned + JsonSchema + 'static,
        A: Answer + 'static,
    {
        let (path, has_body) =
            (format!("{PREFIX}{path}"), B::schema_name() != Nothing::schema_name());
        let failure = json!({ "description": "It failed; the code says how", "content": Failure::content(&mut self.schemas) });
        let mut operation = json!({
            "summary": summary,
            "parameters": self.parameters::<P>(&path, has_body && method == Method::POST),
            "responses": { "200": { "description": "Done", "content": A::content(&mut self.schemas) }, "default": failure },
        });
        if has_body {
            operation["requestBody"] = json!({ "required": true, "content": { "application/json": { "schema": self.schemas.subschema_for::<B>() } } });
        }
        self.paths[&path][method.as_str().to_lowercase()] = operation;

        let route = web::method(method).to(
            move |visitor: Visitor, request: HttpRequest, body: Result<Bytes, actix_web::Error>| {
                let handler = handler.clone();
                async move {
                    let too_large = |it| {
                        invalid!(
                            "cannot take the body ({it}); the limit is {} MiB",
                            crate::BODY_BYTES >> 20
                        )
                    };
                    let body = body.map_err(too_large)?;
                    Ok::<_, Problem>(
                        handler(read(visitor, &request, if has_body { &body } else { b"{}" })?)
                            .await?
                            .into_response(),
                    )
                }
            },
        );
        self.routes.entry(path).or_default().push(route);
    }

    fn parameters<P: JsonSchema>(&mut self, path: &str, is_keyed: bool) -> Vec<Value> {
        let object = P::json_schema(&mut self.schemas).to_value();
        let each = |(name, schema): (&String, &Value)| {
            let in_path = path.contains(&format!("{{{name}}}"));
            // A parameter that is optional is left out, and is never null.
            let mut schema = schema.get("anyOf").map_or(schema, |choices| &choices[0]).clone();
            schema
                .get_mut("type")
                .into_iter()
                .filter(|it| it.is_array())
                .for_each(|kinds| *kinds = kinds[0].take());
            json!({ "name": name, "in": if in_path { "path" } else { "query" }, "required": in_path, "schema": schema })
        };
        let key = json!({ "name": KEY_HEADER, "in": "header", "schema": { "type": "string" }, "description": "The same key makes only one" });
        object["properties"]
            .as_object()
            .into_iter()
            .flatten()
            .map(each)
            .chain(is_keyed.then_some(key))
            .collect()
    }

    pub(crate) fn install(self, config: &mut ServiceConfig) {
        for (path, routes) in self.routes {
            config.service(
                routes
                    .into_iter()
                    .fold(web::resource(path), |resource, route| resource.route(route)),
            );
        }
    }

    pub(crate) fn document(mut self) -> Value {
        json!({
            "openapi": "3.1.0",
            "info": { "title": "Rota", "version": env!("CARGO_PKG_VERSION") },
            "security": [{ "token": [] }],
            "paths": self.paths,
            "components": {
                "schemas": self.schemas.take_definitions(true),
                "securitySchemes": { "token": { "type": "http", "scheme": "bearer", "description": "From `rota token`" } },
            },
        })
    }
}

fn read<P: DeserializeOwned, B: DeserializeOwned>(
    visitor: Visitor,
    request: &HttpRequest,
    body: &[u8],
) -> Result<Request<P, B>, Failure> {
    let in_path = serde_urlencoded::to_string(Vec::from_iter(request.match_info().iter()))
        .unwrap_or_default();
    let parameters = serde_urlencoded::from_str(&format!("{in_path}&{}", request.query_string()));
    Ok(Request {
        visitor,
        parameters: parameters
            .map_err(|error| failure!(Invalid, "a parameter is wrong: {error}"))?,
        body: serde_json::from_slice(body)
            .map_err(|error| failure!(Invalid, "the body is wrong: {error}"))?,
        idempotency_key: request
            .headers()
            .get(KEY_HEADER)
            .map(|key| String::from_utf8_lossy(key.as_bytes()).into_owned()),
    })
}
