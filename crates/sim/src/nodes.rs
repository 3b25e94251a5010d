//! Lists of nodes: Alibaba's CSV, YARN's SLS topology, or JSON such as `rota nodes --json` prints.

use rota_model::node::{GPU_MODEL_LABEL, NodeSpec};
use rota_model::units::Milli;
use rota_model::view::{NodeState, ResourcesView};
use rota_model::{Amount, Invalid, Name, invalid, limits};
use serde::Deserialize;

use crate::table::Table;
use crate::trace::{json_values, unpack};

/// What SLS gives a node that names no size.
const SLS_NODE: Amount = Amount::cpus(10).with_memory_mib(10_240);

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
    let mut names = std::collections::HashSet::new();
    for (node, number) in nodes.iter_mut().zip(1..) {
        if node.name.is_empty() {
            node.name = format!("node{number}").into();
        }
        if ["total", "totals", "sum"]
            .contains(&node.name.trim_end_matches(':').to_lowercase().as_str())
        {
            return Err(invalid!(
                "the row {:?} looks like a sum and not a node; remove it",
                node.name
            ));
        }
        if !names.insert(node.name.clone())
            || node.resources.amount.gpu_milli > 1000 * limits::NODE_GPUS
        {
            return Err(invalid!(
                "node {:?} is listed twice, or has over {} GPUs",
                node.name,
                limits::NODE_GPUS
            ));
        }
    }
    Ok(nodes)
}

fn from_table(text: &str) -> Result<Vec<NodeSpec>, Invalid> {
    let table = Table::with_any(text, &["cpu_milli", "cpus"])
        .ok_or_else(|| invalid!("it has no header such as `name,cpus,memory_mib,gpus`"))?;
    let node = |row: Result<crate::table::Row, Invalid>| {
        let row = row?;
        let cpus =
            row.count(&["cpu_milli"])?.or(row.optional::<Milli>(&["cpus"])?.map(|cpus| cpus.0));
        let amount = Amount {
            cpu_milli: row.required(cpus, "CPU count")?,
            memory_mib: row.count(&["memory_mib"])?.unwrap_or(0),
            gpu_milli: row.count(&["gpu", "gpus"])?.unwrap_or(0).saturating_mul(1000),
        };
        Ok(NodeSpec {
            name: row.text(&["sn", "name"]).unwrap_or_default().into(),
            rack: row.text(&["rack"]).map(Name::from),
            resources: amount.into(),
            labels: row
                .text(&["model"])
                .map(|model| (GPU_MODEL_LABEL.into(), model.into()))
                .into_iter()
                .collect(),
            address: None,
        })
    };
    table.rows().map(node).collect()
}

fn from_list(text: &str) -> Result<Vec<NodeSpec>, Invalid> {
    #[derive(Deserialize)]
    struct Listed {
        #[serde(default)]
        name: Name,
        #[serde(default)]
        state: NodeState,
        rack: Option<Name>,
        total: Option<ResourcesView>,
        #[serde(default)]
        labels: std::collections::BTreeMap<Name, Name>,
        #[serde(flatten)]
        own: ResourcesView,
    }
    let listed: Vec<Listed> = serde_json::from_str(text).map_err(|error| invalid!("{error}"))?;
    let node = |Listed { name, rack, total, labels, own, .. }| NodeSpec {
        name,
        rack,
        resources: total.unwrap_or(own).amount().into(),
        labels,
        address: None,
    };
    Ok(listed.into_iter().filter(|node| node.state == NodeState::Up).map(node).collect())
}

fn from_racks(text: &str) -> Result<Vec<NodeSpec>, Invalid> {
    #[derive(Deserialize)]
    struct Rack {
        rack: Option<Name>,
        nodes: Vec<Node>,
    }
    #[derive(Deserialize)]
    struct Node {
        #[serde(default)]
        node: Name,
        #[serde(alias = "cpus")]
        vcores: Option<Milli>,
        #[serde(rename = "memory-mb", alias = "memory_mib")]
        memory_mib: Option<u64>,
    }
    let nodes = json_values::<Rack>(text)?.into_iter().flat_map(|Rack { rack, nodes }| {
        nodes.into_iter().map(move |Node { node, vcores, memory_mib }| {
            let cpu_milli = vcores.map_or(SLS_NODE.cpu_milli, |cpus| cpus.0);
            let amount = Amount {
                cpu_milli,
                memory_mib: memory_mib.unwrap_or(SLS_NODE.memory_mib),
                gpu_milli: 0,
            };
            NodeSpec {
                name: node,
                rack: rack.clone(),
                resources: amount.into(),
                ..NodeSpec::default()
            }
        })
    });
    Ok(nodes.collect())
}

/// One node of the SLS default size for each host.
pub(crate) fn sls_node(name: Name) -> NodeSpec {
    NodeSpec { name, resources: SLS_NODE.into(), ..NodeSpec::default() }
}
