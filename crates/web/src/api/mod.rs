//! `/api/v1` and `/openapi.json`.
//!
//! An operation is a handler with a `#[utoipa::path]`, and its name in the list below. Its route is
//! made from its entry in the document, so the two cannot differ.

mod answer;
mod changes;
mod cluster;
mod input;
mod jobs;
mod live;
mod new_job;
mod output;
mod reservations;
mod schedules;
mod schemas;

use std::collections::HashMap;

use actix_web::http::Method;
use actix_web::middleware::from_fn;
use actix_web::web::{self, ServiceConfig};
use actix_web::{HttpResponse, Route};
use rota_model::efficiency::Efficiency;
use rota_model::live::{JobUse, NodeUse};
use rota_model::provider::ProviderView;
use rota_model::report::{JobPreview, JobReport};
use rota_model::reservation::ReservationView;
use rota_model::schedule::{ScheduleDetails, ScheduleView, ScheduledRun};
use rota_model::view::{Explanation, JobView, NodeView, PoolView, TaskView};
use rota_protocol::Failure;
use rota_protocol::calls::{Status, UsageRow};
use serde_json::{Value, json};
use utoipa::OpenApi;
use utoipa::openapi::Info;

use crate::auth;

macro_rules! operations {
    ($($module:ident::$handler:ident,)*) => {
        #[derive(OpenApi)]
        #[openapi(paths($($module::$handler),*), security(("token" = [])))]
        struct Operations;

        /// Each handler by its operation's id, which is its name.
        fn handlers() -> HashMap<&'static str, Route> {
            HashMap::from([$((stringify!($handler), web::to($module::$handler))),*])
        }
    };
}

operations! {
    jobs::list_jobs,
    jobs::submit_job,
    jobs::show_job,
    jobs::explain_job,
    jobs::cancel_job,
    jobs::hold_job,
    jobs::release_job,
    jobs::preview_job,
    changes::update_job,
    changes::retry_job,
    changes::cancel_jobs,
    changes::hold_jobs,
    changes::release_jobs,
    jobs::list_tasks,
    jobs::read_log,
    output::download_output,
    live::show_efficiency,
    live::list_use,
    live::measure_node,
    cluster::show_status,
    cluster::list_nodes,
    cluster::show_node,
    cluster::drain_node,
    cluster::resume_node,
    cluster::ban_node,
    cluster::list_pools,
    cluster::show_pool,
    cluster::list_providers,
    cluster::show_usage,
    cluster::follow_events,
    reservations::list_reservations,
    reservations::reserve,
    reservations::show_reservation,
    reservations::update_reservation,
    reservations::cancel_reservation,
    reservations::add_maintenance,
    schedules::list_schedules,
    schedules::add_schedule,
    schedules::show_schedule,
    schedules::remove_schedule,
    schedules::pause_schedule,
    schedules::resume_schedule,
    schedules::run_schedule,
}

/// The types that operations take and give. Those that they contain are described too.
type Bodies = (
    changes::JobUpdate,
    changes::JobRetry,
    new_job::NewJob,
    reservations::NewReservation,
    reservations::NewMaintenance,
    schedules::NewSchedule,
);
type Answers = (JobAnswers, ClusterAnswers, PlanAnswers, Failure);
type JobAnswers = (JobView, JobReport, JobPreview, TaskView, Explanation, JobUse, Efficiency);
type ClusterAnswers = (Status, NodeView, NodeUse, PoolView, ProviderView, UsageRow);
type PlanAnswers = (ReservationView, ScheduleView, ScheduleDetails, ScheduledRun);

pub(crate) fn install(config: &mut ServiceConfig, body_bytes: usize) {
    input::configure(config, body_bytes);
    config.route("/openapi.json", web::get().to(async || HttpResponse::Ok().json(document())));

    let mut handlers = handlers();
    for (path, item) in Operations::openapi().paths.paths {
        let mut resource = web::resource(path);
        for (method, operation) in [
            (Method::GET, item.get),
            (Method::POST, item.post),
            (Method::PUT, item.put),
            (Method::PATCH, item.patch),
            (Method::DELETE, item.delete),
        ] {
            let Some(id) = operation.and_then(|operation| operation.operation_id) else { continue };
            let route = handlers.remove(id.as_str()).expect("no two handlers have one name");
            resource = resource.route(route.method(method).wrap(from_fn(auth::check_first)));
        }
        config.service(resource);
    }
}

fn document() -> Value {
    let mut operations = Operations::openapi();
    operations.info = Info::new("Rota", env!("CARGO_PKG_VERSION"));
    let mut document = json!(operations);
    // These stay as JSON, since `utoipa`'s own type of schema would drop `const`.
    document["components"] = json!({
        "schemas": schemas::definitions::<(Bodies, Answers)>(),
        "securitySchemes": {
            "token": { "type": "http", "scheme": "bearer", "description": "From `rota token`" },
        },
    });
    document
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_type_that_the_document_names_is_described_in_it() {
        let document = document();
        let mut references = 0;
        let mut unvisited = vec![&document];
        while let Some(value) = unvisited.pop() {
            if let Some(pointer) = value["$ref"].as_str() {
                let target = document.pointer(pointer.trim_start_matches('#'));
                assert!(target.is_some(), "{pointer} is missing; add it to `Bodies` or `Answers`");
                references += 1;
            }
            match value {
                Value::Object(fields) => unvisited.extend(fields.values()),
                Value::Array(items) => unvisited.extend(items),
                _ => {}
            }
        }
        assert!(references > handlers().len());
    }

    #[test]
    fn every_handler_gets_a_route() {
        let document = document();
        let paths = document["paths"].as_object().unwrap().values();
        let operations: usize = paths.map(|methods| methods.as_object().unwrap().len()).sum();
        assert_eq!(operations, handlers().len());
        actix_web::App::new().configure(|config| install(config, 1));
    }
}
