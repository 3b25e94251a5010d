//! Reading what operations are sent.

use std::fmt::Display;
use std::time::Duration;

use actix_web::HttpRequest;
use actix_web::error::{JsonPayloadError, PathError, QueryPayloadError};
use actix_web::web::{JsonConfig, PathConfig, QueryConfig, ServiceConfig};
use rota_model::{Invalid, invalid};

use crate::problem::Problem;

/// The rows in a page, unless `limit` says otherwise.
pub(super) const DEFAULT_ROWS: usize = 1000;
/// About 300 years.
const TOO_MANY_SECONDS: f64 = 1e10;

/// Makes actix's extractors fail as every other error does, and take JSON of any content type.
pub(super) fn configure(config: &mut ServiceConfig, body_bytes: usize) {
    let path = PathConfig::default().error_handler(|error, _| match error {
        PathError::Deserialize(cause) => wrong_parameter(cause),
        other => wrong_parameter(other),
    });
    let query = QueryConfig::default().error_handler(|error, _| match error {
        QueryPayloadError::Deserialize(cause) => wrong_parameter(cause),
        other => wrong_parameter(other),
    });
    let body = JsonConfig::default()
        .limit(body_bytes)
        .content_type_required(false)
        .error_handler(move |error, _| wrong_body(error, body_bytes));
    config.app_data(path).app_data(query).app_data(body);
}

fn wrong_parameter(cause: impl Display) -> actix_web::Error {
    Problem::from(invalid!("a parameter is wrong: {cause}")).into()
}

fn wrong_body(error: JsonPayloadError, limit_bytes: usize) -> actix_web::Error {
    let invalid = match error {
        JsonPayloadError::Deserialize(cause) => invalid!("the body is wrong: {cause}"),
        other => invalid!("cannot take the body ({other}); the limit is {} MiB", limit_bytes >> 20),
    };
    Problem::from(invalid).into()
}

/// The `Idempotency-Key` header.
pub(super) fn idempotency_key(request: &HttpRequest) -> Option<String> {
    let key = request.headers().get("Idempotency-Key")?;
    Some(String::from_utf8_lossy(key.as_bytes()).into_owned())
}

pub(super) fn rows(limit: Option<u16>) -> usize {
    limit.map_or(DEFAULT_ROWS, usize::from)
}

pub(super) fn duration(seconds: f64) -> Result<Duration, Invalid> {
    match Duration::try_from_secs_f64(seconds) {
        Ok(duration) if seconds < TOO_MANY_SECONDS => Ok(duration),
        _ => Err(invalid!("{seconds} cannot be a number of seconds")),
    }
}
