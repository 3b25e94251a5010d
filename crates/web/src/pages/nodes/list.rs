//! The list of nodes, with a form that searches it.

use maud::{Markup, html};
use rota_model::view::{NodeState, NodeView};
use rota_protocol::Failure;
use serde::{Deserialize, Serialize};

use super::heat::{heat_map, load_percent};
use crate::listings::all_nodes;
use crate::pages::kit::form::{empty_or, field, filled, optional, select};
use crate::pages::kit::parts::{badge, card, maybe, meter, node_link};
use crate::pages::kit::table::{Paged, Row, table};
use crate::pages::kit::{Answer, Page, Request, Viewer, address};

const ROWS: usize = 50;
const STATES: [NodeState; 4] =
    [NodeState::Up, NodeState::Draining, NodeState::Lost, NodeState::Banned];

/// The search form as it was filled in, and the page of its results.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct Filter {
    /// A part of the name.
    node: String,
    rack: String,
    state: String,
    page: Option<usize>,
}

pub(crate) async fn show(request: &Request) -> Result<Answer, Failure> {
    let viewer = &request.viewer;
    let filter: Filter = request.read()?;
    let state = optional::<NodeState>("State", &filter.state)?;
    let mut nodes = all_nodes(&viewer.visitor).await?;
    let total = nodes.len();
    nodes.retain(|node| {
        state.is_none_or(|state| node.state == state)
            && filled(&filter.rack).is_none_or(|rack| node.rack == rack)
            && node.name.contains(filter.node.trim())
    });

    let paged = Paged::of(&nodes, filter.page, ROWS);
    let headings = ["Node", "State", "Load", "Granted", "Has", "Note"];
    let listed = html! {
        (table("Nodes", headings, paged.rows.iter().map(|node| row(viewer, node))))
        (paged.links("nodes", |page| address("/nodes", Filter { page: Some(page), ..filter.clone() })))
    };
    let body = html! {
        form #search.filters role="search" {
            (field("Name has", "node", &filter.node))
            (field("Rack", "rack", &filter.rack))
            (select("State", "state", &filter.state, empty_or("any", STATES)))
            button { "Search" }
        }
        @if total == 0 {
            p.empty {
                "There are no nodes."
                @if viewer.is_admin() { " Add one with the ticket from " code { "rota invite --agent" } "." }
            }
        } @else if nodes.is_empty() {
            p.empty { "No node matches. " a href="/nodes" { "Show them all" } "." }
        } @else {
            (heat_map(&nodes))
            (card("nodes", "By name", listed))
        }
    };
    Ok(Page::live("Nodes", body).having_read(total).into())
}

fn row(viewer: &Viewer, node: &NodeView) -> Row<6> {
    let load = load_percent(node);
    let note = node.reason.as_ref().or(node.warning.as_ref());
    let cells: [Markup; 6] = [
        html! { .name { (node_link(&node.name)) } },
        badge(node.state),
        meter(load, html! { small { (format!("{load:.0}%")) } }),
        html! { (node.used.amount()) },
        html! { (node.total.amount().rounded()) },
        maybe(note.map(|note| viewer.message(note))),
    ];
    Row { id: format!("node-{}", node.name), cells }
}
