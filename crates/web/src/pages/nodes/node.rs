//! One node's page: how it stands, what runs on it, and what is booked on it.

use std::collections::BTreeMap;

use maud::{Markup, html};
use rota_model::Name;
use rota_model::live::NodeUse;
use rota_model::units::Milli;
use rota_model::view::{NodeState, NodeView};
use rota_protocol::calls::{ListNodes, MeasureNode};
use rota_protocol::{Failure, failure};
use serde::Deserialize;

use super::actions::buttons;
use super::measured::{gpus_card, tasks_card};
use crate::listings::live_reservations;
use crate::pages::jobs::measured::{cpus, memory};
use crate::pages::kit::parts::{badge, card, fact, fact_if, meter, percent, size};
use crate::pages::kit::plot::figure;
use crate::pages::kit::{Answer, Page, Request, Viewer, address};
use crate::pages::reservations::timeline::Timeline;

#[derive(Deserialize)]
struct Selection {
    name: Name,
    /// Of its tasks.
    page: Option<usize>,
}

pub(crate) async fn show(request: &Request) -> Result<Answer, Failure> {
    let viewer = &request.viewer;
    let Selection { name, page } = request.read()?;
    let listing = ListNodes { only: Some(name.clone()), limit: 1, ..ListNodes::default() };
    let node = viewer.call(listing).await?.pop();
    let node = node.ok_or_else(|| failure!(NotFound, "there is no node {name:?}"))?;
    let measured = match node.state {
        NodeState::Lost | NodeState::Banned => None,
        _ => Some(Viewer::briefly(viewer.call(MeasureNode { node: name.clone() })).await),
    };
    let reservations = live_reservations(&viewer.visitor).await?;
    let timeline = Timeline::new(viewer.now(), &reservations, None).of_node(&name);

    let body = html! {
        (buttons(viewer, &node))
        .grid.halves #summary {
            (state_card(viewer, &node))
            (load_card(&node, measured.as_ref().and_then(|measured| measured.as_ref().ok())))
        }
        @match &measured {
            Some(Ok(measured)) => {
                @if !measured.gpus.is_empty() { (gpus_card(measured)) }
                (tasks_card(viewer, &name, measured, page).await)
            }
            Some(Err(failure)) => {
                p #unmeasured.notice.pending { "Its tasks cannot be shown: " (viewer.message(&failure.message)) "." }
            }
            None => {}
        }
        @if !timeline.is_empty() {
            (card("timeline", "Reservations and maintenance", timeline.draw(viewer, None, |_| String::new())))
        }
    };
    Ok(Page::live(format!("Node {name}"), body).having_read(reservations.len()).into())
}

fn state_card(viewer: &Viewer, node: &NodeView) -> Markup {
    let message = |text: &Option<String>| text.as_ref().map(|text| viewer.message(text));
    let health = match node.healthy {
        Some(true) => "its latest check passed",
        Some(false) => "its latest check failed",
        None => "it has no health check",
    };
    let rack = html! { a href=(address("/nodes", [("rack", &node.rack)])) { (node.rack) } };
    let facts = html! {
        dl {
            (fact("State", badge(node.state)))
            (fact_if("Why", message(&node.reason)))
            (fact("Health", health))
            (fact_if("Warning", message(&node.warning)))
            (fact("Rack", rack))
            (fact_if("Version", node.version.as_deref()))
            (fact_if("Labels", listed(&node.labels)))
        }
    };
    card("state", "How it stands", facts)
}

fn listed(labels: &BTreeMap<Name, Name>) -> Option<Markup> {
    let list = html! { @for (name, value) in labels { code { (name) "=" (value) } " " } };
    (!labels.is_empty()).then_some(list)
}

fn load_card(node: &NodeView, measured: Option<&NodeUse>) -> Markup {
    let NodeView { used, total, .. } = node;
    let part = |used: u64, total: u64, unit: fn(u64) -> String| {
        meter(percent(used as f64, total as f64), format!("{} of {}", unit(used), unit(total)))
    };
    let count = |milli| Milli(milli).to_string();
    let facts = html! {
        dl {
            (fact("CPUs granted", part(used.cpus.0, total.cpus.0, count)))
            (fact("Memory granted", part(used.memory_mib, total.memory_mib, size)))
            @if total.gpus.0 > 0 { (fact("GPUs granted", part(used.gpus.0, total.gpus.0, count))) }
            @for (name, &all) in &total.named {
                @let taken = used.named.get(name).copied().unwrap_or(0);
                (fact(&format!("{name} granted"), part(taken, all, |count| count.to_string())))
            }
            @if let Some(measured) = measured {
                @let each = || measured.tasks.iter().map(|task| task.used);
                @let busy_cpus = each().map(|used| f64::from(used.cpu_percent) / 100.0).sum();
                (fact("CPUs in use", cpus(busy_cpus, total.cpus)))
                (fact("Memory in use", memory(each().map(|used| used.rss_mib).sum(), total.memory_mib)))
                (fact_if("Load average", measured.load_average.map(figure)))
                (fact("Enforces", measured.enforces.join(", ")))
            }
        }
    };
    card("load", "Use", facts)
}
