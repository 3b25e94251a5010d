//! What operations answer with. `utoipa` reads each operation's responses from its return type.

use std::collections::BTreeMap;

use actix_web::body::BoxBody;
use actix_web::{HttpRequest, HttpResponse, Responder};
use rota_protocol::Failure;
use schemars::JsonSchema;
use serde::Serialize;
use utoipa::IntoResponses;
use utoipa::openapi::{Content, RefOr, Response, ResponseBuilder};

use super::schemas::reference;
use crate::problem::Problem;

/// What most operations return.
pub(super) type Answer<T> = Result<Json<T>, Problem>;

/// Status 200, with this as the body.
pub(super) struct Json<T>(pub(super) T);

impl<T: Serialize> Responder for Json<T> {
    type Body = BoxBody;

    fn respond_to(self, _: &HttpRequest) -> HttpResponse {
        HttpResponse::Ok().json(self.0)
    }
}

impl<T: JsonSchema> IntoResponses for Json<T> {
    fn responses() -> BTreeMap<String, RefOr<Response>> {
        json_response::<T>("200", "Done")
    }
}

impl IntoResponses for Problem {
    fn responses() -> BTreeMap<String, RefOr<Response>> {
        json_response::<Failure>("default", "It failed; the code says how")
    }
}

fn json_response<T: JsonSchema>(
    status: &str,
    description: &str,
) -> BTreeMap<String, RefOr<Response>> {
    let content = Content::new(Some(reference::<T>()));
    let response =
        ResponseBuilder::new().description(description).content("application/json", content);
    BTreeMap::from([(status.to_owned(), response.build().into())])
}

/// A response that is not JSON. Its operation describes it in `responses(..)`.
pub(super) struct Raw(pub(super) HttpResponse);

impl Responder for Raw {
    type Body = BoxBody;

    fn respond_to(self, _: &HttpRequest) -> HttpResponse {
        self.0
    }
}

impl IntoResponses for Raw {
    fn responses() -> BTreeMap<String, RefOr<Response>> {
        BTreeMap::new()
    }
}
