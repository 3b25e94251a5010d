//! `scontrol show`.

use anyhow::{bail, ensure};
use rota_client::{Client, NodeView};
use rota_model::config::{Config, DEFAULT_POOL};
use rota_model::view::PoolView;
use rota_model::{invalid, limits};
use rota_protocol::calls::ShowConfig;

use crate::cluster::{CLUSTER_NAME, has_labels, partitions};
use crate::commands::{sinfo, squeue};
use crate::format::{self, duration, host_list, host_order};
use crate::job::BATCH_TAG;
use crate::listing::{Detail, Part, Row, Selection};
use crate::options::Options;
use crate::process::{print, variable};
use crate::units;

/// Shows the things of one kind that have these names, or with none, all of them.
pub(super) async fn run(options: &Options, subject: &str, names: &[String]) -> anyhow::Result<()> {
    // `show job=12` is `show job 12`.
    let (subject, names) = match subject.split_once('=') {
        Some((subject, name)) => (subject, vec![name.to_owned()]),
        None => (subject, names.to_vec()),
    };
    let subject = subject.to_lowercase();
    let is = |keyword: &str| subject.len() >= 3 && keyword.starts_with(&subject);
    let line_break = if options.is_set("oneliner") { " " } else { "\n   " };
    let records = match () {
        () if is("hostnames") => return show_hosts(&names),
        () if is("hostlistsorted") => return fold_hosts(&names, !is("hostlist")),
        () if is("configuration") => return show_config().await,
        () if is("jobs") || is("jobid") => describe_jobs(options, &names, false).await?,
        () if is("steps") => describe_jobs(options, &names, true).await?,
        () if is("partitions") || is("partitionname") => describe_partitions(&names).await?,
        () if is("nodes") || is("nodename") => describe_nodes(&names).await?,
        () => bail!(invalid!(
            "scontrol show {subject} is not supported; use job, step, node, partition, config, \
             hostnames or hostlist"
        )),
    };
    let end = if options.is_set("oneliner") { "" } else { "\n" };
    for lines in records {
        print(lines.join(line_break).replace(is_unprintable, " ") + end)?;
    }
    Ok(())
}

fn is_unprintable(letter: char) -> bool {
    letter.is_control() && letter != '\n'
}

/// Prints each host of a list, or with none, of the job that this process is part of.
fn show_hosts(lists: &[String]) -> anyhow::Result<()> {
    let list = if lists.is_empty() { variable("SLURM_JOB_NODELIST") } else { lists.join(",") };
    ensure!(!list.is_empty(), "the list of hosts is empty; give one, or run this in a job");
    print(units::host_list(&list)?.join("\n"))
}

fn fold_hosts(lists: &[String], sorts: bool) -> anyhow::Result<()> {
    let mut hosts = units::host_list(&lists.join(","))?;
    if sorts {
        hosts.sort_by_cached_key(|host| host_order(host));
    }
    print(host_list(&hosts))
}

async fn show_config() -> anyhow::Result<()> {
    let config: Config = Client::from_env()?.call(ShowConfig {}).await?.parse()?;
    print(format!("ClusterName = {CLUSTER_NAME}"))?;
    print(format!("KillWait = {} sec", config.kill_grace.0.as_secs()))?;
    print(format!("MaxArraySize = {}", limits::ARRAY_TASKS))?;
    print(format!("MinJobAge = {} sec", config.keep_jobs.0.as_secs()))
}

async fn describe_jobs(
    options: &Options,
    ids: &[String],
    steps: bool,
) -> anyhow::Result<Vec<Vec<String>>> {
    let mut client = Client::from_env()?;
    let mut selection = Selection::new(options, ids)?;
    selection.includes_ended = !ids.is_empty();
    let jobs = selection.jobs(&mut client).await?;
    let detail = Detail { steps, command: !steps, ..Detail::default() };
    let rows = selection.rows(&mut client, jobs, detail).await?;
    ensure!(ids.is_empty() || !rows.is_empty(), "slurm_load_jobs error: Invalid job id specified");
    if !steps {
        return Ok(rows.iter().map(describe_job).collect());
    }
    let is_running_step =
        |row: &&Row| !matches!(row.part, Part::Allocation) && row.is_in(&["RUNNING"]);
    Ok(rows.iter().filter(is_running_step).map(describe_step).collect())
}

