//! What several of the pages about reservations need.

use maud::{Markup, html};
use rota_model::reservation::{ReservationRequest, ReservationView};
use rota_model::{Amount, ReservationId};
use rota_protocol::Failure;
use rota_protocol::calls::GetReservation;
use serde::Deserialize;

use crate::pages::kit::parts::{fact, fact_if, node_link, span};
use crate::pages::kit::{Request, Viewer};

const NODES_NAMED: usize = 20;

/// A reservation that is there already, and the request that made it.
pub(super) struct Existing {
    pub(super) id: ReservationId,
    pub(super) view: ReservationView,
    pub(super) request: ReservationRequest,
}

#[derive(Deserialize)]
struct InPath {
    id: Option<ReservationId>,
}

impl Existing {
    /// The one that a request's path names, if it names one.
    pub(super) async fn chosen(request: &Request) -> Result<Option<Self>, Failure> {
        let InPath { id: Some(id) } = request.read()? else { return Ok(None) };
        let (view, made_by) = request.viewer.call(GetReservation { id }).await?;
        Ok(Some(Self { id, view, request: made_by }))
    }

    /// The same, for a page that only its owner and admins have.
    pub(super) async fn own(request: &Request) -> Result<Option<Self>, Failure> {
        let chosen = Self::chosen(request).await?;
        if let Some(Self { id, view, .. }) = &chosen {
            request
                .viewer
                .visitor
                .caller
                .may_act_on(format_args!("reservation {id}"), &view.user)?;
        }
        Ok(chosen)
    }
}

/// Its state, or the warning that goes before that.
pub(super) fn standing(view: &ReservationView) -> String {
    if view.at_risk { "at-risk".to_owned() } else { view.state.unwrap_or_default().to_string() }
}

/// The most of each resource that it holds at any time.
pub(super) fn peak(view: &ReservationView) -> Amount {
    let amounts = view.allocation.iter().map(|run| Amount {
        cpu_milli: run.cpus.0,
        memory_mib: run.memory_mib,
        gpu_milli: run.gpus.0,
    });
    amounts.fold(Amount::ZERO, |most, amount| most.zip(amount, u64::max))
}

/// The lines of a `dl` that say when and where it is.
pub(super) fn time_and_place(viewer: &Viewer, view: &ReservationView) -> Markup {
    let nodes = html! {
        @if view.nodes.is_empty() { "all" }
        @for node in view.nodes.iter().take(NODES_NAMED) { (node_link(node)) " " }
        @if view.nodes.len() > NODES_NAMED { "and " (view.nodes.len() - NODES_NAMED) " more" }
    };
    html! {
        (fact_if("Begins", view.start.map(|start| viewer.time(start))))
        (fact_if("Ends", view.end.map(|end| viewer.time(end))))
        (fact_if("Repeats every", view.period_s.map(|period| span(period).to_string())))
        @if !view.maintenance { (fact("Deadline", viewer.time(view.deadline))) }
        @if !view.allocation.is_empty() { (fact("Holds at most", peak(view).to_string())) }
        @if view.maintenance || !view.nodes.is_empty() { (fact("Nodes", nodes)) }
    }
}
