//! The pages. They are drawn here, from the same calls as the REST API makes. A few small scripts
//! keep them up to date while they are open.

mod history;
mod jobs;
mod kit;
mod nodes;
mod output;
mod overview;
mod pools;
mod reservations;
mod sign_in;
mod usage;

use actix_web::web::{ServiceConfig, get, post};
use actix_web::{HttpResponse, Route};
use rota_protocol::failure;

pub(crate) use history::HistoryActor;
use kit::route;

const SCRIPTS: [(&str, &str); 6] = [
    ("main.js", include_str!("assets/main.js")),
    ("forms.js", include_str!("assets/forms.js")),
    ("morph.js", include_str!("assets/morph.js")),
    ("output.js", include_str!("assets/output.js")),
    ("refresh.js", include_str!("assets/refresh.js")),
    ("zone.js", include_str!("assets/zone.js")),
];

pub(crate) fn install(config: &mut ServiceConfig) {
    config.route("/style.css", asset("text/css", include_str!("assets/style.css")));
    for (name, text) in SCRIPTS {
        config.route(&format!("/scripts/{name}"), asset("text/javascript", text));
    }
    config
        .route("/login", get().to(sign_in::sign_in))
        .route("/", route(get(), overview::show))
        .route("/pools", route(get(), pools::show))
        .route("/usage", route(get(), usage::show))
        .route("/jobs", route(get(), jobs::list::show))
        .route("/jobs/new", route(get(), jobs::submit::show))
        .route("/jobs/new", route(post(), jobs::submit::submit))
        .route("/jobs/{id}", route(get(), jobs::job::show))
        .route("/jobs/{id}", route(post(), jobs::actions::act))
        .route("/jobs/{id}/change", route(get(), jobs::change::show))
        .route("/jobs/{id}/change", route(post(), jobs::change::change))
        .route("/jobs/{id}/retry", route(get(), jobs::retry::show))
        .route("/jobs/{id}/retry", route(post(), jobs::retry::retry))
        .route("/jobs/{id}/use", route(get(), jobs::measured::show))
        .route("/jobs/{id}/tasks/{index}/output", route(get(), output::page::show))
        .route("/jobs/{id}/tasks/{index}/output/part", route(get(), output::pane::show_part))
        .route("/nodes", route(get(), nodes::list::show))
        .route("/nodes/{name}", route(get(), nodes::node::show))
        .route("/nodes/{name}", route(post(), nodes::actions::act))
        .route("/reservations", route(get(), reservations::list::show))
        .route("/reservations/new", route(get(), reservations::booking::show))
        .route("/reservations/new", route(post(), reservations::booking::book))
        .route("/reservations/maintenance", route(get(), reservations::maintenance::show))
        .route("/reservations/maintenance", route(post(), reservations::maintenance::book))
        .route("/reservations/{id}", route(get(), reservations::reservation::show))
        .route("/reservations/{id}", route(post(), reservations::reservation::cancel))
        .route("/reservations/{id}/change", route(get(), reservations::booking::show))
        .route("/reservations/{id}/change", route(post(), reservations::booking::book))
        .route("/reservations/{id}/maintenance", route(get(), reservations::maintenance::show))
        .route("/reservations/{id}/maintenance", route(post(), reservations::maintenance::book));
}

/// Answers an address that no route has.
pub(crate) fn not_found() -> Route {
    route(Route::new(), async |_| Err(failure!(NotFound, "there is no page at this address")))
}

/// These hold no secret, and the page that asks a visitor to sign in needs them too.
fn asset(content_type: &'static str, text: &'static str) -> Route {
    let content_type = format!("{content_type}; charset=utf-8");
    get().to(move || std::future::ready(HttpResponse::Ok().content_type(&*content_type).body(text)))
}
