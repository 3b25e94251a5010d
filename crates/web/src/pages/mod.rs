//! The pages. They are drawn here, and a small script fetches each afresh while it is open.

mod history;
mod job;
mod jobs;
mod nodes;
mod overview;
mod pools;
mod reservations;

use actix_web::web::{self, ServiceConfig};
use actix_web::{HttpRequest, HttpResponse, ResponseError};
use maud::{DOCTYPE, Markup, html};
use rota_model::Timestamp;
use rota_protocol::Failure;

use crate::Problem;
use crate::auth::Visitor;
pub(crate) use history::HistoryActor;

const SECTIONS: [(&str, &str); 5] = [
    ("/", "Overview"),
    ("/jobs", "Jobs"),
    ("/nodes", "Nodes"),
    ("/pools", "Pools"),
    ("/reservations", "Reservations"),
];

enum Page {
    Show(String, Markup),
    GoTo(String),
}

pub(crate) fn install(config: &mut ServiceConfig) {
    let asset = |kind: &'static str, text: &'static str| {
        web::get()
            .to(move |_: Visitor| async move { HttpResponse::Ok().content_type(kind).body(text) })
    };
    config
        .route("/style.css", asset("text/css", include_str!("style.css")))
        .route("/live.js", asset("text/javascript", include_str!("live.js")))
        .route("/", page(web::get(), overview::show))
        .route("/jobs", page(web::get(), jobs::show))
        .route("/jobs/{id}", page(web::get(), job::show))
        .route("/jobs/{id}", page(web::post(), job::act))
        .route("/nodes", page(web::get(), nodes::show))
        .route("/pools", page(web::get(), pools::show))
        .route("/reservations", page(web::get(), reservations::show))
        .route("/reservations", page(web::post(), reservations::book));
}

struct Visit {
    visitor: Visitor,
    request: HttpRequest,
}

/// `F` is read from the path, the query and a posted form alike.
fn page<F: serde::de::DeserializeOwned + 'static>(
    route: actix_web::Route,
    draw: impl AsyncFn(&Visit, F) -> Result<Page, Failure> + Clone + 'static,
) -> actix_web::Route {
    route.to(move |request: HttpRequest, form: String| {
        let draw = draw.clone();
        async move {
            let drawn = async {
                let visit =
                    Visit { visitor: Visitor::of(&request).await?, request: request.clone() };
                let in_path =
                    serde_urlencoded::to_string(Vec::from_iter(request.match_info().iter()))
                        .unwrap_or_default();
                let fields = serde_urlencoded::from_str(&format!(
                    "{in_path}&{}&{form}",
                    request.query_string()
                ));
                draw(
                    &visit,
                    fields.map_err(|error| {
                        rota_protocol::failure!(
                            Invalid,
                            "the address or the form is wrong: {error}"
                        )
                    })?,
                )
                .await
            };
            let (mut response, title, body) = match drawn.await {
                Ok(Page::GoTo(path)) => {
                    return HttpResponse::SeeOther().insert_header(("Location", path)).finish();
                }
                Ok(Page::Show(title, body)) => (HttpResponse::Ok(), title, body),
                Err(failure) => (
                    HttpResponse::build(Problem(failure.clone()).status_code()),
                    "That did not work".to_owned(),
                    html! { p.empty { (failure) } },
                ),
            };
            response
                .content_type("text/html; charset=utf-8")
                .body(frame(request.path(), &title, body).into_string())
        }
    })
}

fn frame(path: &str, title: &str, body: Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8"; meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · Rota" } link rel="icon" href="data:,"; link rel="stylesheet" href="/style.css"; script defer src="/live.js" {}
            }
            body {
                nav {
                    b { "Rota" }
                    @for (href, name) in SECTIONS {
                        a href=(href) aria-current=[(path == href || href != "/" && path.starts_with(href)).then_some("page")] { (name) }
                    }
                    span #offline hidden { "not connected" }
                }
                main { h1 { (title) } (body) }
            }
        }
    }
}

/// The script rewrites it in the reader's own zone.
fn time(time: Option<Timestamp>) -> Markup {
    html! { @if let Some(time) = time { time datetime=(time) { (time) } } @else { "–" } }
}

fn badge(state: impl std::fmt::Display) -> Markup {
    html! { span class={ "badge " (state) } { (state) } }
}

fn percent(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { (100.0 * part / whole).clamp(0.0, 100.0) } else { 0.0 }
}

/// A bar from `start` to `end`, on a line that covers `span`.
fn stretch(
    start: i64,
    end: i64,
    span: &std::ops::Range<i64>,
    class: impl std::fmt::Display,
) -> Markup {
    let place = |time: i64| percent((time - span.start) as f64, (span.end - span.start) as f64);
    html! { i class=(class) style=(format!("left:{:.2}%;width:{:.2}%", place(start), place(end) - place(start))) {} }
}
