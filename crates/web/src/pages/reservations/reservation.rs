//! One reservation's page, and cancelling it.

use maud::{Markup, html};
use rota_model::reservation::Purpose;
use rota_protocol::calls::CancelReservation;
use rota_protocol::{Failure, failure};

use super::shared::{Existing, standing, time_and_place};
use super::timeline::Timeline;
use crate::pages::kit::form::button;
use crate::pages::kit::parts::{badge, card, fact, fact_if};
use crate::pages::kit::{Answer, Page, Request, Viewer, address, reservation_path};

#[derive(serde::Deserialize)]
struct Selection {
    /// Of its nodes.
    page: Option<usize>,
}

pub(crate) async fn show(request: &Request) -> Result<Answer, Failure> {
    let viewer = &request.viewer;
    let Selection { page } = request.read()?;
    let existing = chosen(request).await?;
    let Existing { id, view, .. } = &existing;
    let facts = html! {
        dl {
            (fact("State", badge(standing(view))))
            (fact_if("Why", view.message.as_ref().map(|message| viewer.message(message))))
            (fact("Owner", html! { (view.user) @if let Some(pool) = &view.pool { " in pool " (pool) } }))
            (time_and_place(viewer, view))
        }
    };
    let history = html! {
        ol.history {
            @for change in &view.history { li { (viewer.time(change.at)) " " (viewer.message(&change.message)) } }
        }
    };
    let timeline = Timeline::new(viewer.now(), std::slice::from_ref(view), None);
    let page_of_nodes = |page| address(&reservation_path(*id), [("page", page)]);
    let body = html! {
        .actions #actions { @if view.is_live() && viewer.may_act_for(&view.user) { (buttons(viewer, &existing)) } }
        (card("state", "How it stands", facts))
        @if !timeline.is_empty() { (card("timeline", "By node", timeline.draw(viewer, page, page_of_nodes))) }
        @if !view.history.is_empty() { (card("history", "History", history)) }
    };
    let kind = if view.maintenance { "Maintenance" } else { "Reservation" };
    let colon = if view.name.is_empty() { "" } else { ": " };
    Ok(Page::live(format!("{kind} {id}{colon}{}", view.name), body).into())
}

pub(crate) async fn cancel(request: &Request) -> Result<Answer, Failure> {
    let Existing { id, .. } = chosen(request).await?;
    if let Err(failure) = request.viewer.call(CancelReservation { id }).await {
        // One that is over needs no cancelling, and its page will say so.
        let Existing { view, .. } = chosen(request).await?;
        if view.is_live() || !request.viewer.may_act_for(&view.user) {
            return Err(failure);
        }
    }
    Ok(Answer::Redirect(reservation_path(id)))
}

async fn chosen(request: &Request) -> Result<Existing, Failure> {
    Existing::chosen(request).await?.ok_or_else(|| failure!(NotFound, "no reservation is named"))
}

/// The reservation of a job's deadline is changed only with its job.
fn buttons(viewer: &Viewer, existing: &Existing) -> Markup {
    let path = reservation_path(existing.id);
    let form = match existing.request.purpose {
        Purpose::Room if viewer.may_reserve() => Some("change"),
        Purpose::Maintenance { .. } if viewer.is_admin() => Some("maintenance"),
        _ => None,
    };
    html! {
        @if let Some(form) = form { a #change.button href={ (path) "/" (form) } { "Change" } }
        (button("cancel", "Cancel it", &path, [("action", "cancel")]))
    }
}
