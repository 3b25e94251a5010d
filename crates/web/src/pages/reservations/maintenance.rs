//! The form that plans or changes maintenance.

use maud::html;
use rota_model::ReservationId;
use rota_model::reservation::{Purpose, ReservationRequest};
use rota_protocol::calls::Reserve;
use rota_protocol::{Failure, failure};
use serde::Deserialize;

use super::shared::Existing;
use crate::pages::kit::form::{field, key, words};
use crate::pages::kit::{Answer, Page, Request, reservation_path};

/// Stands for every node. An empty field does not, since that would be too easy a slip.
const ALL_NODES: &str = "*";

/// The form as it was typed, so that it can be shown again.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Form {
    nodes: String,
    from: String,
    to: String,
    reason: String,
}

pub(crate) async fn show(request: &Request) -> Result<Answer, Failure> {
    let existing = chosen(request).await?;
    let form = match &existing {
        Some(Existing { view, request: old, .. }) => Form {
            nodes: if view.nodes.is_empty() { ALL_NODES.to_owned() } else { view.nodes.join(", ") },
            from: request.viewer.typed_time(old.arrival),
            to: request.viewer.typed_time(old.deadline),
            reason: old.name.clone(),
        },
        None => request.read()?,
    };
    Ok(page(request, existing.as_ref(), &form, None))
}

pub(crate) async fn book(request: &Request) -> Result<Answer, Failure> {
    let existing = chosen(request).await?;
    let form: Form = request.read()?;
    Ok(match reserve(request, existing.as_ref(), &form).await {
        Ok(id) => Answer::Redirect(reservation_path(id)),
        Err(failure) => page(request, existing.as_ref(), &form, Some(&failure)),
    })
}

async fn chosen(request: &Request) -> Result<Option<Existing>, Failure> {
    if !request.viewer.is_admin() {
        return Err(failure!(Forbidden, "only an admin may plan maintenance"));
    }
    match Existing::chosen(request).await? {
        Some(Existing { id, view, .. }) if !view.maintenance => {
            Err(failure!(Invalid, "reservation {id} is not maintenance"))
        }
        existing => Ok(existing),
    }
}

async fn reserve(
    request: &Request,
    existing: Option<&Existing>,
    form: &Form,
) -> Result<ReservationId, Failure> {
    let viewer = &request.viewer;
    let nodes: Vec<_> = words(&form.nodes).map(Into::into).collect();
    if nodes.is_empty() {
        return Err(failure!(Invalid, "Nodes: name some, or type {ALL_NODES} for all"));
    }
    let old = existing.map(|existing| existing.request.clone()).unwrap_or_default();
    let wanted = ReservationRequest {
        name: form.reason.trim().to_owned(),
        arrival: viewer.edited_time(&form.from, old.arrival)?,
        deadline: viewer.edited_time(&form.to, old.deadline)?,
        purpose: Purpose::Maintenance {
            nodes: if nodes == [ALL_NODES] { Vec::new() } else { nodes },
        },
        ..old
    };
    let replaces = existing.map(|existing| existing.id);
    let call = Reserve { request: wanted, replaces, nonce: request.nonce(), ..Reserve::default() };
    let view = viewer.call(call).await?;
    view.id.ok_or_else(|| failure!(Refused, "refused: {}", view.message.unwrap_or_default()))
}

fn page(
    request: &Request,
    existing: Option<&Existing>,
    form: &Form,
    failure: Option<&Failure>,
) -> Answer {
    let time_hint = format!("Such as +2h or 22:00, in {}", request.viewer.zone_name());
    let body = html! {
        (request.viewer.alert(failure))
        form.card.fields method="post" action=(request.http.path()) {
            p.whole { "Tasks on these nodes are preempted so that they have stopped by the start." }
            (field("Nodes", "nodes", &form.nodes).required().hint("With commas, or * for all"))
            (field("From", "from", &form.from).required().hint(&time_hint))
            (field("To", "to", &form.to).required().hint(&time_hint))
            (field("Reason", "reason", &form.reason))
            .whole.actions { (key()) button.primary { "Save" } }
        }
    };
    let title = match existing {
        Some(existing) => format!("Change maintenance {}", existing.id),
        None => "Plan maintenance".to_owned(),
    };
    Page::still(title, body).showing(failure).into()
}
