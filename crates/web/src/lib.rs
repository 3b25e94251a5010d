//! The manager's HTTP server: the REST API, YARN's routes, metrics and the pages. Every route makes
//! the same calls that the command line makes, so the roles are the same.
//!
//! Internal to Rota, with no stable API.

mod api;
mod auth;
mod listings;
mod logs;
mod pages;
mod problem;
mod terminal;
mod yarn;

use std::net::TcpListener;

use actix::Actor;
use actix_web::middleware::DefaultHeaders;
use actix_web::web::{self, Data};
use actix_web::{App, HttpResponse, HttpServer};
use rota_manager::Manager;
use rota_protocol::calls::GetStatus;
use rota_protocol::failure;

use auth::Visitor;
use problem::Problem;

const BODY_BYTES: usize = 8 << 20;
const CONTENT_POLICY: &str = "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src data:; \
                              frame-ancestors 'none'; form-action 'self'";

/// Serves on a thread of its own, until the process ends.
pub fn serve(
    manager: Manager,
    listener: TcpListener,
    tls: Option<rustls::ServerConfig>,
) -> std::io::Result<()> {
    let history = Data::new(pages::HistoryActor::new(manager.clone()).start());
    let app = move || {
        App::new()
            .app_data(manager.clone())
            .app_data(history.clone())
            .app_data(web::PayloadConfig::new(BODY_BYTES))
            .wrap(security_headers())
            .route("/healthz", web::get().to(async || "ok\n"))
            .route("/healthz", web::head().to(async || "ok\n"))
            .route("/metrics", web::get().to(metrics))
            .configure(|config| api::install(config, BODY_BYTES))
            .configure(yarn::install)
            .configure(pages::install)
            .route("/{family:api|ws}/{rest:.*}", web::to(no_such_route))
            .default_service(pages::not_found())
    };
    let server = HttpServer::new(app).workers(1).disable_signals();
    let server = match tls {
        Some(tls) => server.listen_rustls_0_23(listener, tls)?,
        None => server.listen(listener)?,
    };
    actix_web::rt::spawn(server.run());
    Ok(())
}

fn security_headers() -> DefaultHeaders {
    DefaultHeaders::new()
        .add(("Content-Security-Policy", CONTENT_POLICY))
        .add(("X-Content-Type-Options", "nosniff"))
        .add(("Cache-Control", "no-store"))
        .add(("Referrer-Policy", "same-origin"))
}

async fn metrics(visitor: Visitor) -> Result<HttpResponse, Problem> {
    let status = visitor.call(GetStatus {}).await?;
    let text = visitor.manager.render_metrics(&status);
    Ok(HttpResponse::Ok().content_type("text/plain; version=0.0.4").body(text))
}

/// Only a visitor who has signed in is told which routes there are not.
async fn no_such_route(_: Visitor) -> Result<HttpResponse, Problem> {
    Err(failure!(NotFound, "there is no such route; see /openapi.json").into())
}
