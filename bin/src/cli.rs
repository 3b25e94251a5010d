//! Every command, and the module that carries it out.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use rota_model::{Invalid, invalid};
use rota_protocol::calls::Action;

use crate::daemons::Role;
use crate::example::example;
use crate::output::Format;
use crate::{
    admin, bench, completion, daemons, jobs, manual, offline, reservations, schedules, views,
};

/// Runs jobs on one machine or many, shares the machines fairly, and says why a job waits.
#[derive(Parser)]
#[command(name = "rota", version, args_override_self = true)]
#[command(after_help = example!("run --array 1-4 -- sh -c 'echo task $ROTA_TASK_ID'"))]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
}

/// Each variant's comment is its line in `rota --help`.
///
/// Only the command that is run has its options built, since building all of them would be a large part
/// of a short command's time. A doc comment on a struct of options would then replace that line, so those
/// structs have plain comments.
#[derive(Subcommand)]
#[command(defer = true)]
pub(crate) enum Command {
    /// Run a job, stream its output, and exit with its code
    #[command(after_help = example!("run --each-line files.txt -- sha256sum {}"))]
    Run(jobs::Run),
    /// Queue a job, and print its id
    #[command(after_help = example!("submit --cpus 4 --mem 8G --time 2h train.sh"))]
    Submit(jobs::Submit),
    /// Run a command inside a running task's allocation
    #[command(after_help = example!("exec --pty 12.3 -- top"))]
    Exec(jobs::Exec),
    /// Forward a port on this machine to one on a running task's node
    #[command(after_help = example!("forward 12 8888"))]
    Forward(jobs::Forward),
    /// Run a pipeline at set times, as cron does
    #[command(subcommand, after_help = example!("schedule add --cron '0 1 * * *' --tz Europe/Berlin --by 06:00 --file pipeline.toml"))]
    Schedule(schedules::Schedule),
    /// List jobs that wait or run
    #[command(after_help = example!("jobs --all --limit 20"))]
    Jobs(views::Jobs),
    /// Show one job
    #[command(after_help = example!("job last"))]
    Job(views::Job),
    /// List a job's tasks
    #[command(after_help = example!("tasks 12 --failed"))]
    Tasks(views::Tasks),
    /// Show what running jobs and tasks use, against what they asked for
    #[command(after_help = example!("top 12 --watch"))]
    Top(views::Top),
    /// Print what a job or a task has written
    #[command(after_help = example!("logs 12.3 -f"))]
    Logs(jobs::Logs),
    /// Say why a job waits, and when it will start
    #[command(after_help = example!("why last"))]
    Why(views::Why),
    /// Wait for jobs to end; exit 0 if all succeeded
    #[command(after_help = example!("wait 12 13 --timeout 1h"))]
    Wait(jobs::Wait),
    /// Change jobs that wait or run
    #[command(after_help = example!("update 12 --time 8h"))]
    Update(jobs::Update),
    /// Cancel jobs or tasks
    #[command(after_help = example!("cancel 12 13.4"))]
    Cancel(jobs::Targets),
    /// Start no more of these jobs' tasks, until `rota release`
    #[command(after_help = example!("hold 12"))]
    Hold(jobs::Targets),
    /// Let held jobs go on
    #[command(after_help = example!("release 12"))]
    Release(jobs::Targets),
    /// Stop running tasks, and queue them again
    #[command(after_help = example!("requeue 12.3"))]
    Requeue(jobs::Targets),
    /// Run again the tasks of an ended job that did not succeed
    #[command(after_help = example!("retry 12 --reason out-of-memory --mem 16G"))]
    Retry(jobs::Retry),
    /// Send a signal to a job's running tasks
    #[command(after_help = example!("signal 12 USR1"))]
    Signal(jobs::Signal),

