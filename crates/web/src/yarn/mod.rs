//! The routes of YARN's ResourceManager. An app is a job, a queue a pool, and a container a task.

mod apps;
mod cluster;
mod command;
mod new_app;
mod request;
mod reservations;
mod values;

use actix_web::web::{ServiceConfig, get, post, put, scope};

use request::route;

pub(crate) fn install(config: &mut ServiceConfig) {
    let app_field = "/apps/{id}/{field:state|queue|priority}";
    let routes = scope("/ws/v1/cluster")
        .route("", route(get(), cluster::info))
        .route("/info", route(get(), cluster::info))
        .route("/metrics", route(get(), cluster::metrics))
        .route("/scheduler", route(get(), cluster::scheduler))
        .route("/nodes", route(get(), cluster::nodes))
        .route("/nodes/{id}", route(get(), cluster::node))
        .route("/apps", route(get(), apps::list))
        .route("/apps", route(post(), new_app::submit))
        .route("/apps/new-application", route(post(), new_app::new_id))
        .route("/apps/{id}", route(get(), apps::show))
        .route(app_field, route(get(), apps::show_field))
        .route(app_field, route(put(), apps::change_field))
        .route("/reservation/new-reservation", route(post(), reservations::new_id))
        .route("/reservation/submit", route(post(), reservations::submit))
        .route("/reservation/update", route(post(), reservations::update))
        .route("/reservation/delete", route(post(), reservations::delete))
        .route("/reservation/list", route(get(), reservations::list));
    config.service(routes);
    // Clients look here first, to find which manager is active.
    config.route("/cluster", route(get(), cluster::info));
}
