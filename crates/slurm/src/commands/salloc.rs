//! `salloc`: gets an allocation, and runs a command here while it lasts.
//!
//! The allocation is a job whose script only waits to be told its exit code.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus};
use std::time::Duration;

use anyhow::{Context, bail};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use rota_client::attach::patient_client;
use rota_client::{Client, Error, Reason};
use rota_model::job::Submission;
use rota_model::{JobId, Name};
use rota_protocol::agent::{InputChange, LogName};
use rota_protocol::calls::{GetAllocation, SendInput, WaitForJob};
use tokio::process::{Child, Command};
use tokio::time::{Instant, sleep};

use super::inputs::options_from_variables;
use crate::format;
use crate::job::{ScriptOutput, prepare};
use crate::options::{Options, Syntax};
use crate::process::own_arguments;
use crate::settings::Settings;
use crate::signals::{STOPS, Signals};
use crate::units::{self, SIGNAL_EXIT_BASE};
use crate::variables::{self, Run};

const SYNTAX: Syntax = Syntax {
    with_value: &["immediate=/I", "kill-command=/K", "x11="],
    switches: &["no-shell", "bell", "no-bell"],
};
const SCRIPT: &[u8] = b"#!/bin/sh\nread -r code\nexit \"${code:-1}\"\n";
/// How often the job is looked at until it runs.
const POLL_PERIOD: Duration = Duration::from_millis(100);
/// After this long, the user is told that the job waits.
const QUIET_TIME: Duration = Duration::from_secs(1);
/// How long a script may take to start and hear its exit code. The job is cancelled otherwise.
const RELEASE_TIME: Duration = Duration::from_secs(10);

pub(crate) async fn run() -> anyhow::Result<ExitCode> {
    let mut arguments = options_from_variables("SALLOC", &SYNTAX, &[("IMMEDIATE", "immediate")]);
    arguments.extend(own_arguments());
    let options = Options::for_job_with_command("salloc", &SYNTAX, &arguments)?;
    options.refuse(&["output", "error", "open-mode", "export"], "by salloc; give it to srun")?;
    options.warn_of_ignored(&["x11", "bell", "no-bell", "requeue"]);
    let patience = options.read("immediate", units::patience)?;
    let kill_signal = options.read("kill-command", |name| {
        if name.is_empty() { Ok(Signal::SIGTERM as i32) } else { units::signal(name) }
    })?;

    let mut client = Client::from_env()?;
    let name = options.words().first().cloned().unwrap_or("interactive".into());
    let mut job =
        prepare(&options, SCRIPT, vec![name], ScriptOutput::AlwaysKeptByAgent, &mut client).await?;
    job.spec.no_requeue = true;
    job.command.streams_input = true;
    let mut stops = Signals::listen(&STOPS)?;
    let id = client.submit(job.clone()).await?;
    let mut allocation =
        Allocation { id, client: patient_client()?, is_quiet: options.is_set("quiet") };
    let granted = tokio::select! {
        granted = allocation.await_grant(patience) => granted,
        _ = stops.next() => Err(anyhow::anyhow!("job allocation {id} has been revoked")),
    };
    let (attempt, nodes) = match granted {
        Ok(granted) => granted,
        Err(cause) => {
            allocation.client.cancel(id).await?;
            return Err(cause);
        }
    };
    if options.is_set("no-shell") {
        return Ok(ExitCode::SUCCESS);
    }

    let run = Run::new(id, 0, attempt, &nodes);
    let outcome = match start_command(&options, &job, &run) {
        Ok(child) => allocation.supervise(child, stops, kill_signal).await,
        Err(cause) => Err(cause),
    };
    let code = outcome.as_ref().map_or(1, |&status| exit_code(status));
    allocation.release(attempt, &nodes[0], code).await?;
    outcome.map(|_| ExitCode::from(code))
}

/// Starts the user's command, or their shell, with the variables by which `srun` finds the job.
fn start_command(options: &Options, job: &Submission, run: &Run) -> anyhow::Result<Child> {
    let mut words = options.words().into_iter();
    let program = words.next().or(std::env::var_os("SHELL")).unwrap_or("/bin/sh".into());
    let variables =
        variables::of_job(&Settings::within(&job.command.env).context("it has no settings")?, run);
    let of_submission = job
        .command
        .env
        .iter()
        .map(|(name, value)| (OsStr::from_bytes(name), OsStr::from_bytes(value)));
    Command::new(&program)
        .args(words)
        .current_dir(job.command.cwd.as_path())
        .env_clear()
        .envs(of_submission)
        .envs(variables.0)
        .env("ROTA_JOB_ID", run.job.to_string())
        .env("ROTA_TASK_ID", "0")
        .env_remove("ROTA_ALLOCATION")
        .spawn()
        .with_context(|| format!("cannot run {}", program.display()))
}