    /// Book resources ahead, to be had before a deadline
    #[command(after_help = example!("reserve --cpus 4 --count 50 --duration 1h --by 06:00"))]
    Reserve(reservations::Reserve),
    /// List the reservations, on a timeline
    #[command(after_help = example!("reservations"))]
    Reservations(reservations::Reservations),
    /// Show, update or cancel a reservation
    #[command(subcommand, after_help = example!("reservation update 3 --by 07:00"))]
    Reservation(reservations::Reservation),
    /// Keep nodes clear for a time
    #[command(subcommand, after_help = example!("maintenance add --from 22:00 --to +12h"))]
    Maintenance(reservations::Maintenance),

    /// Start a supervised manager and agent on this machine
    #[command(after_help = example!("up --detach --listen 0.0.0.0:7411"))]
    Up(daemons::Up),
    /// Stop the manager and the agent that run on this machine, in this ROTA_HOME
    #[command(after_help = example!("down --kill"))]
    Down(daemons::Down),
    /// Run the manager alone, in the foreground
    #[command(after_help = example!("manager --config rota.toml --listen 0.0.0.0:7411"))]
    Manager(daemons::Manager),
    /// Serve several clusters as one, in the foreground
    #[command(after_help = example!("router --config federation.toml --listen 0.0.0.0:7411"))]
    Router(daemons::Manager),
    /// Run an agent alone, as it was last run if no option is given
    #[command(after_help = example!("agent --detach --join TICKET --label disk=ssd"))]
    Agent(daemons::Agent),
    /// Show the manager, and count nodes and jobs
    #[command(after_help = example!("status --json"))]
    Status(views::Status),
    /// List the nodes
    #[command(after_help = example!("nodes --watch"))]
    Nodes(views::Nodes),
    /// List the pools, with their shares
    #[command(after_help = example!("pools"))]
    Pools(views::Pools),
    /// List the providers of nodes, with their queued starts and last errors
    #[command(after_help = example!("providers --starts"))]
    Providers(views::Providers),
    /// List a router's member clusters
    #[command(after_help = example!("members --watch"))]
    Members(views::Members),
    /// Sum CPU, memory and GPU time by user and pool
    #[command(after_help = example!("usage --since 7d --csv"))]
    Usage(views::Usage),
    /// Print the cluster's events as they happen
    #[command(after_help = example!("events -f"))]
    Events(views::Events),

    /// Print a ticket with which a machine or a user can join
    #[command(after_help = example!("invite --agent --uses 10"))]
    Invite(admin::Invite),
    /// Trade a ticket for a credential, and use that manager from now on
    #[command(after_help = example!("login TICKET"))]
    Login(admin::Login),
    /// Print a one-time link that signs a browser in
    #[command(after_help = example!("web"))]
    Web(Format),
    /// Print a bearer token for the REST API
    #[command(after_help = example!("token --expires 30d"))]
    Token(admin::Token),
    /// Install stand-ins for Slurm's commands, such as sbatch and squeue
    #[command(subcommand, after_help = example!("slurm install ~/.local/bin"))]
    Slurm(Slurm),
    /// List or revoke tickets and credentials
    #[command(after_help = example!("credentials --revoke 3f9a01c2b7de"))]
    Credentials(admin::Credentials),
    /// Show, drain, resume, ban, limit or remove a node
    #[command(subcommand, after_help = example!("node drain gpu3 --reason 'new disk'"))]
    Node(admin::Node),
    /// Check, show, import or reload the configuration
    #[command(subcommand, after_help = example!("config check rota.toml"))]
    Config(admin::Config),
    /// Turn safe mode on or off; in it, no task starts and no silent node is given up
    #[command(after_help = example!("safe-mode on"))]
    SafeMode(admin::SafeMode),
    /// Copy the manager's store to a file, while it runs
    #[command(after_help = example!("backup monday.db"))]
    Backup(daemons::Backup),
    /// Move the cluster's state between SQLite and etcd, or repair a damaged store
    #[command(subcommand, after_help = example!("store migrate --to etcd --etcd http://127.0.0.1:2379"))]
    Store(daemons::Store),
    /// Write a systemd unit that runs a daemon
    #[command(after_help = example!("install-service -- up --listen 0.0.0.0:7411"))]
    InstallService(daemons::InstallService),

