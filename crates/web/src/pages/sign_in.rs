//! What the link from `rota web` leads to.

use actix_web::http::header;
use actix_web::web::Query;
use actix_web::{HttpRequest, HttpResponse};
use maud::html;
use rota_protocol::Code;

use super::kit::{Page, respond};
use crate::auth::{self, Visitor};

/// The query of the link.
#[derive(serde::Deserialize)]
struct Link {
    ticket: String,
}

pub(super) async fn sign_in(request: HttpRequest) -> HttpResponse {
    let ticket = Query::<Link>::from_query(request.query_string()).map(|link| link.0.ticket);
    let failure = match auth::sign_in(&request, &ticket.unwrap_or_default()).await {
        Ok(cookie) => {
            let mut response = HttpResponse::SeeOther();
            return response.cookie(cookie).insert_header((header::LOCATION, "/")).finish();
        }
        Err(failure) if failure.code == Code::Unauthenticated => failure,
        Err(failure) => return respond(&request, None, Err(failure)),
    };
    let body = html! {
        .card {
            p role="alert" { "A link signs in one browser, once, within ten minutes." }
            @if let Ok(visitor) = Visitor::of(&request).await {
                p {
                    "This browser is still signed in as " (visitor.caller.user) ". Go on to "
                    a href="/" { "the overview" } "."
                }
            }
            p { "For a new link, run " code { "rota web" } " in a terminal." }
        }
    };
    let page = Page::still("This link has been used, or has expired", body);
    respond(&request, None, Ok(page.showing(Some(&failure)).into()))
}
