//! Nodes from Slurm. Each is a batch job whose script is the agent.

use std::ffi::OsString;
use std::fs::{self, File};
use std::path::PathBuf;

use anyhow::{Context, bail};
use rota_model::Name;
use rota_model::provider::{OuterJob, OuterState};
use tokio::process::Command;

use crate::program::{run, tail, with_last_lines};
use crate::provider::{NewNode, Provider, TICKET_VARIABLE};

const MILLI_PER_CPU: u64 = 1000;
const SECONDS_PER_MINUTE: u64 = 60;
/// The states in which a job has not ended. `squeue` shows others too if `SQUEUE_STATES` says so.
const LIVE_STATES: &str = "PENDING,CONFIGURING,RUNNING,SUSPENDED,COMPLETING";
/// The reasons with which a job waits until someone mends something.
const HOPELESS_REASONS: [&str; 8] = [
    "PartitionTimeLimit",
    "PartitionNodeLimit",
    "PartitionConfig",
    "BadConstraints",
    "InvalidAccount",
    "InvalidQOS",
    "DependencyNeverSatisfied",
    "launch failed requeued held",
];

/// Submits the node's job, and gives its id.
pub(crate) async fn start(provider: Provider<'_>, node: &NewNode) -> anyhow::Result<String> {
    let folder = &provider.host.folder;
    fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
    let words = provider.agent_command(node);
    let agent = shlex::try_join(words.iter().map(String::as_str))?;
    let mut sbatch = program("sbatch");
    sbatch.args(sbatch_options(provider, &node.name)).current_dir(folder);
    sbatch.env(TICKET_VARIABLE, node.ticket.to_string());
    let answer = run(&mut sbatch, &format!("#!/bin/sh\nexec {agent}\n")).await?;
    match job_id(&answer) {
        Some(id) => Ok(id.to_owned()),
        None => bail!("{}", with_last_lines("sbatch gave no job id".into(), answer.as_bytes())),
    }
}

/// The provider's `args` come after those that they may override, and before those that they may not.
fn sbatch_options(provider: Provider<'_>, node: &Name) -> Vec<OsString> {
    let config = provider.config;
    let is_given = |prefix: &str| config.args.iter().any(|word| word.starts_with(prefix));
    let mut options =
        vec!["--nodes=1".to_owned(), "--ntasks=1".to_owned(), "--export=ALL".to_owned()];
    options.push(format!("--cpus-per-task={}", config.cpus.0.div_ceil(MILLI_PER_CPU)));
    options.push(format!("--output={node}.log"));
    // Slurm refuses two ways of asking for the same thing.
    if let Some(memory) = config.memory.filter(|_| !is_given("--mem-per-")) {
        options.push(format!("--mem={}M", memory.0));
    }
    if config.gpus > 0 && !is_given("--gpus") && !is_given("-G") {
        options.push(format!("--gres=gpu:{}", config.gpus));
    }
    if let Some(limit) = config.time_limit {
        options.push(format!("--time={}", limit.0.as_secs().div_ceil(SECONDS_PER_MINUTE).max(1)));
    }
    options.extend(config.args.iter().cloned());
    // A requeued job would find its ticket spent.
    options.extend(["--no-requeue".to_owned(), "--parsable".to_owned()]);
    options.push(format!("--job-name={}", provider.outer_name(node)));
    options.into_iter().map(OsString::from).collect()
}

/// `--parsable` prints `ID` or `ID;CLUSTER`. A site's filter may print its own lines too.
fn job_id(answer: &str) -> Option<&str> {
    let mut first_fields = answer.lines().filter_map(|line| line.trim().split(';').next());
    first_fields.rfind(|field| field.parse::<u64>().is_ok())
}

pub(crate) async fn list(
    provider: Provider<'_>,
    submitted: &[Name],
) -> anyhow::Result<Vec<OuterJob>> {
    let mut squeue = program("squeue");
    squeue.args(["--noheader", "--all", "--format=%i|%T|%j|%r", "--states", LIVE_STATES]);
    let listing = run(squeue.args(own_jobs(provider)), "").await?;
    let mut jobs: Vec<_> = listing.lines().filter_map(|row| job_in(provider, row)).collect();
    for node in submitted {
        if jobs.iter().all(|job| job.node != *node) {
            let output = File::open(log_of(provider, node)).map(|log| tail(&log));
            let cause = match output {
                Ok(output) => with_last_lines("its Slurm job has ended".to_owned(), &output),
                Err(_) => "its Slurm job has ended, and wrote no output here; if the nodes cannot \
                           write to the manager's home, put --chdir in args"
                    .to_owned(),
            };
            jobs.push(OuterJob {
                node: node.clone(),
                id: None,
                state: OuterState::Ended { cause },
            });
        }
    }
    Ok(jobs)
}

fn job_in(provider: Provider<'_>, row: &str) -> Option<OuterJob> {
    let [id, state, name, reason] = row.trim().splitn(4, '|').collect::<Vec<_>>()[..] else {
        return None;
    };
    let state = match (state, reason) {
        ("PENDING", reason) if HOPELESS_REASONS.contains(&reason) => {
            OuterState::Ended { cause: format!("Slurm job {id} can never start: {reason}") }
        }
        ("PENDING", "None") => OuterState::Alive { reason: None },
        ("PENDING", reason) => OuterState::Alive { reason: Some(reason.to_owned()) },
        _ => OuterState::Alive { reason: Some(state.to_lowercase()) },
    };
    Some(OuterJob { node: provider.node_of(name)?, id: Some(id.to_owned()), state })
}