    /// Replay a workload on the real scheduler
    #[command(after_help = example!("simulate log.swf --policy default,easy --report report.html"))]
    Simulate(offline::Simulate),
    /// Work out shares, reservations or capacity for a cluster that a JSON file describes
    #[command(after_help = example!("what-if shares pools.json"))]
    WhatIf(offline::WhatIf),
    /// Say how many tasks of one size could run at once
    #[command(after_help = example!("analyze --mem 3G --driver 4G"))]
    Analyze(offline::Analyze),
    /// Print the cluster's history as CSV, for `rota simulate`
    #[command(after_help = example!("export > history.csv"))]
    Export,

    /// Measure the scheduler
    #[command(subcommand, after_help = example!("bench grants --nodes 4000 --sessions 40"))]
    Bench(bench::Bench),
    /// Print a shell's completion script
    #[command(after_help = example!("completions bash > ~/.local/share/bash-completion/completions/rota"))]
    Completions { shell: clap_complete::Shell },
    /// Write a man page for every command, for rota.toml and for pipeline files into DIR
    #[command(after_help = example!("man ~/.local/share/man/man1"))]
    Man { dir: PathBuf },
    #[command(hide = true)]
    Complete {
        #[arg(last = true)]
        words: Vec<String>,
    },
    #[command(hide = true)]
    Keeper { folder: PathBuf },
    #[command(hide = true)]
    MpiServer { assignment: Vec<String> },
    #[command(hide = true)]
    Container(daemons::Container),
    /// Start a cluster if `rota run` would; the Python module runs this
    #[command(hide = true)]
    Autostart,
}

/// The subcommands of `rota slurm`.
#[derive(Subcommand)]
pub(crate) enum Slurm {
    /// Link sbatch, srun, squeue, sacct, scancel, scontrol and sinfo in DIR to this binary
    #[command(after_help = example!("slurm install ~/.local/bin"))]
    Install { dir: PathBuf },
}

impl Command {
    pub(crate) async fn run(self) -> anyhow::Result<ExitCode> {
        let outcome = match self {
            // These choose their own exit code.
            Self::Run(run) => return run.run().await,
            Self::Exec(exec) => return exec.run().await,
            Self::Wait(wait) => return wait.run().await,
            Self::Complete { words } => return completion::complete(Cli::command(), &words).await,
            Self::Reserve(reserve) => return reserve.run(None).await,
            Self::Reservation(reservation) => return reservation.run().await,
            Self::Maintenance(maintenance) => return maintenance.run().await,

            Self::Reservations(reservations) => reservations.run().await,
            Self::Simulate(simulate) => simulate.run(),
            Self::WhatIf(question) => question.run(),
            Self::Analyze(analyze) => analyze.run().await,
            Self::Export => offline::export().await,
            Self::Submit(submit) => submit.run().await,
            Self::Forward(forward) => forward.run().await,
            Self::Schedule(schedule) => schedule.run().await,
            Self::Jobs(jobs) => jobs.run().await,
            Self::Job(job) => job.run().await,
            Self::Tasks(tasks) => tasks.run().await,
            Self::Top(top) => top.run().await,
            Self::Logs(logs) => logs.run().await,
            Self::Why(why) => why.run().await,
            Self::Cancel(targets) => targets.apply(Action::Cancel).await,
            Self::Hold(targets) => targets.apply(Action::Hold).await,
            Self::Release(targets) => targets.apply(Action::Release).await,
            Self::Requeue(targets) => targets.apply(Action::Requeue).await,
            Self::Update(update) => update.run().await,
            Self::Retry(retry) => retry.run().await,
            Self::Signal(signal) => signal.run().await,
            Self::Up(up) => up.run().await,
            Self::Down(down) => down.run().await,
            Self::Manager(manager) => manager.run(Role::Manager).await,
            Self::Router(router) => router.run(Role::Router).await,
            Self::Store(store) => store.run().await,
            Self::Agent(agent) => agent.run().await,
            Self::Status(status) => status.run().await,
            Self::Nodes(nodes) => nodes.run().await,
            Self::Pools(pools) => pools.run().await,
            Self::Providers(providers) => providers.run().await,
            Self::Members(members) => members.run().await,
            Self::Usage(usage) => usage.run().await,
            Self::Events(events) => events.run().await,
            Self::Invite(invite) => invite.run().await,
            Self::Web(format) => admin::web_link(format).await,
            Self::Token(token) => token.run().await,
            Self::Slurm(Slurm::Install { dir }) => rota_slurm::install(&dir),
            Self::Login(login) => login.run().await,
            Self::Credentials(credentials) => credentials.run().await,
            Self::Node(node) => node.run().await,
            Self::Config(config) => config.run().await,
            Self::SafeMode(mode) => mode.run().await,
            Self::Backup(backup) => backup.run(),
            Self::InstallService(install) => {
                check_is_daemon(&install.daemon)?;
                install.run()
            }
            Self::Bench(bench) => bench.run().await,
            Self::Completions { shell } => completion::script(Cli::command(), shell),
            Self::Man { dir } => manual::man_pages(Cli::command(), &dir),
            Self::Autostart => daemons::client_or_start().await.map(drop),
            Self::Container(container) => container.run(),
            Self::MpiServer { assignment } => rota_agent::mpi::run_server(&assignment).await,
            Self::Keeper { folder } => {
                daemons::start_logging();
                rota_agent::keeper::run(&folder).await
            }
        };
        outcome.map(|()| ExitCode::SUCCESS)
    }
}

