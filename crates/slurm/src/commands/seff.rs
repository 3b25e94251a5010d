//! `seff`: how much a job used of the CPUs and the memory that it had.

use anyhow::ensure;
use rota_client::Client;
use rota_model::invalid;

use crate::cluster::CLUSTER_NAME;
use crate::format::duration;
use crate::listing::{Detail, Row, Selection};
use crate::options::Syntax;
use crate::process::print;

const SYNTAX: Syntax = Syntax { with_value: &[], switches: &[] };

pub(crate) async fn run() -> anyhow::Result<()> {
    let options = SYNTAX.parse_own("seff", &[])?;
    let ids = options.text_words();
    if ids.is_empty() {
        return Err(invalid!("give a job's id").into());
    }
    let mut client = Client::from_env()?;
    let mut selection = Selection::new(&options, &ids)?;
    selection.includes_ended = true;
    let jobs = selection.jobs(&mut client).await?;
    let rows = selection.rows(&mut client, jobs, Detail::default()).await?;
    ensure!(!rows.is_empty(), "there is no job {}; see `sacct`", ids.join(","));
    let reports: Vec<_> =
        rows.iter().map(|row| [describe(row), efficiency(row)].concat().join("\n")).collect();
    print(reports.join("\n\n"))
}

fn describe(row: &Row) -> Vec<String> {
    let mut lines = vec![format!("Job ID: {}", row.raw_id())];
    lines.extend(row.indexes.as_ref().map(|_| format!("Array Job ID: {}", row.id())));
    lines.push(format!("Cluster: {CLUSTER_NAME}"));
    let group = row.owner().map(|(_, group)| group.name).unwrap_or_default();
    lines.push(format!("User/Group: {}/{group}", row.job.user));
    let state = row.state().long;
    lines.push(match row.ended_at() {
        Some(_) => format!("State: {state} (exit code {})", row.exit_status().0),
        None => format!("State: {state}"),
    });
    if row.cpus() == 1 {
        lines.push("Cores: 1".to_owned());
    } else {
        lines.push(format!("Nodes: {}", row.node_count()));
        lines.push(format!("Cores per node: {}", row.cpus() / row.node_count().max(1)));
    }
    lines
}

fn efficiency(row: &Row) -> Vec<String> {
    if row.started_at().is_none() {
        return vec![format!(
            "Efficiency not available for jobs in the {} state.",
            row.state().long
        )];
    }
    let core_s = row.elapsed_s() * row.cpus() as f64;
    let used_mib = row.max_rss_mib().unwrap_or(0);
    let mut lines = vec![
        format!("CPU Utilized: {}", duration(row.cpu_s())),
        format!(
            "CPU Efficiency: {} of {} core-walltime",
            percent(row.cpu_s(), core_s),
            duration(core_s)
        ),
        format!("Job Wall-clock time: {}", duration(row.elapsed_s())),
        format!("Memory Utilized: {}", size(used_mib)),
        format!(
            "Memory Efficiency: {} of {}",
            percent(used_mib as f64, row.memory_mib() as f64),
            size(row.memory_mib())
        ),
    ];
    if row.ended_at().is_none() {
        lines.push("WARNING: the job still runs, so these figures will change.".to_owned());
    }
    lines
}

fn percent(part: f64, whole: f64) -> String {
    format!("{:.2}%", if whole > 0.0 { 100.0 * part / whole } else { 0.0 })
}

fn size(mib: u64) -> String {
    if mib < 1024 {
        format!("{:.2} MB", mib as f64)
    } else {
        format!("{:.2} GB", mib as f64 / 1024.0)
    }
}
