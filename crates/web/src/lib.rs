//! The manager's HTTP door. Every route makes the same calls that the command line makes, so the
//! roles are the same, and the scheduler knows nothing of it.
//!
//! Internal to Rota, with no stable API.

mod api;
mod auth;
mod pages;
mod yarn;

use std::net::TcpListener;
use std::sync::Arc;

use actix::Actor;
use actix_web::http::StatusCode;
use actix_web::middleware::DefaultHeaders;
use actix_web::web::{self, Data};
use actix_web::{App, HttpResponse, HttpServer, ResponseError};
use rota_manager::Cluster;
use rota_protocol::calls::GetStatus;
use rota_protocol::{Code, Failure, failure};

use auth::Visitor;

const BODY_BYTES: usize = 8 << 20;
const POLICY: &str = "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src data:; frame-ancestors 'none'; form-action 'self'";

/// Serves on a thread of its own, until the process ends.
pub fn serve(
    cluster: Arc<Cluster>,
    listener: TcpListener,
    tls: Option<rustls::ServerConfig>,
) -> std::io::Result<()> {
    let history = Data::new(pages::HistoryActor::new(cluster.clone()).start());
    let (cluster, document) = (Data::from(cluster), Data::new(api::routes().document()));
    let server = HttpServer::new(move || {
        let headers = [
            ("Content-Security-Policy", POLICY),
            ("X-Content-Type-Options", "nosniff"),
            ("Cache-Control", "no-store"),
            ("Referrer-Policy", "same-origin"),
        ];
        App::new()
            .app_data(cluster.clone())
            .app_data(history.clone())
            .app_data(document.clone())
            .app_data(web::PayloadConfig::new(BODY_BYTES))
            .wrap(headers.into_iter().fold(DefaultHeaders::new(), DefaultHeaders::add))
            .route("/healthz", web::get().to(async || "ok\n"))
            .route(
                "/openapi.json",
                web::get().to(async |it: Data<serde_json::Value>| HttpResponse::Ok().json(&**it)),
            )
            .route("/login", web::get().to(auth::sign_in))
            .route("/metrics", web::get().to(metrics))
            .configure(|config| api::routes().install(config))
            .configure(yarn::install)
            .configure(pages::install)
            .default_service(web::to(async |_: Visitor| {
                Problem(failure!(NotFound, "there is no such route; see /openapi.json"))
                    .error_response()
            }))
    });
    let server = server.workers(1).disable_signals();
    let server = match tls {
        Some(tls) => server.listen_rustls_0_23(listener, tls),
        None => server.listen(listener),
    };
    actix_web::rt::spawn(server?.run());
    Ok(())
}

async fn metrics(visitor: Visitor) -> Result<HttpResponse, Problem> {
    let text = visitor.cluster.metrics.render(&visitor.call(GetStatus {}).await?);
    Ok(HttpResponse::Ok().content_type("text/plain; version=0.0.4").body(text))
}

/// A failure as JSON, with the status that goes with its code.
#[derive(Debug)]
struct Problem(Failure);

impl<E: Into<Failure>> From<E> for Problem {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl std::fmt::Display for Problem {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

impl ResponseError for Problem {
    fn status_code(&self) -> StatusCode {
        match self.0.code {
            Code::Invalid => StatusCode::BAD_REQUEST,
            Code::Unauthenticated => StatusCode::UNAUTHORIZED,
            Code::Forbidden => StatusCode::FORBIDDEN,
            Code::NotFound => StatusCode::NOT_FOUND,
            Code::Refused => StatusCode::CONFLICT,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        }
    }

    fn error_response(&self) -> HttpResponse {
        HttpResponse::build(self.status_code()).json(&self.0)
    }
}
