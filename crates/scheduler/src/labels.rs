//! The labels that work requires of a node.

use std::collections::BTreeMap;

use rota_model::Name;
use rota_model::node::{GPU_MODEL_LABEL, NAME_LABEL, NodeSpec};

use crate::gpu_models;

/// The labels that a node must have. A value may list several that will do, joined by `|`.
pub(crate) type Labels = BTreeMap<Name, Name>;

/// Whether a node has all the `required` labels.
pub fn has_labels(node: &NodeSpec, required: &Labels) -> bool {
    required.iter().all(|(key, allowed)| {
        let value = if key == NAME_LABEL { Some(&node.name) } else { node.labels.get(key) };
        value.is_some_and(|value| match key.as_str() {
            GPU_MODEL_LABEL => gpu_models::any_suits(value, allowed),
            _ => allowed.split('|').any(|choice| choice == value),
        })
    })
}

/// The labels that a node needs to meet both requirements. Where the two allow no value in common,
/// the label's value is empty.
pub(crate) fn common_labels(first: &Labels, second: &Labels) -> Labels {
    let mut both = second.clone();
    for (key, values) in first {
        let is_allowed = |value: &&str| {
            second.get(key).is_none_or(|others| others.split('|').any(|other| other == *value))
        };
        let common: Vec<_> = values.split('|').filter(is_allowed).collect();
        both.insert(key.clone(), common.join("|").into());
    }
    both
}
