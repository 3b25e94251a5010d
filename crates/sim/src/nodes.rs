//! Lists of nodes: Alibaba's CSV, YARN's SLS topology, or JSON such as `rota nodes --json` prints.

use std::collections::{BTreeMap, HashSet};

use rota_model::node::{GPU_MODEL_LABEL, NodeSpec};
use rota_model::units::Milli;
use rota_model::view::{NodeState, ResourcesView};
use rota_model::{Amount, Invalid, Name, invalid, limits};
use serde::Deserialize;

use crate::table::{Row, Table};
use crate::trace::input::{json_values, unpack};
use crate::trace::sls;

const MILLI_PER_GPU: u64 = 1000;
/// What a spreadsheet calls its last row.
const NAMES_OF_SUMS: [&str; 3] = ["total", "totals", "sum"];
const USUAL_HEADER: &str = "name,cpus,memory_mib,gpus";
/// How much of a wrong header an error repeats.
const CHARACTERS_QUOTED: usize = 80;

/// A column that may be left out, so that a wrong name for it would go unnoticed.
struct OptionalColumn {
    /// The names under which it is read. The first is the usual one.
    names: &'static [&'static str],
    /// A column whose name has one of these in it was probably meant for this one.
    look_alikes: &'static [&'static str],
}

const MEMORY: OptionalColumn =
    OptionalColumn { names: &["memory_mib"], look_alikes: &["mem", "ram", "mib", "gib"] };
const GPUS: OptionalColumn =
    OptionalColumn { names: &["gpus", "gpu"], look_alikes: &["gpu", "gres"] };

/// Reads a list of nodes in any of the formats, gzipped or not.
pub fn read_nodes(file: &[u8]) -> Result<Vec<NodeSpec>, Invalid> {
    let text = unpack(file)?;
    let mut nodes = match text.trim_start().chars().next() {
        Some('[') => from_list(&text)?,
        Some('{') => from_racks(&text)?,
        _ => from_table(&text)?,
    };
    if nodes.is_empty() {
        return Err(invalid!("it lists no node that is up"));
    }
    if nodes.iter().all(|node| node.resources.amount.is_zero()) {
        return Err(invalid!("none of its nodes has any `cpus`, `memory_mib` or `gpus`; add them"));
    }
    let mut names = HashSet::new();
    for (node, number) in nodes.iter_mut().zip(1..) {
        if node.name.is_empty() {
            node.name = format!("node{number}").into();
        }
        check_node(node)?;
        let is_new = names.insert(node.name.clone());
        if !is_new {
            return Err(invalid!("node {:?} is listed twice; remove one", node.name));
        }
    }
    Ok(nodes)
}

fn check_node(node: &NodeSpec) -> Result<(), Invalid> {
    let name = &node.name;
    if NAMES_OF_SUMS.contains(&name.trim_end_matches(':').to_lowercase().as_str()) {
        return Err(invalid!("the row {name:?} looks like a sum and not a node; remove it"));
    }
    if node.resources.amount.gpu_milli > MILLI_PER_GPU * limits::NODE_GPUS {
        return Err(invalid!("node {name:?} has over {} GPUs; split it", limits::NODE_GPUS));
    }
    Ok(())
}

fn from_table(text: &str) -> Result<Vec<NodeSpec>, Invalid> {
    let Some(table) = Table::with_any(text, &["cpus", "cpu_milli"]) else {
        let first_line = text.trim_start().lines().next().unwrap_or_default();
        let start: String = first_line.chars().take(CHARACTERS_QUOTED).collect();
        return Err(invalid!(
            "it starts with {start:?}, and has no header with a column `cpus`; use one such as \
             `{USUAL_HEADER}`"
        ));
    };
    MEMORY.check_not_misnamed(&table)?;
    GPUS.check_not_misnamed(&table)?;
    table.rows().map(|row| node_of(&row?)).collect()
}

