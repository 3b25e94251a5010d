//! `sinfo`: lists partitions and their nodes.

use std::collections::HashMap;
use std::rc::Rc;

use rota_client::{Client, NodeState, NodeView};
use rota_model::config::DEFAULT_POOL;
use rota_model::view::{PoolView, ResourcesView};

use crate::cluster::{CLUSTER_NAME, features, has_labels, partitions};
use crate::format::{self, NULL, host_list, host_order, short_duration};
use crate::listing::{Column, Layout};
use crate::options::{Options, Syntax};
use crate::process::print;
use crate::units::{self, MILLI_PER_UNIT};

#[rustfmt::skip]
const SYNTAX: Syntax = Syntax {
    with_value: &[
        "format/o", "Format/O", "sort/S", "partition/p", "nodes/n", "states/t", "clusters|cluster/M",
    ],
    switches: &[
        "noheader/h", "Node/N", "long/l", "summarize/s", "list-reasons/R", "dead/d", "responding/r",
        "exact/e", "all/a", "hide", "local", "noconvert",
    ],
};
const VARIABLES: [(&str, &str); 3] =
    [("SINFO_FORMAT", "format"), ("SINFO_PARTITION", "partition"), ("SINFO_SORT", "sort")];

/// The columns that sum a line's nodes up. Nodes that differ in any other get lines of their own.
const SUMS: &[&str] = &["Nodes", "NodeList", "NodeAI", "NodeAIOT", "CPUsState"];

#[rustfmt::skip]
static COLUMNS: &[Column<Line>] = &[
    Column("P", "Partition", "PARTITION", |line| {
        format!("{}{}", line.pool.name, if line.pool.name == DEFAULT_POOL { "*" } else { "" })
    }),
    Column("R", "PartitionName", "PARTITION", |line| line.pool.name.to_string()),
    Column("V", "Cluster", "CLUSTER", |_| CLUSTER_NAME.to_owned()),
    Column("a", "Available", "AVAIL", |_| "up".to_owned()),
    Column("l", "Time", "TIMELIMIT", |line| line.pool.max_time_s.map_or("infinite".to_owned(), short_duration)),
    Column("L", "DefaultTime", "DEFAULTTIME", |_| "n/a".to_owned()),
    Column("s", "Size", "JOB_SIZE", |_| "1-infinite".to_owned()),
    Column("r", "Root", "ROOT", |_| "no".to_owned()),
    Column("h", "OverSubscribe", "OVERSUBSCRIBE", |_| "NO".to_owned()),
    Column("g", "Groups", "GROUPS", |_| "all".to_owned()),
    Column("p", "PriorityTier", "PRIO_TIER", |line| line.pool.priority.to_string()),

    Column("D", "Nodes", "NODES", |line| line.nodes.len().to_string()),
    Column("N", "NodeList", "NODELIST", Line::names),
    Column("A", "NodeAI", "NODES(A/I)", |line| joined(&line.node_counts()[..2])),
    Column("F", "NodeAIOT", "NODES(A/I/O/T)", |line| joined(&line.node_counts())),
    Column("C", "CPUsState", "CPUS(A/I/O/T)", |line| joined(&line.cpu_counts())),

    Column("n", "NodeHost", "HOSTNAMES", |line| line.of_node(|node| node.name.to_string())),
    Column("o", "NodeAddr", "NODE_ADDR", |line| line.of_node(|node| node.name.to_string())),
    Column("t", "StateCompact", "STATE", |line| line.of_node(|node| state(node).0.to_owned())),
    Column("T", "StateLong", "STATE", |line| line.of_node(|node| state(node).1.to_owned())),
    Column("", "StateComplete", "STATECOMPLETE", |line| line.of_node(|node| state(node).1.to_owned())),
    Column("E", "Reason", "REASON", |line| line.of_node(|node| node.reason.clone().unwrap_or("none".to_owned()))),
    Column("u", "User", "USER", |_| "Unknown".to_owned()),
    Column("H", "TimeStamp", "TIMESTAMP", |_| "Unknown".to_owned()),
    Column("c", "CPUs", "CPUS", |line| line.of_node(|node| cpus(&node.total).to_string())),
    Column("X", "Sockets", "SOCKETS", |_| "1".to_owned()),
    Column("Y", "Cores", "CORES", |line| line.of_node(|node| cpus(&node.total).to_string())),
    Column("Z", "Threads", "THREADS", |_| "1".to_owned()),
    Column("z", "SocketCoreThread", "S:C:T", |line| line.of_node(|node| format!("1:{}:1", cpus(&node.total)))),
    Column("O", "CPUsLoad", "CPU_LOAD", |_| "N/A".to_owned()),
    Column("m", "Memory", "MEMORY", |line| line.of_node(|node| node.total.memory_mib.to_string())),
    Column("", "AllocMem", "ALLOCMEM", |line| line.of_node(|node| node.used.memory_mib.to_string())),
    Column("e", "FreeMem", "FREE_MEM", |line| {
        line.of_node(|node| node.total.memory_mib.saturating_sub(node.used.memory_mib).to_string())
    }),
    Column("d", "Disk", "TMP_DISK", |_| "0".to_owned()),
    Column("w", "Weight", "WEIGHT", |_| "1".to_owned()),
    Column("G", "Gres", "GRES", |line| line.of_node(|node| gres(&node.total))),
    Column("", "GresUsed", "GRES_USED", |line| line.of_node(|node| gres(&node.used))),
    Column("f", "Features", "AVAIL_FEATURES", |line| line.of_node(features_or_null)),
    Column("b", "features_act", "ACTIVE_FEATURES", |line| line.of_node(features_or_null)),
];

