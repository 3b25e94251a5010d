//! From an HTTP request to a page's handler, and from its answer to a response.

use actix_web::http::header;
use actix_web::web::Bytes;
use actix_web::{HttpRequest, HttpResponse, Route};
use maud::html;
use percent_encoding::percent_decode_str;
use rota_protocol::{Code, Failure, failure};
use serde::de::DeserializeOwned;

use super::frame::frame;
use super::page::{Answer, Page};
use super::viewer::Viewer;
use crate::problem::CHALLENGE;

/// `refresh.js` sends this header when it fetches a page that is already open.
const REFRESH_HEADER: &str = "Rota-Refresh";

/// A request for a page, from someone who has signed in.
pub(crate) struct Request {
    pub(crate) viewer: Viewer,
    pub(crate) http: HttpRequest,
    /// The fields of the path, the query and a posted form, as one query.
    fields: String,
}

impl Request {
    /// Reads the fields that `T` has, wherever in the request they are.
    pub(crate) fn read<T: DeserializeOwned>(&self) -> Result<T, Failure> {
        serde_urlencoded::from_str(&self.fields)
            .map_err(|error| failure!(Invalid, "the address or the form is wrong: {error}"))
    }

    pub(crate) fn is_refresh(&self) -> bool {
        self.http.headers().contains_key(REFRESH_HEADER)
    }

    /// It is the same for a form that is sent twice, and for no two others, since each has a
    /// [`key`](super::form::key). A request that came from no form has none.
    pub(crate) fn nonce(&self) -> Option<uuid::Uuid> {
        let has_key = self.fields.split('&').any(|pair| pair.starts_with("key="));
        has_key.then(|| self.viewer.visitor.nonce(&self.fields))
    }
}

/// Has `handler` answer a route. A failure is shown as a page too.
pub(crate) fn route(
    route: Route,
    handler: impl AsyncFn(&Request) -> Result<Answer, Failure> + Clone + 'static,
) -> Route {
    route.to(move |http: HttpRequest, form: Result<Bytes, actix_web::Error>| {
        let handler = handler.clone();
        async move {
            match read_request(&http, form).await {
                Ok(request) => respond(&http, Some(&request.viewer), handler(&request).await),
                Err(failure) => respond(&http, None, Err(failure)),
            }
        }
    })
}

async fn read_request(
    http: &HttpRequest,
    form: Result<Bytes, actix_web::Error>,
) -> Result<Request, Failure> {
    let viewer = Viewer::of(http).await?;
    let form = form.map_err(|error| failure!(Invalid, "cannot take the form ({error})"))?;
    let decoded = |(name, text)| (name, percent_decode_str(text).decode_utf8_lossy());
    let in_path: Vec<_> = http.match_info().iter().map(decoded).collect();
    let in_path = serde_urlencoded::to_string(in_path).unwrap_or_default();
    let fields = format!("{in_path}&{}&{}", http.query_string(), String::from_utf8_lossy(&form));
    Ok(Request { viewer, http: http.clone(), fields })
}

/// There is no viewer if nobody has signed in.
pub(crate) fn respond(
    http: &HttpRequest,
    viewer: Option<&Viewer>,
    answer: Result<Answer, Failure>,
) -> HttpResponse {
    let mut response = HttpResponse::Ok();
    response.content_type("text/html; charset=utf-8");
    let page = match answer {
        Ok(Answer::Page(page)) => page,
        Ok(Answer::Fragment(markup)) => return response.body(markup.into_string()),
        Ok(Answer::Redirect(target)) => {
            return HttpResponse::SeeOther().insert_header((header::LOCATION, target)).finish();
        }
        Err(failure) => failure_page(viewer, &failure),
    };
    if page.status == actix_web::http::StatusCode::UNAUTHORIZED {
        response.insert_header(CHALLENGE);
    }
    response.status(page.status).body(frame(http, viewer, &page).into_string())
}

fn failure_page(viewer: Option<&Viewer>, failure: &Failure) -> Page {
    let title = match failure.code {
        Code::Unauthenticated => "Sign in",
        Code::NotFound => "Not found",
        _ => "That did not work",
    };
    let body = match viewer {
        Some(viewer) => html! {
            (viewer.alert(Some(failure)))
            p { "Go back, or on to " a href="/" { "the overview" } " or " a href="/jobs" { "the jobs" } "." }
        },
        None if failure.code == Code::Unauthenticated => html! {
            .card {
                p role="alert" { "This browser is not signed in." }
                p { "Run " code { "rota web" } " in a terminal, and open the link that it prints." }
            }
        },
        None => html! { p.notice.failed.sentence role="alert" { (failure) "." } },
    };
    Page::still(title, body).showing(Some(failure))
}