fn describe_job(row: &Row) -> Vec<String> {
    let value = |column| squeue::value(column, row).replace('\n', " ");
    let time = |time| format::time(time, "Unknown");
    let in_array = match &row.indexes {
        Some(indexes) => format!(" ArrayJobId={} ArrayTaskId={indexes}", row.job.id),
        None => String::new(),
    };
    let nodes = row.nodes();
    vec![
        format!("JobId={}{in_array} JobName={}", row.raw_id(), value("Name")),
        format!(
            "UserId={}({}) GroupId={}({})",
            row.job.user,
            value("UserID"),
            value("GroupName"),
            value("GroupID")
        ),
        format!(
            "Priority={} Nice={} Account={} QOS={}",
            row.priority(),
            row.nice(),
            value("Account"),
            value("QOS")
        ),
        format!(
            "JobState={} Reason={} Dependency={}",
            row.state().long,
            row.reason(),
            value("Dependency")
        ),
        format!(
            "Restarts={} BatchFlag={} ExitCode={}",
            row.restarts(),
            u8::from(row.job.tags.contains_key(BATCH_TAG)),
            row.exit_code()
        ),
        format!(
            "RunTime={} TimeLimit={}",
            duration(row.elapsed_s()),
            row.time_limit_s().map_or("UNLIMITED".to_owned(), duration)
        ),
        format!("SubmitTime={}", time(row.submitted_at())),
        format!(
            "StartTime={} EndTime={} Deadline={}",
            time(row.expected_start()),
            time(row.expected_end()),
            value("Deadline")
        ),
        format!("Partition={} Reservation={}", row.job.pool, value("Reservation")),
        format!(
            "NodeList={}",
            if nodes.is_empty() { format::NULL.to_owned() } else { host_list(&nodes) }
        ),
        format!("BatchHost={}", nodes.first().map_or(format::NULL, |node| node)),
        format!(
            "NumNodes={} NumCPUs={} NumTasks={} CPUs/Task={}",
            row.node_count(),
            row.cpus(),
            row.task_count(),
            value("cpus-per-task")
        ),
        format!("TRES={}", row.resources()),
        format!("MinMemoryNode={}", row.size(row.memory_mib() / row.node_count().max(1))),
        format!("Features={} Licenses={}", value("Feature"), value("Licenses")),
        format!("Command={}", value("Command")),
        format!("WorkDir={}", value("WorkDir")),
        format!("Comment={}", value("Comment")),
        format!("StdErr={}", value("STDERR")),
        format!("StdIn={}", value("STDIN")),
        format!("StdOut={}", value("STDOUT")),
    ]
}

fn describe_step(row: &Row) -> Vec<String> {
    vec![
        format!(
            "StepId={} UserId={} StartTime={}",
            row.id(),
            row.job.user,
            format::time(row.started_at(), "Unknown")
        ),
        format!(
            "State={} Partition={} NodeList={}",
            row.state().long,
            row.job.pool,
            host_list(&row.nodes())
        ),
        format!(
            "Nodes={} CPUs={} Tasks={} Name={}",
            row.node_count(),
            row.cpus(),
            row.task_count(),
            row.name()
        ),
    ]
}

/// The partitions, and the nodes in the order of their names.
async fn pools_and_nodes() -> anyhow::Result<(Vec<PoolView>, Vec<NodeView>)> {
    let mut client = Client::from_env()?;
    let mut nodes = client.nodes().await?;
    nodes.sort_by_cached_key(|node| host_order(&node.name));
    Ok((partitions(&mut client).await?, nodes))
}

async fn describe_partitions(names: &[String]) -> anyhow::Result<Vec<Vec<String>>> {
    let (mut pools, nodes) = pools_and_nodes().await?;
    pools.retain(|pool| names.is_empty() || names.iter().any(|name| *name == pool.name));
    ensure!(!pools.is_empty(), "Partition {} not found", names.join(","));
    let describe = |pool: &PoolView| {
        let own: Vec<_> = nodes.iter().filter(|node| has_labels(node, &pool.require)).collect();
        let hosts: Vec<_> = own.iter().map(|node| &node.name).collect();
        let cpus: u64 = own.iter().map(|node| sinfo::cpus(&node.total)).sum();
        let unlimited = || "UNLIMITED".to_owned();
        vec![
            format!("PartitionName={}", pool.name),
            format!("Default={} State=UP", if pool.name == DEFAULT_POOL { "YES" } else { "NO" }),
            format!(
                "MaxNodes=UNLIMITED MaxTime={}",
                pool.max_time_s.map_or_else(unlimited, duration)
            ),
            format!("Nodes={}", host_list(&hosts)),
            format!("TotalCPUs={cpus} TotalNodes={}", own.len()),
            format!(
                "MaxMemPerNode={}",
                pool.max_memory_mib.map_or_else(unlimited, |mib| mib.to_string())
            ),
        ]
    };
    Ok(pools.iter().map(describe).collect())
}

async fn describe_nodes(lists: &[String]) -> anyhow::Result<Vec<Vec<String>>> {
    let names = units::host_set(&lists.join(","))?;
    let (pools, mut nodes) = pools_and_nodes().await?;
    nodes.retain(|node| names.is_empty() || names.contains(node.name.as_str()));
    ensure!(names.is_empty() || !nodes.is_empty(), "Node {} not found", lists.join(","));
    let describe = |node: &NodeView| {
        let own = pools.iter().filter(|pool| has_labels(node, &pool.require));
        let features = sinfo::features_or_null(node);
        let mut lines = vec![
            format!("NodeName={}", node.name),
            format!("CPUAlloc={} CPUTot={}", sinfo::cpus(&node.used), sinfo::cpus(&node.total)),
            format!("AvailableFeatures={features}"),
            format!("ActiveFeatures={features}"),
            format!("Gres={}", sinfo::gres(&node.total)),
            format!("NodeAddr={0} NodeHostName={0}", node.name),
            format!("RealMemory={} AllocMem={}", node.total.memory_mib, node.used.memory_mib),
            format!("State={}", sinfo::state(node).1.to_uppercase()),
            format!(
                "Partitions={}",
                own.map(|pool| pool.name.as_str()).collect::<Vec<_>>().join(",")
            ),
        ];
        lines.extend(node.reason.as_ref().map(|reason| format!("Reason={reason}")));
        lines
    };
    Ok(nodes.iter().map(describe).collect())
}
