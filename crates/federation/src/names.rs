//! The names of nodes in a federation, which are `MEMBER/NODE`.

use std::collections::BTreeMap;

use rota_model::Name;
use rota_model::ask::Shape;
use rota_model::node::NAME_LABEL;
use rota_model::reservation::ReservationRequest;

/// The name in the federation of one of a member's nodes.
pub fn qualify(member: &str, node: &str) -> Name {
    format!("{member}/{node}").into()
}

/// A node or a rack, as this member knows it. Another member's node stays a name that matches nothing.
pub fn localise(member: &str, place: &str) -> Name {
    let local = place.strip_prefix(member).and_then(|rest| rest.strip_prefix('/'));
    local.unwrap_or(place).into()
}

pub fn localise_all(member: &str, places: &[Name]) -> Vec<Name> {
    places.iter().map(|place| localise(member, place)).collect()
}

/// Has `--require node=MEMBER/NODE` name the node as this member knows it.
pub fn localise_shape(member: &str, shape: &Shape) -> Shape {
    Shape { require: localise_labels(member, &shape.require), ..shape.clone() }
}

/// The same, for the labels and the exclusions of a reservation.
pub fn localise_request(member: &str, request: &mut ReservationRequest) {
    for constraints in &mut request.constraints {
        constraints.require = localise_labels(member, &constraints.require);
        constraints.exclude = localise_all(member, &constraints.exclude);
    }
}

fn localise_labels(member: &str, required: &BTreeMap<Name, Name>) -> BTreeMap<Name, Name> {
    let mut required = required.clone();
    if let Some(nodes) = required.get_mut(NAME_LABEL) {
        let local: Vec<Name> = nodes.split('|').map(|node| localise(member, node)).collect();
        *nodes = local.join("|").into();
    }
    required
}

/// The member that a node's name in the federation begins with.
pub fn member_of(node: &str) -> &str {
    node.split('/').next().unwrap_or_default()
}