impl OptionalColumn {
    fn check_not_misnamed(&self, table: &Table) -> Result<(), Invalid> {
        if self.names.iter().any(|name| table.has(name)) {
            return Ok(());
        }
        let looks_alike =
            |column: &&String| self.look_alikes.iter().any(|part| column.contains(part));
        match table.columns().iter().find(looks_alike) {
            Some(column) => Err(invalid!(
                "its column {column:?} is not one that is read; call it `{}`, or remove it",
                self.names[0]
            )),
            None => Ok(()),
        }
    }
}

fn node_of(row: &Row) -> Result<NodeSpec, Invalid> {
    let cpus = row.optional::<Milli>(&["cpus"])?.map(|cpus| cpus.0);
    let amount = Amount {
        cpu_milli: row.required(row.count(&["cpu_milli"])?.or(cpus), "CPU count")?,
        memory_mib: row.count(MEMORY.names)?.unwrap_or(0),
        gpu_milli: row.count(GPUS.names)?.unwrap_or(0) * MILLI_PER_GPU,
    };
    let model = row.text(&["model"]).map(|model| (GPU_MODEL_LABEL.into(), model.into()));
    Ok(NodeSpec {
        name: row.text(&["sn", "name"]).unwrap_or_default().into(),
        rack: row.text(&["rack"]).map(Name::from),
        resources: amount.into(),
        labels: model.into_iter().collect(),
        ..NodeSpec::default()
    })
}

/// A node as `rota nodes --json` prints it, or with its resources as fields of its own.
#[derive(Deserialize)]
struct ListedNode {
    #[serde(default)]
    name: Name,
    #[serde(default)]
    state: NodeState,
    rack: Option<Name>,
    total: Option<ResourcesView>,
    #[serde(default)]
    labels: BTreeMap<Name, Name>,
    #[serde(flatten)]
    own: ResourcesView,
}

fn from_list(text: &str) -> Result<Vec<NodeSpec>, Invalid> {
    let up =
        json_values::<ListedNode>(text)?.into_iter().filter(|node| node.state == NodeState::Up);
    let spec = |node: ListedNode| NodeSpec {
        name: node.name,
        rack: node.rack,
        resources: node.total.unwrap_or(node.own).amount().into(),
        labels: node.labels,
        ..NodeSpec::default()
    };
    Ok(up.map(spec).collect())
}

#[derive(Deserialize)]
struct SlsRack {
    rack: Option<Name>,
    nodes: Vec<SlsNode>,
}

#[derive(Deserialize)]
struct SlsNode {
    #[serde(default)]
    node: Name,
    #[serde(alias = "cpus")]
    vcores: Option<Milli>,
    #[serde(rename = "memory-mb", alias = "memory_mib")]
    memory_mib: Option<u64>,
}

fn from_racks(text: &str) -> Result<Vec<NodeSpec>, Invalid> {
    let mut specs = Vec::new();
    for rack in json_values::<SlsRack>(text)? {
        for node in rack.nodes {
            let amount = Amount {
                cpu_milli: node.vcores.map_or(sls::DEFAULT_NODE.cpu_milli, |cpus| cpus.0),
                memory_mib: node.memory_mib.unwrap_or(sls::DEFAULT_NODE.memory_mib),
                gpu_milli: 0,
            };
            specs.push(NodeSpec {
                name: node.node,
                rack: rack.rack.clone(),
                resources: amount.into(),
                ..NodeSpec::default()
            });
        }
    }
    Ok(specs)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_header_is_named() {
        for (file, saying) in [
            ("name,cores,memory_mib\na,4,900", "starts with \"name,cores,memory_mib\""),
            (
                "name,cpus,Memory\na,4,900",
                "\"memory\" is not one that is read; call it `memory_mib`",
            ),
            ("name,cpus,num_gpus\na,4,2", "\"num_gpus\" is not one that is read; call it `gpus`"),
            (r#"[{"name": "a", "cores": 4}]"#, "none of its nodes has any `cpus`"),
        ] {
            let error = read_nodes(file.as_bytes()).unwrap_err().0;
            assert!(error.contains(saying), "{error}");
        }
        let nodes = read_nodes(b"name,cpus,gpus,gpu_vendor,owner\na,4,2,amd,lab").unwrap();
        assert_eq!(nodes[0].resources.amount, Amount { gpu_milli: 2000, ..Amount::cpus(4) });
    }
}