/// The nodes of one partition that a format does not tell apart.
struct Line {
    pool: Rc<PoolView>,
    nodes: Vec<Rc<NodeView>>,
}

pub(crate) async fn run() -> anyhow::Result<()> {
    let options = SYNTAX.parse_own("sinfo", &VARIABLES)?;
    let layout = Layout::read(&options, COLUMNS, default_format(&options))?;
    let mut client = Client::from_env()?;
    let mut pools = partitions(&mut client).await?;
    let wanted = options.list("partition");
    pools.retain(|pool| wanted.is_empty() || wanted.contains(&pool.name.as_str()));
    let mut nodes = client.nodes().await?;
    nodes.sort_by_cached_key(|node| host_order(&node.name));
    let all_count = nodes.len();
    let names = options.read("nodes", units::host_set)?;
    nodes.retain(|node| {
        is_wanted(&options, node)
            && names.as_ref().is_none_or(|names| names.contains(node.name.as_str()))
    });

    let line_per_node = options.is_set("Node");
    let lists_empty_pools = !line_per_node
        && !options.is_set("list-reasons")
        && (nodes.len() == all_count || layout.shows_any(&["Partition"]));
    let mut lines = group(&layout, pools, nodes, line_per_node);
    lines.retain(|line| lists_empty_pools || !line.nodes.is_empty());
    if line_per_node {
        lines.sort_by_cached_key(|line| host_order(&line.names()));
    }
    Layout::sort(&options, COLUMNS, &[], &mut lines)?;
    if !options.is_set("noheader") {
        if options.is_set("long") {
            print(format::date_line())?;
        }
        print(layout.header())?;
    }
    lines.iter().try_for_each(|line| print(layout.line(line)))
}

fn default_format(options: &Options) -> &'static str {
    match (options.is_set("Node"), options.is_set("long")) {
        _ if options.is_set("list-reasons") => "%20E %9u %19H %N",
        _ if options.is_set("summarize") => "%9P %.5a %.10l %.16F %N",
        (true, true) => "%12N %.6D %.9P %.11T %4c %.8z %.6m %.8d %.6w %.8f %20E",
        (true, false) => "%12N %.6D %.9P %6t",
        (false, true) => "%9P %.5a %.10l %.10s %.4r %.8h %.10g %.6D %.11T %N",
        (false, false) => "%9P %.5a %.10l %.6D %.6t %N",
    }
}

fn is_wanted(options: &Options, node: &NodeView) -> bool {
    let (short, long) = state(node);
    let is_named = |wanted: &&str| {
        let wanted = wanted.to_lowercase();
        wanted == "all"
            || wanted == short
            || long.starts_with(&wanted)
            || (wanted == "alloc" && short == "mix")
    };
    let states = options.list("states");
    let is_lost = node.state == NodeState::Lost;
    (states.is_empty() || states.iter().any(is_named))
        && (is_lost || !options.is_set("dead"))
        && (!is_lost || !options.is_set("responding"))
        && (node.state != NodeState::Up || !options.is_set("list-reasons"))
}

