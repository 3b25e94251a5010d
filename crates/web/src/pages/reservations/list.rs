//! The page of reservations: a timeline by node, and a list.

use maud::{Markup, html};
use rota_model::reservation::{ReservationState, ReservationView};
use rota_model::units::Span;
use rota_protocol::Failure;
use serde::{Deserialize, Serialize};

use super::shared::{peak, standing};
use super::timeline::Timeline;
use crate::listings::all_reservations;
use crate::pages::kit::form::{field, filled, optional, select};
use crate::pages::kit::parts::{badge, card, maybe, span};
use crate::pages::kit::table::{Paged, Row, table};
use crate::pages::kit::{Answer, Page, Request, Viewer, address, reservation_path};

const ROWS: usize = 50;
const LENGTHS: [(&str, &str); 5] = [
    ("", "all that is booked"),
    ("6h", "6 hours"),
    ("1d", "a day"),
    ("7d", "a week"),
    ("28d", "4 weeks"),
];
const KINDS: [(&str, &str); 2] =
    [("", "live and dropped"), ("all", "all, with those that are over")];

/// The form as it was filled in, and the pages of the list and of the timeline.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct Filter {
    user: String,
    show: String,
    length: String,
    page: Option<usize>,
    nodes_page: Option<usize>,
}

pub(crate) async fn show(request: &Request) -> Result<Answer, Failure> {
    let viewer = &request.viewer;
    let filter: Filter = request.read()?;
    let length = optional::<Span>("Timeline of", &filter.length)?.map(|length| length.0);
    let mut views = all_reservations(&viewer.visitor).await?;
    let total = views.len();
    views.retain(|view| {
        (filter.show == "all" || view.is_live() || is_dropped(view))
            && filled(&filter.user).is_none_or(|user| view.user == user)
    });
    // Those in trouble come first, so that they are not lost on a later page.
    views.sort_by_key(|view| {
        (!is_dropped(view), !view.at_risk, !view.is_live(), view.start, view.id)
    });

    let timeline = Timeline::new(viewer.now(), &views, length);
    let page_of_nodes =
        |page| address("/reservations", Filter { nodes_page: Some(page), ..filter.clone() });
    let body = html! {
        p.actions {
            @if viewer.may_reserve() { a.button.primary href="/reservations/new" { "Reserve" } }
            @if viewer.is_admin() && !viewer.is_at_router() {
                a.button href="/reservations/maintenance" { "Plan maintenance" }
            }
        }
        form #search.filters role="search" {
            (field("User", "user", &filter.user))
            (select("List", "show", &filter.show, KINDS))
            (select("Timeline of", "length", &filter.length, LENGTHS))
            button { "Show" }
        }
        @if !timeline.is_empty() {
            (card("timeline", "By node", timeline.draw(viewer, filter.nodes_page, page_of_nodes)))
        }
        @if views.is_empty() {
            p.empty { "Nothing is booked." }
        } @else {
            (card("reservations", "By start", listed(viewer, &views, &filter)))
        }
    };
    Ok(Page::live("Reservations", body).having_read(total).into())
}

fn is_dropped(view: &ReservationView) -> bool {
    view.state == Some(ReservationState::Dropped)
}

fn listed(viewer: &Viewer, views: &[ReservationView], filter: &Filter) -> Markup {
    let paged = Paged::of(views, filter.page, ROWS);
    let headings = ["Reservation", "User", "State", "Begins", "Ends", "Holds", "Note"];
    let page_of_list =
        |page| address("/reservations", Filter { page: Some(page), ..filter.clone() });
    html! {
        (table("Reservations", headings, paged.rows.iter().map(|view| row(viewer, view))))
        (paged.links("reservations", page_of_list))
    }
}

fn row(viewer: &Viewer, view: &ReservationView) -> Row<7> {
    let id = view.id.unwrap_or_default();
    let name = if view.name.is_empty() { "(no name)" } else { &view.name };
    let cells = [
        html! { .name { a href=(reservation_path(id)) { span.id { (id) } " " (name) } } },
        html! { (view.user) },
        badge(standing(view)),
        maybe(view.start.map(|start| viewer.time(start))),
        maybe(view.end.map(|end| viewer.time(end))),
        html! { @if view.maintenance { "maintenance" } @else if !view.allocation.is_empty() { (peak(view)) } },
        html! {
            @if let Some(period) = view.period_s { "every " (span(period)) " " }
            (maybe(view.message.as_ref().map(|message| viewer.message(message))))
        },
    ];
    Row { id: format!("reservation-{id}"), cells }
}
