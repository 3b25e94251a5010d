//! The nodes at a glance: squares that are shaded by load.

use std::collections::BTreeMap;

use maud::{Markup, html};
use rota_model::Name;
use rota_model::view::{NodeState, NodeView};

use crate::pages::kit::parts::{card, dominant_percent, percent};
use crate::pages::kit::{address, node_path};

/// With more nodes than this, a square stands for a rack.
const MOST_SQUARES: usize = 1000;

/// How much of a node's busiest resource is granted.
pub(super) fn load_percent(node: &NodeView) -> f64 {
    let NodeView { used, total, .. } = node;
    let named = used.named.iter().map(|(name, &used)| {
        percent(used as f64, total.named.get(name).copied().unwrap_or(0) as f64)
    });
    named.fold(dominant_percent(used.amount(), total.amount()), f64::max)
}

/// The table below it has the same links, so the keyboard and screen readers pass over it.
pub(super) fn heat_map(nodes: &[NodeView]) -> Markup {
    let mut racks = BTreeMap::<&Name, Vec<&NodeView>>::new();
    for node in nodes {
        racks.entry(&node.rack).or_default().push(node);
    }
    if nodes.len() > MOST_SQUARES {
        let squares = racks.iter().take(MOST_SQUARES).map(|(rack, nodes)| rack_square(rack, nodes));
        let body = html! { .heat aria-hidden="true" { @for square in squares { (square) } } };
        let title = format!("Load of {} of {} racks", racks.len().min(MOST_SQUARES), racks.len());
        return card("heat", title, body);
    }
    let body = html! {
        .racks aria-hidden="true" {
            @for (rack, nodes) in racks {
                div { small { (rack) } .heat { @for node in nodes { (node_square(node)) } } }
            }
        }
    };
    card("heat", "Load by rack", body)
}

fn node_square(node: &NodeView) -> Markup {
    let load = load_percent(node);
    let title = format!("{}: {}, {load:.0}% granted", node.name, node.state);
    square(node.state, load, &node_path(&node.name), &title)
}

/// A rack has the state of its nodes only if none of them is up.
fn rack_square(rack: &Name, nodes: &[&NodeView]) -> Markup {
    let load = nodes.iter().map(|node| load_percent(node)).sum::<f64>() / nodes.len() as f64;
    let up = nodes.iter().filter(|node| node.state == NodeState::Up).count();
    let title = format!("{rack}: {up} of {} nodes up, {load:.0}% granted", nodes.len());
    let state = if up > 0 { NodeState::Up } else { nodes[0].state };
    square(state, load, &address("/nodes", [("rack", rack)]), &title)
}

fn square(state: NodeState, load: f64, address: &str, title: &str) -> Markup {
    let shade = (state == NodeState::Up).then(|| format!("--load:{load:.0}%"));
    html! { a class=(state) href=(address) style=[shade] title=(title) tabindex="-1" {} }
}