/// Cancels the node's job, and removes its log. It goes by the job's name, since a manager that was
/// killed may never have learned the id.
pub(crate) async fn stop(provider: Provider<'_>, node: &Name) -> anyhow::Result<()> {
    let mut scancel = program("scancel");
    scancel.arg(format!("--name={}", provider.outer_name(node))).args(own_jobs(provider));
    run(&mut scancel, "").await?;
    // A job that never ran has none.
    _ = fs::remove_file(log_of(provider, node));
    Ok(())
}

/// The options that pick this account's jobs, on the cluster that `args` names if it names one.
fn own_jobs(provider: Provider<'_>) -> Vec<String> {
    let mut options = vec![format!("--user={}", nix::unistd::getuid())];
    let mut args = provider.config.args.iter();
    while let Some(word) = args.next() {
        let clusters = match word.as_str() {
            "-M" | "--clusters" | "--cluster" => args.next().map(String::as_str),
            word => ["--clusters=", "--cluster=", "-M"]
                .iter()
                .find_map(|start| word.strip_prefix(start)),
        };
        options.extend(clusters.map(|clusters| format!("--clusters={clusters}")));
    }
    options
}

fn log_of(provider: Provider<'_>, node: &Name) -> PathBuf {
    provider.host.folder.join(format!("{node}.log"))
}

/// One of Slurm's commands, and never Rota's own of that name, which may come first on the PATH.
fn program(name: &str) -> Command {
    let own = std::env::current_exe().ok();
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut candidates = std::env::split_paths(&path).map(|folder| folder.join(name));
    let is_slurms = |candidate: &PathBuf| {
        fs::canonicalize(candidate).is_ok_and(|found| found.is_file() && Some(found) != own)
    };
    let mut command = match candidates.find(is_slurms) {
        Some(found) => Command::new(found),
        None => Command::new(PathBuf::from("/usr/bin").join(name)),
    };
    // These would narrow what is listed or cancelled, or describe a job that the manager runs in.
    for (variable, _) in std::env::vars_os() {
        let name = variable.to_string_lossy();
        let is_of_a_job = name.starts_with("SLURM_") && !is_for_clients(&name);
        if is_of_a_job || name.starts_with("SQUEUE_") || name.starts_with("SCANCEL_") {
            command.env_remove(&variable);
        }
    }
    command.env_remove("ROTA_HOME").env_remove(TICKET_VARIABLE);
    command
}

fn is_for_clients(variable: &str) -> bool {
    matches!(variable, "SLURM_CONF" | "SLURM_CONF_SERVER" | "SLURM_CLUSTERS" | "SLURM_JWT")
}

#[cfg(test)]
mod tests {
    use rota_model::config::Config;
    use uuid::Uuid;

    use super::*;
    use crate::provider::Host;

    fn with_provider(settings: &str, check: impl FnOnce(Provider<'_>)) {
        let config: Config = format!("[providers.p]\nkind = 'slurm'\n{settings}").parse().unwrap();
        let host = Host::default();
        let config = &config.providers["p"];
        check(Provider {
            cluster: Uuid::nil(),
            name: &"p".into(),
            config,
            kill_grace: Default::default(),
            host: &host,
        });
    }

    #[test]
    fn args_replace_the_ways_of_asking_that_would_clash_with_them() {
        let size = "cpus = 1.5\nmemory = '2G'\ngpus = 2\ntime_limit = '90s'";
        with_provider(size, |provider| {
            let line = sbatch_options(provider, &"p-1-1".into()).join(" ".as_ref());
            let asked = "--cpus-per-task=2 --output=p-1-1.log --mem=2048M --gres=gpu:2 --time=2 ";
            assert!(line.to_string_lossy().contains(asked), "{line:?}");
        });
        let args = "args = ['--mem-per-cpu=1G', '--gpus=a100:2', '-M', 'far']";
        with_provider(&format!("{size}\n{args}"), |provider| {
            let line = sbatch_options(provider, &"p-1-1".into()).join(" ".as_ref());
            assert!(
                line.to_string_lossy().contains("p-1-1.log --time=2 --mem-per-cpu"),
                "{line:?}"
            );
            assert_eq!(own_jobs(provider)[1], "--clusters=far");
        });
    }

    #[test]
    fn answers_are_read_among_a_sites_own_lines() {
        assert_eq!(job_id("You have 40 hours left\r\n812;far\r\n"), Some("812"));
        assert_eq!(job_id("Submitted\n"), None);
        with_provider("", |provider| {
            let state = |row| job_in(provider, row).map(|job| job.state);
            let waits = OuterState::Alive { reason: Some("Priority".to_owned()) };
            assert_eq!(state("7|PENDING|rota-00000000-p-1-1|Priority"), Some(waits));
            let hopeless = state("7|PENDING|rota-00000000-p-1-1|PartitionTimeLimit");
            assert!(matches!(hopeless, Some(OuterState::Ended { .. })));
            assert_eq!([state("CLUSTER: far"), state("8|RUNNING|a|b|c|None")], [None, None]);
        });
    }
}
