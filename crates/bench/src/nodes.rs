//! The simulated nodes of `rota bench grants` and `rota bench web`, which are Corona's.

use anyhow::Context;
use rota_model::node::NodeSpec;
use rota_model::{Amount, Name, Resources};

pub(crate) const SIZE: Amount = Amount::cpus(8).with_memory_mib(1024);
/// A node has this many slots of each type.
pub(crate) const SLOTS: u64 = 8;
pub(crate) const SLOT_TYPES: [&str; 2] = ["map", "reduce"];
const PER_RACK: u32 = 40;
const NAME_PREFIX: &str = "192.168.";

/// A node's name looks like an address, and is only a label. Nothing resolves or dials it.
pub(crate) fn name(node: u32) -> Name {
    format!("{NAME_PREFIX}{}.{}", node / PER_RACK, node % PER_RACK).into()
}

/// The inverse of [`name`].
pub(crate) fn number(name: &str) -> anyhow::Result<usize> {
    let parts = name.strip_prefix(NAME_PREFIX).and_then(|rest| rest.split_once('.'));
    let (rack, place) = parts.context("an unknown node")?;
    Ok(rack.parse::<usize>()? * PER_RACK as usize + place.parse::<usize>()?)
}

pub(crate) fn spec(node: u32) -> NodeSpec {
    let named = SLOT_TYPES.map(|slot_type| (slot_type.into(), SLOTS)).into();
    NodeSpec {
        rack: Some(format!("/{NAME_PREFIX}{}", node / PER_RACK).into()),
        resources: Resources { amount: SIZE, named },
        ..NodeSpec::default()
    }
}