/// Checks that `rota` with these arguments would run a daemon.
fn check_is_daemon(arguments: &[String]) -> Result<(), Invalid> {
    let words = ["rota"].into_iter().chain(arguments.iter().map(String::as_str));
    match Cli::try_parse_from(words).map_err(|error| invalid!("{error}"))?.command {
        Command::Up(_) | Command::Manager(_) | Command::Router(_) | Command::Agent(_) => Ok(()),
        _ => Err(invalid!("a service runs `up`, `manager`, `router` or `agent`")),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    /// The whole tree of commands, each with its options.
    fn every_command() -> clap::Command {
        let mut rota = Cli::command();
        rota.build();
        rota
    }

    /// Every command that is not hidden, by its whole name.
    fn commands() -> BTreeMap<String, clap::Command> {
        let mut found = BTreeMap::new();
        let mut unvisited = vec![("rota".to_owned(), every_command())];
        while let Some((name, command)) = unvisited.pop() {
            let is_own =
                |below: &&clap::Command| !below.is_hide_set() && below.get_name() != "help";
            for below in command.get_subcommands().filter(is_own) {
                unvisited.push((format!("{name} {}", below.get_name()), below.clone()));
            }
            found.insert(name, command);
        }
        found
    }

    #[test]
    fn every_help_has_an_example_that_parses() {
        for (name, command) in commands() {
            let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            let example = help.strip_prefix("Example:\n  ").filter(|line| line.starts_with(&name));
            let example = example.unwrap_or_else(|| panic!("{name} has no example"));
            let words = shlex::split(example).unwrap();
            let parsed = Cli::try_parse_from(words.into_iter().take_while(|word| word != ">"));
            assert!(parsed.is_ok(), "{name}: {}", parsed.err().unwrap());
        }
    }

    #[test]
    fn no_struct_of_options_replaces_the_summary_of_its_command() {
        let built = every_command();
        for declared in Cli::command().get_subcommands() {
            let name = declared.get_name();
            let summary = built.find_subcommand(name).unwrap().get_about();
            assert_eq!(summary, declared.get_about(), "{name}");
        }
    }

    #[test]
    fn every_command_and_flag_of_the_first_release_is_still_there() {
        let commands = commands();
        for line in include_str!("../../tests/golden/v1/commands.txt").lines() {
            let (name, flags) = line.split_once(':').unwrap();
            let command = commands.get(name).unwrap_or_else(|| panic!("{name} is gone"));
            for flag in flags.split_whitespace() {
                let exists = command.get_arguments().any(|option| option.get_long() == Some(flag));
                assert!(exists, "{name} --{flag} is gone");
            }
        }
    }
}
