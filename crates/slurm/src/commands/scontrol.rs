//! `scontrol`: shows jobs, partitions, hosts and settings, and holds, releases or requeues jobs.

use anyhow::bail;
use rota_client::Client;
use rota_model::config::{Config, DEFAULT_POOL};
use rota_model::{invalid, limits};
use rota_protocol::calls::{Action, ShowConfig};

use super::scancel::act_on_each;
use crate::listing::{Row, Selection, partitions};
use crate::options::{Options, Syntax};
use crate::process::{own_arguments, print, variable};
use crate::units;

const SYNTAX: Syntax = Syntax { with_value: &["clusters/M"], switches: &["oneliner/o"] };

/// The lines of `show job`. Each item is a label, and the field that it shows.
const JOB_LINES: &[&[(&str, &str)]] = &[
    &[("JobId", "jobid"), ("JobName", "jobname")],
    &[("UserId", "user"), ("Account", "account")],
    &[("JobState", "state"), ("Reason", "reason"), ("ExitCode", "exitcode")],
    &[("RunTime", "elapsed"), ("TimeLimit", "timelimit")],
    &[("SubmitTime", "submit"), ("StartTime", "start"), ("EndTime", "end")],
    &[("Partition", "partition"), ("NodeList", "nodelist"), ("NumCPUs", "ncpus")],
];

pub(crate) async fn run() -> anyhow::Result<()> {
    let options = SYNTAX.parse("scontrol", own_arguments())?;
    let client = &mut Client::from_env()?;
    let words = options.text_words();
    let lower_case: Vec<_> = words.iter().map(|word| word.to_lowercase()).collect();
    let keywords: Vec<_> = lower_case.iter().map(String::as_str).collect();
    // What follows `show THING`, in its own case.
    let name = words.get(2).map(String::as_str);
    match &keywords[..] {
        ["hold", _, ..] => act_on_each(client, &words[1..], Action::Hold).await,
        ["release", _, ..] => act_on_each(client, &words[1..], Action::Release).await,
        ["requeue", _, ..] => act_on_each(client, &words[1..], Action::Requeue).await,
        ["show", "config"] => show_config(client).await,
        ["show", "hostname" | "hostnames", ..] => show_hosts(name),
        ["show", "partition" | "partitions", ..] => show_partitions(client, &options, name).await,
        ["show", "job" | "jobs", ids @ ..] => show_jobs(client, &options, ids).await,
        _ => bail!(invalid!(
            "scontrol {} is not supported; use show, hold, release or requeue",
            words.join(" ")
        )),
    }
}

/// What comes between the lines that describe one thing.
fn line_break(options: &Options) -> &'static str {
    if options.is_set("oneliner") { " " } else { "\n   " }
}

async fn show_config(client: &mut Client) -> anyhow::Result<()> {
    let config: Config = client.call(ShowConfig {}).await?.parse()?;
    print("ClusterName = rota")?;
    print(format!("KillWait = {} sec", config.kill_grace.0.as_secs()))?;
    print(format!("MaxArraySize = {}", limits::ARRAY_TASKS))?;
    print(format!("MinJobAge = {} sec", config.keep_jobs.0.as_secs()))
}

/// Prints each host of a list, or with none, of the job that this process is part of.
fn show_hosts(list: Option<&str>) -> anyhow::Result<()> {
    let own_hosts = variable("SLURM_JOB_NODELIST");
    print(units::host_list(list.unwrap_or(&own_hosts))?.join("\n"))
}

async fn show_partitions(
    client: &mut Client,
    options: &Options,
    only: Option<&str>,
) -> anyhow::Result<()> {
    let line_break = line_break(options);
    for pool in partitions(client).await? {
        if only.is_none_or(|name| name == pool) {
            let is_default = if pool == DEFAULT_POOL { "YES" } else { "NO" };
            print(format!("PartitionName={pool}{line_break}Default={is_default} State=UP\n"))?;
        }
    }
    Ok(())
}

/// Describes the jobs with these ids, or with none, all that have not ended.
async fn show_jobs(client: &mut Client, options: &Options, ids: &[&str]) -> anyhow::Result<()> {
    let mut selection = Selection::new(options, ids)?;
    selection.includes_ended = selection.has_ids();
    let jobs = selection.jobs(client).await?;
    if jobs.is_empty() && selection.has_ids() {
        bail!("Invalid job id specified");
    }
    let row_per_task = false;
    for row in selection.rows(client, jobs, row_per_task).await? {
        let lines: Vec<_> = JOB_LINES.iter().map(|items| job_line(&row, items)).collect();
        print(lines.join(line_break(options)) + "\n")?;
    }
    Ok(())
}

fn job_line(row: &Row, items: &[(&str, &str)]) -> String {
    let describe = |&(label, field)| format!("{label}={}", row.field(field).unwrap_or_default());
    items.iter().map(describe).collect::<Vec<_>>().join(" ")
}
