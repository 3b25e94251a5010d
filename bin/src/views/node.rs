//! `rota node show`.

use rota_client::Client;
use rota_model::live::{GpuUse, NodeUse};
use rota_model::view::NodeView;
use rota_model::{Name, Resources};
use rota_protocol::calls::{ListNodes, MeasureNode};
use rota_protocol::failure;
use serde::Serialize;

use super::top::{memory_against, size, task_table};
use crate::output::{Facts, Listing, or_dash, table};

// The arguments of `rota node show`.
#[derive(clap::Args)]
pub(crate) struct ShowNode {
    #[arg(value_name = "NAME")]
    node: Name,
    #[command(flatten)]
    listing: Listing,
}

/// A node as its manager knows it, and as it describes itself now.
#[derive(Serialize)]
struct Shown {
    #[serde(flatten)]
    view: NodeView,
    #[serde(flatten)]
    live: Option<NodeUse>,
    /// Why the node could not be asked, if it could not.
    not_measured_because: Option<String>,
}

impl ShowNode {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let mut client = Client::from_env()?;
        let node = self.node;
        let fetch = async || {
            let query = ListNodes { only: Some(node.clone()), limit: 1, ..ListNodes::default() };
            let missing = || failure!(NotFound, "there is no node {node:?}; see `rota nodes`");
            let view = client.call(query).await?.pop().ok_or_else(missing)?;
            let live = client.call(MeasureNode { node: node.clone() }).await;
            let not_measured_because = live.as_ref().err().map(|failure| failure.message.clone());
            Ok(Shown { view, live: live.ok(), not_measured_because })
        };
        self.listing.show(fetch, describe).await
    }
}

fn describe(Shown { view, live, not_measured_because }: &Shown) -> String {
    let mut facts = Facts::default();
    facts.add("node", &view.name);
    facts.add("state", view.state);
    facts.add_if_some("reason", view.reason.as_ref());
    let health = |is_healthy| if is_healthy { "its check passes" } else { "its check fails" };
    facts.add("health", view.healthy.map_or("it has no check", health));
    facts.add_if_some("warning", view.warning.as_ref());
    facts.add("version", or_dash(view.version.as_ref()));
    facts.add("rack", &view.rack);
    for (label, part) in [("has", &view.total), ("granted", &view.used)] {
        facts.add(label, Resources { amount: part.amount(), named: part.named.clone() });
    }
    facts.add_if_some(
        "labels",
        list(view.labels.iter().map(|(key, value)| format!("{key}={value}"))),
    );
    facts.add("offers", or_dash(list(view.offers.iter().map(describe_offer))));
    facts.add_if_some("not measured", not_measured_because.as_ref());
    let Some(live) = live else { return facts.into_table() };

    facts.add("containment", format!("{} ({})", live.containment, live.containment_detail));
    facts.add("enforces", live.enforces.join(", "));
    facts.add_if_some("not pinned", live.not_pinned_because.as_ref());
    facts.add_if_some("load", live.load_average);
    facts.add_if_some("available", live.available_memory_mib.map(size));
    let mut sections = vec![facts.into_table()];
    if !live.gpus.is_empty() {
        let rows = live.gpus.iter().zip(0..).map(|(gpu, index)| gpu_row(gpu, index, live));
        sections.push(table(["GPU", "MODEL", "BUSY", "MEMORY", "TASKS", "ID"], rows));
    }
    if !live.tasks.is_empty() {
        sections.push(task_table(live.tasks.iter()));
    }
    sections.join("\n\n")
}

fn describe_offer((name, kind): (&Name, &Name)) -> String {
    if kind == rota_model::node::OFFERED { name.to_string() } else { format!("{name} ({kind})") }
}

fn gpu_row(gpu: &GpuUse, index: u32, node: &NodeUse) -> [String; 6] {
    let holders = node.tasks.iter().filter(|task| task.gpu_indexes.contains(&index));
    [
        index.to_string(),
        or_dash(gpu.model.as_ref()),
        or_dash(gpu.percent.map(|percent| format!("{percent}%"))),
        or_dash(gpu.memory_mib.map(|used| memory_against(used, gpu.total_memory_mib.unwrap_or(0)))),
        or_dash(list(holders.map(|task| format!("{}.{}", task.job, task.task)))),
        gpu.id.clone(),
    ]
}

/// `None` if there are no items.
fn list(items: impl Iterator<Item = String>) -> Option<String> {
    items.reduce(|earlier, next| format!("{earlier}, {next}"))
}
