//! `scancel` and `scontrol`.

use rota_client::Client;
use rota_model::invalid;
use rota_protocol::calls::{Action, Control, ListPools};

use crate::listing::{self, Row};
use crate::options::{Options, command, own_arguments};
use crate::{print, units};

fn words(options: &Options) -> Vec<String> {
    options.words().iter().map(|word| word.to_string_lossy().into_owned()).collect()
}

async fn act(client: &mut Client, ids: &[String], action: Action) -> anyhow::Result<()> {
    let mut outcome = Ok(());
    for id in ids.iter().flat_map(|word| word.split_terminator(',')) {
        let (job, task) = units::job_id(id)?;
        outcome = outcome.and(client.call(Control { job, task, action }).await);
    }
    Ok(outcome?)
}

pub(crate) async fn scancel() -> anyhow::Result<()> {
    let options = Options::parse(
        command(
            "scancel",
            "signal/s name/n user/u partition/p clusters/M",
            "batch/b full/f quiet/Q",
        ),
        own_arguments(),
    )?;
    let (mut client, mut ids) = (Client::from_env()?, words(&options));
    if ["name", "user", "partition"].iter().any(|filter| options.text(filter).is_some()) {
        let chosen = listing::jobs(
            &mut client,
            &options,
            &ids.iter().map(String::as_str).collect::<Vec<_>>(),
            false,
        )
        .await?;
        ids = if ids.is_empty() {
            chosen.iter().map(|job| job.id.to_string()).collect()
        } else {
            ids.into_iter()
                .filter(|id| {
                    chosen.iter().any(|job| units::job_id(id).is_ok_and(|it| it.0 == job.id))
                })
                .collect()
        };
    } else if ids.is_empty() {
        return Err(invalid!("give a job's id, --name or --user").into());
    }
    let actions =
        match options.read("signal", units::signal)?.filter(|&signal| signal != nix::libc::SIGKILL)
        {
            None => vec![Action::Cancel],
            Some(signal) if options.is_set("full") => {
                vec![Action::SignalSteps(signal), Action::Signal(signal)]
            }
            Some(signal) if options.is_set("batch") => vec![Action::Signal(signal)],
            Some(signal) => vec![Action::SignalSteps(signal)],
        };
    for action in actions {
        act(&mut client, &ids, action)
            .await
            .or_else(|error| if options.is_set("quiet") { Ok(()) } else { Err(error) })?;
    }
    Ok(())
}

pub(crate) async fn scontrol() -> anyhow::Result<()> {
    let options = Options::parse(command("scontrol", "clusters/M", "oneliner/o"), own_arguments())?;
    let (words, mut client) = (words(&options), Client::from_env()?);
    let lower: Vec<_> = words.iter().map(|word| word.to_lowercase()).collect();
    let separator = if options.is_set("oneliner") { " " } else { "\n   " };
    match &lower.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["hold", _, ..] => act(&mut client, &words[1..], Action::Hold).await,
        ["release", _, ..] => act(&mut client, &words[1..], Action::Release).await,
        ["requeue", _, ..] => act(&mut client, &words[1..], Action::Requeue).await,
        ["show", "config"] => {
            let config: rota_model::config::Config =
                client.call(rota_protocol::calls::ShowConfig {}).await?.parse()?;
            let (age, size) = (config.keep_jobs.0.as_secs(), rota_model::limits::ARRAY_TASKS);
            print(format!(
                "ClusterName = rota\nKillWait = {} sec\nMaxArraySize = {size}\nMinJobAge = {age} sec",
                config.kill_grace.0.as_secs()
            ))
        }
        ["show", "hostname" | "hostnames", ..] => {
            let list = words
                .get(2)
                .cloned()
                .or_else(|| std::env::var("SLURM_JOB_NODELIST").ok())
                .unwrap_or_default();
            print(units::host_list(&list)?.join("\n"))
        }
        ["show", "partition" | "partitions", ..] => {
            let pools = listing::partitions(client.call(ListPools {}).await?);
            pools.iter().filter(|&pool| words.get(2).is_none_or(|name| name == pool)).try_for_each(
                |pool| {
                    print(format!(
                        "PartitionName={pool}{separator}Default={} State=UP\n",
                        if pool == "default" { "YES" } else { "NO" }
                    ))
                },
            )
        }
        ["show", "job" | "jobs", ids @ ..] => {
            let jobs = listing::jobs(&mut client, &options, ids, !ids.is_empty()).await?;
            if jobs.is_empty() && !ids.is_empty() {
                anyhow::bail!("Invalid job id specified");
            }
            listing::rows(&mut client, jobs, ids, false)
                .await?
                .iter()
                .try_for_each(|row| print(describe(row).join(separator) + "\n"))
        }
        _ => Err(invalid!(
            "scontrol {} is not supported; use show, hold, release or requeue",
            words.join(" ")
        )
        .into()),
    }
}

fn describe(row: &Row) -> Vec<String> {
    let lines = [
        "JobId=jobid JobName=jobname",
        "UserId=user Account=account",
        "JobState=state Reason=reason ExitCode=exitcode",
        "RunTime=elapsed TimeLimit=timelimit",
        "SubmitTime=submit StartTime=start EndTime=end",
        "Partition=partition NodeList=nodelist NumCPUs=ncpus",
    ];
    let fill = |pair: &str| {
        pair.split_once('=')
            .map(|(label, field)| format!("{label}={}", row.field(field).unwrap_or_default()))
    };
    lines.map(|line| line.split(' ').filter_map(fill).collect::<Vec<_>>().join(" ")).to_vec()
}
