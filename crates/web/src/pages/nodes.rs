use std::collections::BTreeMap;

use maud::{Markup, html};
use rota_model::Name;
use rota_model::view::{NodeState, NodeView};
use rota_protocol::Failure;
use rota_protocol::PAGE_ROWS;
use rota_protocol::calls::ListNodes;

use super::{Page, Visit, badge, percent, stretch};

/// Up to this many nodes are also listed in a table.
const LISTED: usize = 60;

#[derive(serde::Deserialize)]
pub(super) struct Selection {
    after: Option<Name>,
    node: Option<Name>,
}

pub(super) async fn show(
    visit: &Visit,
    Selection { after, node }: Selection,
) -> Result<Page, Failure> {
    let nodes = visit.visitor.call(ListNodes { after, limit: PAGE_ROWS, only: node }).await?;
    let mut racks = BTreeMap::<_, Vec<_>>::new();
    nodes.iter().for_each(|node| racks.entry(&node.rack).or_default().push(node));
    let link = |field: &str, node: &NodeView| {
        format!("/nodes?{}", serde_urlencoded::to_string([(field, &node.name)]).unwrap_or_default())
    };
    let listed: Vec<_> = nodes
        .iter()
        .filter(|node| nodes.len() <= LISTED || node.reason.is_some())
        .take(LISTED)
        .collect();
    let body = html! {
        div #nodes data-live {
            @if nodes.is_empty() { p.empty { "There are no nodes here. Add one with the ticket from " code { "rota invite --agent" } "." } }
            .grid style="--least:16rem" { @for (rack, members) in racks {
                .card { h2 { (rack) " · " (members.len()) } .heat { @for node in members {
                    @let style = (node.state == NodeState::Up).then(|| format!("--load:{:.0}%", load(node)));
                    a class=(node.state) href=(link("node", node)) style=[style] title=(format!("{}: {}, {:.0}% in use", node.name, node.state, load(node))) {}
                } } }
            } }
            @if !listed.is_empty() { (table(&listed)) }
            @if let Some(last) = nodes.get(PAGE_ROWS - 1) { a href=(link("after", last)) { "More nodes" } }
        }
    };
    Ok(Page::Show("Nodes".to_owned(), body))
}

/// Of its busiest resource, in percent.
fn load(NodeView { used, total, .. }: &NodeView) -> f64 {
    let named = used
        .named
        .iter()
        .map(|(name, &count)| (count, total.named.get(name).copied().unwrap_or(0)));
    let parts = used.amount().to_array().into_iter().zip(total.amount().to_array()).chain(named);
    parts.map(|(used, total)| percent(used as f64, total as f64)).fold(0.0, f64::max)
}

fn table(nodes: &[&NodeView]) -> Markup {
    html! {
        .card.scroll { table {
            tr { @for name in ["Node", "State", "Load", "In use", "Has", "Note"] { th { (name) } } }
            @for node in nodes {
                tr {
                    td { (node.name) } td { (badge(node.state)) } td { .track { (stretch(0, load(node) as i64, &(0..100), "running")) } }
                    td { (node.used.amount()) } td { (node.total.amount()) } td { (node.reason.as_deref().unwrap_or("")) }
                }
            }
        } }
    }
}