fn exit_code(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|signal| SIGNAL_EXIT_BASE + signal)).unwrap_or(1) as u8
}

/// The job that holds the allocation.
struct Allocation {
    id: JobId,
    client: Client,
    is_quiet: bool,
}

impl Allocation {
    /// Gives the number of the attempt, and the node of each member.
    async fn await_grant(
        &mut self,
        patience: Option<Duration>,
    ) -> anyhow::Result<(u32, Vec<Name>)> {
        let id = self.id;
        let began = Instant::now();
        let mut has_said_so = false;
        loop {
            let job = self.client.call(WaitForJob { job: id, timeout: POLL_PERIOD }).await?;
            if job.state.is_finished() {
                bail!(
                    "job allocation {id} has been revoked: {}",
                    job.message.unwrap_or(job.state.to_string())
                );
            }
            if job.tasks.running > 0
                && let Ok((attempt, nodes)) =
                    self.client.call(GetAllocation { job: id, task: 0 }).await
            {
                self.say(format!("Granted job allocation {id}"));
                let mut hosts = nodes.clone();
                hosts.dedup();
                self.say(format!("Nodes {} are ready for job", format::host_list(&hosts)));
                return Ok((attempt, nodes));
            }
            if job.reason.is_some() && patience.is_some_and(|patience| began.elapsed() >= patience)
            {
                bail!("Unable to allocate resources: Requested nodes are busy");
            }
            if !has_said_so && began.elapsed() >= QUIET_TIME {
                self.say(format!("Pending job allocation {id}"));
                self.say(format!("job {id} queued and waiting for resources"));
                has_said_so = true;
            }
        }
    }

    /// Waits for the command. If the job ends first, the command is sent `kill_signal`, if any.
    async fn supervise(
        &mut self,
        mut child: Child,
        mut stops: Signals,
        kill_signal: Option<i32>,
    ) -> anyhow::Result<ExitStatus> {
        let id = self.id;
        let pid = Pid::from_raw(child.id().context("the command has no pid")? as i32);
        let mut follower = patient_client()?;
        let mut end = std::pin::pin!(follower.wait(id));
        let mut is_followed = true;
        loop {
            let to_send = tokio::select! {
                status = child.wait() => return Ok(status?),
                // The terminal has sent these two to the command as well.
                stop = stops.next() => Some(stop).filter(|stop| !matches!(stop, Signal::SIGINT | Signal::SIGQUIT)),
                job = &mut end, if is_followed => {
                    is_followed = false;
                    match job?.reason {
                        Some(Reason::TimeLimit) => eprintln!("salloc: Job {id} has exceeded its time limit and its allocation has been revoked."),
                        _ => eprintln!("salloc: Job allocation {id} has been revoked."),
                    }
                    kill_signal.and_then(|number| Signal::try_from(number).ok())
                }
            };
            if let Some(signal) = to_send {
                kill(pid, signal)?;
            }
        }
    }

    /// Has the script exit with `code`, and waits until the job has ended.
    async fn release(&mut self, attempt: u32, node: &Name, code: u8) -> Result<(), Error> {
        let job = self.id;
        self.say(format!("Relinquishing job allocation {job}"));
        let input = SendInput {
            log: LogName { job, attempt, ..LogName::default() },
            node: node.clone(),
            data: format!("{code}\n").into(),
            change: Some(InputChange::End),
        };
        let give_up = Instant::now() + RELEASE_TIME;
        while Instant::now() < give_up {
            // A script that has not started yet, or has ended, takes nothing.
            let was_taken = matches!(self.client.call(input.clone()).await, Ok(Some(1..)));
            let timeout = if was_taken { RELEASE_TIME } else { Duration::ZERO };
            if self.client.call(WaitForJob { job, timeout }).await?.state.is_finished() {
                return Ok(());
            }
            sleep(POLL_PERIOD).await;
        }
        self.client.cancel(job).await
    }

    fn say(&self, line: String) {
        if !self.is_quiet {
            eprintln!("salloc: {line}");
        }
    }
}
