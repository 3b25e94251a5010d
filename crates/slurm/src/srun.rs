//! `srun`: inside a job it runs steps in that job's allocation; outside, it makes a job that does.

use std::collections::HashMap;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::ensure;
use rota_client::Client;
use rota_client::attach::{Relay, feed_stdin, patient_client};
use rota_model::{JobId, TaskIndex, invalid};
use rota_protocol::agent::LogName;
use rota_protocol::calls::{GetAllocation, WaitForJob};

use crate::options::{Options, own_arguments};
use crate::sbatch;
use crate::shim::{self, Settings};

/// Set when this `srun` is the one for which its job was made, so its options have had their effect.
const WHOLE_JOB: &str = "ROTA_SRUN_JOB";
/// A step shares all that its job has.
const SIZES: &str = "cpus-per-task cpus-per-gpu mem mem-per-cpu mem-per-gpu gres gpus gpus-per-node gpus-per-task \
    licenses exclusive partition job-name account comment";
const POLL_PERIOD: Duration = Duration::from_millis(200);

pub(crate) async fn run() -> anyhow::Result<ExitCode> {
    let options = Options::for_job("srun", own_arguments())?;
    if options.words().is_empty() {
        return Err(invalid!("there is no command to run").into());
    }
    options.refuse("array wrap parsable wait", "by srun; use sbatch")?;
    let number = |name| std::env::var(name).ok()?.parse::<u64>().ok();
    let code = match (Settings::inherited(), number("ROTA_JOB_ID"), number("ROTA_TASK_ID")) {
        (Some(settings), Some(job), Some(task)) => {
            run_steps(&options, settings, JobId(job), task as TaskIndex).await?
        }
        _ => run_job(&options).await?,
    };
    Ok(ExitCode::from(code))
}

async fn run_job(options: &Options) -> anyhow::Result<u8> {
    let words = ["srun".into()].into_iter().chain(own_arguments()).collect();
    let script =
        format!("#!/usr/bin/env bash\n{WHOLE_JOB}=1 exec -a srun \"$ROTA_PROGRAM\" \"$@\"\n");
    let mut job = sbatch::submission(options, script.as_bytes(), words)?;
    if options.text("job-name").is_none() {
        job.spec.name = options.words()[0].to_string_lossy().into_owned();
    }
    shim::keep_output(&mut job.command);

    job.command.streams_input = true;
    let mut client = Client::from_env()?;
    sbatch::take_whole_nodes(options, &mut job.spec, &mut client).await?;
    let id = client.submit(job).await?;

    let follow = async {
        let (mut client, mut relay) = (patient_client()?, None::<Relay>);
        loop {
            let job = client.call(WaitForJob { job: id, timeout: POLL_PERIOD }).await?;
            if let Some((attempt, node)) =
                client.tasks(id, &[]).await?.pop().and_then(|task| Some((task.attempt, task.node?)))
            {
                relay.take_if(|relay| relay.log.attempt != attempt);
                let log = LogName { job: id, attempt, ..LogName::default() };
                relay
                    .get_or_insert_with(|| Relay::new(log, node, None))
                    .copy(&mut client, job.state.is_finished())
                    .await?;
            }
            if job.state.is_finished() {
                return anyhow::Ok(
                    job.exit_code
                        .map_or(1, |code| code as u8)
                        .max(u8::from(job.state != rota_client::State::Succeeded)),
                );
            }
        }
    };
    tokio::select! {
        code = follow => code,
        Err(failure) = feed_stdin(id, 0, &[(0, 0)], std::future::pending) => Err(failure.into()),
        _ = tokio::signal::ctrl_c() => Ok(client.cancel(id).await.map(|()| 130)?),
    }
}

