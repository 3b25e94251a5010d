//! The nodes: a square for each, by rack and shaded by load, and a table.

use std::collections::BTreeMap;

use maud::{Markup, html};
use rota_model::Name;
use rota_model::view::{NodeState, NodeView};
use rota_protocol::calls::ListNodes;
use rota_protocol::{Failure, PAGE_ROWS};

use super::page::{Page, PageRequest};
use super::parts::{badge, bar, headings, percent};

/// The most rows in the table. With more nodes than this, it has only those with a note.
const TABLE_ROWS: usize = 60;

/// A page of nodes, or one node.
#[derive(serde::Deserialize)]
pub(super) struct Selection {
    after: Option<Name>,
    node: Option<Name>,
}

pub(super) async fn show(request: PageRequest<Selection>) -> Result<Page, Failure> {
    let Selection { after, node } = request.fields;
    let nodes = request.visitor.call(ListNodes { after, limit: PAGE_ROWS, only: node }).await?;
    let mut racks = BTreeMap::<_, Vec<_>>::new();
    for node in &nodes {
        racks.entry(&node.rack).or_default().push(node);
    }
    let is_listed = |node: &&NodeView| nodes.len() <= TABLE_ROWS || node.reason.is_some();
    let listed: Vec<_> = nodes.iter().filter(is_listed).take(TABLE_ROWS).collect();
    let body = html! {
        div #nodes data-live {
            @if nodes.is_empty() {
                p.empty {
                    "There are no nodes here. Add one with the ticket from "
                    code { "rota invite --agent" } "."
                }
            }
            .grid style="--least:16rem" {
                @for (rack, nodes) in racks {
                    .card {
                        h2 { (rack) " · " (nodes.len()) }
                        .heat { @for node in nodes { (square(node)) } }
                    }
                }
            }
            @if !listed.is_empty() { (table(&listed)) }
            @if let Some(last) = nodes.get(PAGE_ROWS - 1) {
                a href=(link("after", last)) { "More nodes" }
            }
        }
    };
    Ok(Page::titled("Nodes", body))
}

/// This page, with one field of [`Selection`] set to the node's name.
fn link(field: &str, node: &NodeView) -> String {
    format!("/nodes?{}", serde_urlencoded::to_string([(field, &node.name)]).unwrap_or_default())
}

fn square(node: &NodeView) -> Markup {
    let load = load_percent(node);
    let shade = (node.state == NodeState::Up).then(|| format!("--load:{load:.0}%"));
    let title = format!("{}: {}, {load:.0}% in use", node.name, node.state);
    html! { a class=(node.state) href=(link("node", node)) style=[shade] title=(title) {} }
}

/// How much of a node's busiest resource is in use.
fn load_percent(node: &NodeView) -> f64 {
    let NodeView { used, total, .. } = node;
    let mut most: f64 = 0.0;
    for (used, total) in used.amount().to_array().into_iter().zip(total.amount().to_array()) {
        most = most.max(percent(used as f64, total as f64));
    }
    for (name, &used) in &used.named {
        let total = total.named.get(name).copied().unwrap_or(0);
        most = most.max(percent(used as f64, total as f64));
    }
    most
}

fn table(nodes: &[&NodeView]) -> Markup {
    html! {
        .card.scroll { table {
            tr { (headings(&["Node", "State", "Load", "In use", "Has", "Note"])) }
            @for node in nodes {
                tr {
                    td { (node.name) }
                    td { (badge(node.state)) }
                    td { .track { (bar(0..load_percent(node) as i64, &(0..100), "running")) } }
                    td { (node.used.amount()) }
                    td { (node.total.amount()) }
                    td { @if let Some(reason) = &node.reason { (reason) } }
                }
            }
        } }
    }
}
