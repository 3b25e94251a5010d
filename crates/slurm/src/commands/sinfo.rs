//! `sinfo`: lists partitions and their nodes. Every partition has every node.

use std::collections::BTreeMap;

use rota_client::{Client, NodeState, NodeView};
use rota_model::Invalid;
use rota_model::config::DEFAULT_POOL;

use crate::format::fill;
use crate::listing::partitions;
use crate::options::Syntax;
use crate::process::{own_arguments, print};

const SYNTAX: Syntax = Syntax {
    with_value: &["format/o", "partition/p", "clusters/M"],
    switches: &["noheader/h", "Node/N", "all/a"],
};
const DEFAULT_FORMAT: &str = "%9P %.5a %.6D %.6t %N";

pub(crate) async fn run() -> anyhow::Result<()> {
    let options = SYNTAX.parse("sinfo", own_arguments())?;
    let mut client = Client::from_env()?;
    let mut pools = partitions(&mut client).await?;
    let wanted = options.list("partition");
    pools.retain(|pool| wanted.is_empty() || wanted.contains(&pool.as_str()));
    let nodes = client.nodes().await?;

    let format = options.text("format").unwrap_or(DEFAULT_FORMAT);
    // Even unprinted, the header shows whether the format is good.
    let header = fill(format, |letter| heading(letter).map(str::to_owned))?;
    if !options.is_set("noheader") {
        print(header)?;
    }
    for pool in pools {
        for line in lines(format, &pool, &nodes, options.is_set("Node"))? {
            print(line)?;
        }
    }
    Ok(())
}

/// The lines for one partition. Nodes that the format does not tell apart share one, unless it must
/// be a `line_per_node`.
fn lines(
    format: &str,
    pool: &str,
    nodes: &[NodeView],
    line_per_node: bool,
) -> Result<Vec<String>, Invalid> {
    let line =
        |node: &NodeView, names: &[&str]| fill(format, |letter| value(letter, pool, node, names));
    if nodes.is_empty() {
        return Ok(vec![line(&NodeView::default(), &[])?]);
    }
    let mut groups = BTreeMap::<_, Vec<&NodeView>>::new();
    for node in nodes {
        let without_name = line(node, &[""])?;
        let key = (without_name, line_per_node.then_some(&node.name));
        groups.entry(key).or_default().push(node);
    }
    let mut lines = Vec::new();
    for group in groups.into_values() {
        let names: Vec<_> = group.iter().map(|node| node.name.as_str()).collect();
        lines.push(line(group[0], &names)?);
    }
    Ok(lines)
}

fn heading(letter: char) -> Option<&'static str> {
    Some(match letter {
        'P' | 'R' => "PARTITION",
        'a' => "AVAIL",
        'D' => "NODES",
        't' | 'T' => "STATE",
        'N' => "NODELIST",
        'n' => "HOSTNAMES",
        'c' => "CPUS",
        'm' => "MEMORY",
        'G' => "GRES",
        _ => return None,
    })
}

/// What a letter shows for the nodes with these `names`, of which `node` is the first.
fn value(letter: char, pool: &str, node: &NodeView, names: &[&str]) -> Option<String> {
    Some(match letter {
        'P' if pool == DEFAULT_POOL => format!("{pool}*"),
        'P' | 'R' => pool.to_owned(),
        'a' => "up".to_owned(),
        'D' => names.len().to_string(),
        't' | 'T' => node_state(node).to_owned(),
        'N' => names.join(","),
        'n' => node.name.to_string(),
        'c' => node.total.cpus.to_string(),
        'm' => node.total.memory_mib.to_string(),
        'G' => format!("gpu:{}", node.total.gpus),
        _ => return None,
    })
}

fn node_state(node: &NodeView) -> &'static str {
    match node.state {
        NodeState::Up if node.used.cpus.0 == 0 => "idle",
        NodeState::Up if node.used.cpus < node.total.cpus => "mix",
        NodeState::Up => "alloc",
        NodeState::Draining => "drain",
        _ => "down",
    }
}