async fn run_steps(
    options: &Options,
    job_settings: Settings,
    job: JobId,
    task: TaskIndex,
) -> anyhow::Result<u8> {
    if std::env::var_os(WHOLE_JOB).is_some() {
        options.warn_of_ignored("");
    } else {
        options.refuse(
            "time signal dependency exclude constraint hold reservation",
            "for a step; give it to sbatch",
        )?;
        options.warn_of_ignored(SIZES);
    }
    let (attempt, mut members) = patient_client()?
        .call(GetAllocation { job, task })
        .await
        .map(|(attempt, nodes)| (attempt, nodes.into_iter().zip(0..).collect::<Vec<_>>()))?;
    let mut hosts: Vec<_> = members.iter().map(|(node, _)| node.clone()).collect();
    hosts.dedup();
    let listed = options.read("nodelist", crate::units::host_list)?;
    let chosen = hosts
        .iter()
        .filter(|host| listed.as_ref().is_none_or(|it| it.iter().any(|name| name == *host)));
    let (nodes, per_node) = (options.count("nodes")?, options.count("ntasks-per-node")?);
    let chosen: Vec<_> = chosen.take(nodes.map_or(usize::MAX, |count| count as usize)).collect();
    ensure!(chosen.len() >= nodes.unwrap_or(1) as usize, "the job does not have those nodes");
    members.retain(|(node, _)| chosen.contains(&node));
    let tasks = options
        .count("ntasks")?
        .or(per_node.map(|each| each.saturating_mul(chosen.len() as u32)))
        .or(nodes)
        .unwrap_or(job_settings.layout.tasks);
    let (tasks, each) = (tasks as usize, (tasks as usize).div_ceil(members.len()));
    ensure!(
        tasks
            <= job_settings.layout.tasks as usize
                * job_settings.layout.cpus_per_task.unwrap_or(1) as usize,
        "the job has no room for {tasks} tasks"
    );

    let (output, error) =
        (options.text("output").map(str::to_owned), options.text("error").map(str::to_owned));
    let mut command = rota_client::command(options.words());
    command.cwd = command
        .cwd
        .as_path()
        .join(options.text("chdir").unwrap_or(""))
        .components()
        .collect::<std::path::PathBuf>()
        .into();
    command.streams_input = true;
    sbatch::export(options, &mut command);
    shim::wrap_step(&mut command, &Settings { output, error, ..job_settings });

    let (first_step, mut on_node) = (fastrand::u32(1..1 << 31), HashMap::new());
    let rank = |rank: usize| {
        let ((node, member), mut command) = (members[rank / each].clone(), command.clone());
        let local = *on_node.entry(node.clone()).and_modify(|count| *count += 1).or_insert(0);
        let place = hosts.iter().position(|host| *host == node).unwrap_or(0);
        let numbers = [
            ("SLURM_PROCID", rank),
            ("SLURM_LOCALID", local),
            ("SLURM_NODEID", place),
            ("SLURM_NTASKS", tasks),
            ("SLURM_NPROCS", tasks),
            ("SLURM_STEP_ID", first_step as usize),
        ];
        shim::set_variables(
            &mut command,
            numbers
                .map(|(name, it)| (name, it.to_string()))
                .into_iter()
                .chain([("SLURMD_NODENAME", node.to_string())]),
        );
        let log = LogName {
            job,
            task: task.into(),
            attempt,
            step: first_step + rank as u32,
            stderr: false,
        };
        let label = if options.is_set("label") { format!("{rank}: ") } else { String::new() };
        Relay::new(log, node, Some(label)).run_step(member, command)
    };
    let processes: Vec<_> = (0..tasks)
        .map(|rank| (members[rank / each].1 as usize, first_step + rank as u32))
        .collect();
    let exits = tokio::select! {
        exits = futures_util::future::try_join_all((0..tasks).map(rank)) => exits?,
        Err(failure) = feed_stdin(job, task, &processes, std::future::pending) => return Err(failure.into()),
    };
    exits.iter().flat_map(|exit| &exit.message).for_each(|message| eprintln!("srun: {message}"));
    Ok(exits.iter().map(|exit| exit.code.map_or(1, |code| code as u8)).max().unwrap_or(0))
}
