//! Making a job with the cluster at hand: choosing its partition, and finding its parents.

use std::ffi::OsString;

use rota_client::{Client, NodeView};
use rota_model::Name;
use rota_model::config::DEFAULT_POOL;
use rota_model::job::Submission;
use rota_model::view::PoolView;
use rota_protocol::calls::CheckJob;

use super::dependencies::resolve_members;
use super::submission::{Draft, ScriptOutput};
use crate::cluster::{has_labels, partitions};
use crate::options::Options;

/// The options whose meaning can depend on the nodes. Without any, the nodes are not listed.
#[rustfmt::skip]
const ABOUT_NODES: [&str; 12] = [
    "exclusive", "mem", "constraint", "nodelist", "nodefile", "nodes", "gres", "gpus",
    "gpus-per-node", "ntasks-per-gpu", "licenses", "mincpus",
];

/// The job that runs `script` under these options. `words` are the script's name and arguments.
///
/// Of several partitions, it gets the first that takes it. Those where nothing waits come first.
pub(crate) async fn prepare(
    options: &Options,
    script: &[u8],
    words: Vec<OsString>,
    output: ScriptOutput,
    client: &mut Client,
) -> anyhow::Result<Submission> {
    let draft = Draft { options, script, words, output };
    let mut names: Vec<Name> = options.items("partition").into_iter().map(Name::from).collect();
    let needs_nodes = ABOUT_NODES.iter().any(|name| options.is_set(name));
    let pools = if needs_nodes || names.len() > 1 { partitions(client).await? } else { Vec::new() };
    let nodes = if needs_nodes { client.nodes().await? } else { Vec::new() };
    let find_pool = |name: &str| pools.iter().find(|pool| pool.name == name);
    let build = |name: Option<&Name>| {
        let pool = find_pool(name.map_or(DEFAULT_POOL, Name::as_str));
        draft.submission(name.cloned(), Some(&nodes_of(pool, &nodes)))
    };

    names.sort_by_key(|name| find_pool(name).is_none_or(|pool| pool.demand != pool.used));
    let mut job = build(names.first())?;
    if names.len() > 1 && client.call(CheckJob { job: job.clone() }).await.is_err() {
        // If none takes it, the first one's refusal is the one that the user sees.
        for name in &names[1..] {
            let other = build(Some(name))?;
            if client.call(CheckJob { job: other.clone() }).await.is_ok() {
                job = other;
                break;
            }
        }
    }
    resolve_members(&mut job.spec, client).await?;
    Ok(job)
}

fn nodes_of(pool: Option<&PoolView>, nodes: &[NodeView]) -> Vec<NodeView> {
    let belongs = |node: &&NodeView| pool.is_none_or(|pool| has_labels(node, &pool.require));
    nodes.iter().filter(belongs).cloned().collect()
}
