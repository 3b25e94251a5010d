//! The pages. They are drawn here, and a small script fetches each afresh while it is open.

mod history;
mod job;
mod jobs;
mod nodes;
mod overview;
mod page;
mod parts;
mod pools;
mod reservations;

use actix_web::web::{ServiceConfig, get, post};
use actix_web::{HttpResponse, Route};

use crate::auth::Visitor;
pub(crate) use history::HistoryActor;

pub(crate) fn install(config: &mut ServiceConfig) {
    config
        .route("/style.css", asset("text/css", include_str!("style.css")))
        .route("/live.js", asset("text/javascript", include_str!("live.js")))
        .route("/", page::route(get(), overview::show))
        .route("/jobs", page::route(get(), jobs::show))
        .route("/jobs/{id}", page::route(get(), job::show))
        .route("/jobs/{id}", page::route(post(), job::act))
        .route("/nodes", page::route(get(), nodes::show))
        .route("/pools", page::route(get(), pools::show))
        .route("/reservations", page::route(get(), reservations::show))
        .route("/reservations", page::route(post(), reservations::book));
}

fn asset(content_type: &'static str, text: &'static str) -> Route {
    get().to(
        move |_: Visitor| async move { HttpResponse::Ok().content_type(content_type).body(text) },
    )
}
