//! What every page shares: reading its request, and the frame round its body.

use actix_web::http::{StatusCode, header};
use actix_web::{HttpRequest, HttpResponse, Route};
use maud::{DOCTYPE, Markup, html};
use rota_protocol::{Failure, failure};
use serde::de::DeserializeOwned;

use crate::auth::Visitor;
use crate::problem::status_for;

/// The path and the name of each link at the top of a page.
const SECTIONS: [(&str, &str); 5] = [
    ("/", "Overview"),
    ("/jobs", "Jobs"),
    ("/nodes", "Nodes"),
    ("/pools", "Pools"),
    ("/reservations", "Reservations"),
];

/// A request for a page, from a visitor who has signed in.
pub(super) struct PageRequest<Fields> {
    pub(super) visitor: Visitor,
    /// Read from the path, the query and a posted form alike.
    pub(super) fields: Fields,
    pub(super) http: HttpRequest,
}

/// What a page's handler answers with.
pub(super) enum Page {
    Show {
        title: String,
        body: Markup,
    },
    /// Sends the browser to this path, so that a reload does not post a form again.
    Redirect(String),
}

impl Page {
    pub(super) fn titled(title: impl Into<String>, body: Markup) -> Self {
        Self::Show { title: title.into(), body }
    }
}

/// Has `handler` answer a route. A failure is shown as a page too.
pub(super) fn route<Fields: DeserializeOwned + 'static>(
    route: Route,
    handler: impl AsyncFn(PageRequest<Fields>) -> Result<Page, Failure> + Clone + 'static,
) -> Route {
    route.to(move |http: HttpRequest, form: String| {
        let handler = handler.clone();
        async move {
            let page = match read_request(&http, &form).await {
                Ok(request) => handler(request).await,
                Err(failure) => Err(failure),
            };
            respond(http.path(), page)
        }
    })
}

async fn read_request<Fields: DeserializeOwned>(
    http: &HttpRequest,
    form: &str,
) -> Result<PageRequest<Fields>, Failure> {
    let visitor = Visitor::of(http).await?;
    let in_path = Vec::from_iter(http.match_info().iter());
    let in_path = serde_urlencoded::to_string(in_path).unwrap_or_default();
    let fields = serde_urlencoded::from_str(&format!("{in_path}&{}&{form}", http.query_string()))
        .map_err(|error| failure!(Invalid, "the address or the form is wrong: {error}"))?;
    Ok(PageRequest { visitor, fields, http: http.clone() })
}

fn respond(path: &str, page: Result<Page, Failure>) -> HttpResponse {
    let framed = |status, title: &str, body| {
        let document = frame(path, title, body).into_string();
        HttpResponse::build(status).content_type("text/html; charset=utf-8").body(document)
    };
    match page {
        Ok(Page::Show { title, body }) => framed(StatusCode::OK, &title, body),
        Ok(Page::Redirect(target)) => {
            HttpResponse::SeeOther().insert_header((header::LOCATION, target)).finish()
        }
        Err(failure) => {
            framed(status_for(failure.code), "That did not work", html! { p.empty { (failure) } })
        }
    }
}

fn frame(path: &str, title: &str, body: Markup) -> Markup {
    let is_current =
        |section: &str| path == section || (section != "/" && path.starts_with(section));
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · Rota" }
                link rel="icon" href="data:,";
                link rel="stylesheet" href="/style.css";
                script defer src="/live.js" {}
            }
            body {
                nav {
                    b { "Rota" }
                    @for (section, name) in SECTIONS {
                        a href=(section) aria-current=[is_current(section).then_some("page")] { (name) }
                    }
                    span #offline hidden { "not connected" }
                }
                main {
                    h1 { (title) }
                    (body)
                }
            }
        }
    }
}
