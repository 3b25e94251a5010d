//! The document round a page's body.

use actix_web::HttpRequest;
use maud::{DOCTYPE, Markup, html};

use super::page::Page;
use super::viewer::Viewer;

/// The path and the name of each link at the top of a page.
const SECTIONS: [(&str, &str); 6] = [
    ("/", "Overview"),
    ("/jobs", "Jobs"),
    ("/nodes", "Nodes"),
    ("/pools", "Pools"),
    ("/usage", "Usage"),
    ("/reservations", "Reservations"),
];

pub(super) fn frame(request: &HttpRequest, viewer: Option<&Viewer>, page: &Page) -> Markup {
    let refresh_ms = page.refresh.map(|period| period.as_millis());
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (page.title) " · Rota" }
                link rel="icon" href="data:,";
                link rel="stylesheet" href="/style.css";
                script type="module" src="/scripts/main.js" {}
            }
            body data-method=(request.method()) {
                header #top {
                    a.skip href="#main" { "Skip to the content" }
                    b { "Rota" }
                    @if let Some(viewer) = viewer { (navigation(request.path(), viewer)) }
                    p #connection role="status" data-keep {}
                }
                main #main tabindex="-1" data-refresh-ms=[refresh_ms] {
                    h1 { (page.title) }
                    (page.body)
                }
            }
        }
    }
}

fn navigation(path: &str, viewer: &Viewer) -> Markup {
    let is_current =
        |section: &str| path == section || (section != "/" && path.starts_with(section));
    html! {
        nav aria-label="Sections" {
            @for (section, name) in SECTIONS {
                a href=(section) aria-current=[is_current(section).then_some("page")] { (name) }
            }
        }
        small #viewer {
            (viewer.user())
            @if viewer.is_admin() { ", admin" }
            " · " (viewer.zone_name())
        }
    }
}