/// Puts nodes on one line if the layout shows the same values for them, even across partitions.
/// With `line_per_node` each has its own. A partition with no nodes still gets a line.
fn group(
    layout: &Layout<Line>,
    pools: Vec<PoolView>,
    nodes: Vec<NodeView>,
    line_per_node: bool,
) -> Vec<Line> {
    let nodes: Vec<_> = nodes.into_iter().map(Rc::new).collect();
    let mut lines = Vec::<Line>::new();
    let mut places = HashMap::new();
    for pool in pools.into_iter().map(Rc::new) {
        let mut own = nodes.iter().filter(|node| has_labels(node, &pool.require)).peekable();
        if own.peek().is_none() {
            lines.push(Line { pool: pool.clone(), nodes: Vec::new() });
        }
        for node in own {
            let alone = Line { pool: pool.clone(), nodes: vec![node.clone()] };
            let place = *places.entry(layout.values_but(SUMS, &alone)).or_insert(lines.len());
            match lines.get_mut(place) {
                Some(line) if !line_per_node => line.nodes.push(node.clone()),
                _ => lines.push(alone),
            }
        }
    }
    for line in &mut lines {
        line.nodes.sort_by_cached_key(|node| host_order(&node.name));
        line.nodes.dedup_by(|one, other| one.name == other.name);
    }
    lines
}

impl Line {
    /// What all of its nodes have in common.
    fn of_node(&self, value: fn(&NodeView) -> String) -> String {
        self.nodes.first().map_or("n/a".to_owned(), |node| value(node))
    }

    fn names(&self) -> String {
        host_list(&self.nodes.iter().map(|node| &node.name).collect::<Vec<_>>())
    }

    /// Allocated, idle, other, and in all.
    fn node_counts(&self) -> [u64; 4] {
        self.counts(|node| (u64::from(node.used.cpus.0 > 0), 1))
    }

    fn cpu_counts(&self) -> [u64; 4] {
        self.counts(|node| (cpus(&node.used), cpus(&node.total)))
    }

    fn counts(&self, used_and_total: fn(&NodeView) -> (u64, u64)) -> [u64; 4] {
        let [mut allocated, mut idle, mut other, mut all] = [0; 4];
        for node in &self.nodes {
            let (used, total) = used_and_total(node);
            let free = if node.state == NodeState::Up { &mut idle } else { &mut other };
            *free += total.saturating_sub(used);
            allocated += used;
            all += total;
        }
        [allocated, idle, other, all]
    }
}

fn joined(counts: &[u64]) -> String {
    counts.iter().map(u64::to_string).collect::<Vec<_>>().join("/")
}

pub(super) fn cpus(resources: &ResourcesView) -> u64 {
    resources.cpus.0.div_ceil(MILLI_PER_UNIT)
}

/// Slurm's short name for a node's state, and its long one.
pub(super) fn state(node: &NodeView) -> (&'static str, &'static str) {
    let is_idle = node.used.cpus.0 == 0;
    match node.state {
        NodeState::Up if is_idle => ("idle", "idle"),
        NodeState::Up if node.used.cpus < node.total.cpus => ("mix", "mixed"),
        NodeState::Up => ("alloc", "allocated"),
        NodeState::Draining if is_idle => ("drain", "drained"),
        NodeState::Draining => ("drng", "draining"),
        _ => ("down", "down"),
    }
}

pub(super) fn gres(resources: &ResourcesView) -> String {
    let gpus = (resources.gpus.0 > 0).then(|| format!("gpu:{}", resources.gpus));
    let named = resources.named.iter().map(|(name, count)| format!("{name}:{count}"));
    let items: Vec<_> = gpus.into_iter().chain(named).collect();
    if items.is_empty() { NULL.to_owned() } else { items.join(",") }
}

pub(super) fn features_or_null(node: &NodeView) -> String {
    Some(features(node)).filter(|features| !features.is_empty()).unwrap_or(NULL.to_owned())
}
