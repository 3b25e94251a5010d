//! What this keeper can do, as the labels that its node is to have.
//!
//! A keeper outlives an upgrade, so its agent cannot speak for it. One of the first release says
//! nothing, and so its node offers nothing.

use std::collections::BTreeMap;

use rota_model::Name;
use rota_model::node::{IMAGE_OFFER, OFFERED, SCRATCH_OFFER};
use rota_protocol::agent::Retime;

use crate::keeper_link::{Greeting, MEASURE_OFFER};

/// What needs nothing of the node but this keeper.
const ALWAYS: &[&str] = &[MEASURE_OFFER, Retime::OFFER, SCRATCH_OFFER];

pub(super) fn labels(node: &Greeting) -> BTreeMap<Name, Name> {
    let always = ALWAYS.iter().map(|&label| (label, OFFERED));
    let images = node.equipment.runtimes.offer().map(|kinds| (IMAGE_OFFER, kinds));
    always.chain(images).map(|(label, value)| (label.into(), value.into())).collect()
}
