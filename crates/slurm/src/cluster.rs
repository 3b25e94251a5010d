//! The cluster in Slurm's terms: its name, its partitions, and which nodes each has.

use std::collections::{BTreeMap, BTreeSet};

use rota_client::{Client, Error, NodeView};
use rota_model::Name;
use rota_model::node::NAME_LABEL;
use rota_model::view::PoolView;
use rota_protocol::calls::ListPools;

pub(crate) const CLUSTER_NAME: &str = "rota";
/// The one quality of service. A job may name another, which changes nothing.
pub(crate) const DEFAULT_QOS: &str = "normal";

/// Slurm's partitions: the pools that take jobs, which are those with none below them.
pub(crate) async fn partitions(client: &mut Client) -> Result<Vec<PoolView>, Error> {
    let mut pools = client.call(ListPools {}).await?;
    let parents: BTreeSet<_> =
        pools.iter().filter_map(|pool| parent_of(&pool.name)).map(str::to_owned).collect();
    pools.retain(|pool| !parents.contains(pool.name.as_str()));
    Ok(pools)
}

/// The pool directly above this one, as `lab` is above `lab.gpu`.
pub(crate) fn parent_of(pool: &str) -> Option<&str> {
    Some(pool.rsplit_once('.')?.0)
}

/// Whether a node has these labels. Each value may list alternatives: `A|B`.
pub(crate) fn has_labels(node: &NodeView, labels: &BTreeMap<Name, Name>) -> bool {
    labels.iter().all(|(key, allowed)| has_label(node, key, allowed))
}

fn has_label(node: &NodeView, key: &str, allowed: &str) -> bool {
    let value = if key == NAME_LABEL { Some(&node.name) } else { node.labels.get(key) };
    value.is_some_and(|value| allowed.split('|').any(|choice| choice == value))
}

/// A node's labels, each as `--constraint` takes it.
pub(crate) fn features(node: &NodeView) -> String {
    let own = node.labels.iter().filter(|(key, _)| *key != NAME_LABEL && !key.starts_with("rota."));
    let as_feature = |(key, value): (&Name, &Name)| match value.as_str() {
        "true" => key.to_string(),
        _ => format!("{key}={value}"),
    };
    own.map(as_feature).collect::<Vec<_>>().join(",")
}
