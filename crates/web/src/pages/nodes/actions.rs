//! What an admin can do on a node's page.

use maud::{Markup, html};
use rota_model::Name;
use rota_model::view::{NodeState, NodeView};
use rota_protocol::Failure;
use rota_protocol::calls::{ChangeNode, NodeChange};
use serde::Deserialize;

use crate::pages::kit::form::{button, field, filled, hidden};
use crate::pages::kit::{Answer, Request, Viewer, address, node_path};

/// The button that was pressed.
#[derive(Deserialize)]
struct Press {
    name: Name,
    action: Button,
    #[serde(default)]
    reason: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Button {
    Drain,
    Resume,
}

pub(crate) async fn act(request: &Request) -> Result<Answer, Failure> {
    let Press { name, action, reason } = request.read()?;
    let change = match action {
        Button::Drain => NodeChange::Drain { reason: filled(&reason).map(Into::into) },
        Button::Resume => NodeChange::Resume,
    };
    request.viewer.call(ChangeNode { node: name.clone(), change }).await?;
    Ok(Answer::Redirect(node_path(&name)))
}

/// A router's nodes are changed at their own members.
pub(super) fn buttons(viewer: &Viewer, node: &NodeView) -> Markup {
    let path = node_path(&node.name);
    html! {
        @if viewer.is_admin() && !viewer.is_at_router() {
            .actions #actions {
                @if matches!(node.state, NodeState::Draining | NodeState::Banned) {
                    (button("resume", "Resume", &path, [("action", "resume")]))
                } @else {
                    form #drain.filters method="post" action=(path) {
                        (hidden([("action", "drain")]))
                        (field("Reason to drain it", "reason", ""))
                        button { "Drain" }
                    }
                }
                a #maintain.button href=(address("/reservations/maintenance", [("nodes", &node.name)])) {
                    "Plan maintenance"
                }
            }
        }
    }
}
