//! `srun`: inside a job it runs a step in that job's allocation.
//!
//! Outside, it submits a job whose script is this same `srun`, and follows that job.

use std::io::{self, IsTerminal};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::bail;
use rota_client::attach::{
    RawMode, Relay, can_read_stdin, feed_stdin, patient_client, terminal_size,
};
use rota_client::{Client, JobView, State, TaskView};
use rota_model::{Invalid, JobId, invalid};
use rota_protocol::agent::{InputChange, LogName};
use rota_protocol::calls::WaitForJob;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::Instant;

use crate::job::{ScriptOutput, prepare};
use crate::options::{Options, Syntax};
use crate::process::{own_arguments, print};
use crate::signals::{STOPS, Signals};
use crate::step::{self, Task, WHOLE_JOB_VARIABLE};
use crate::units::{self, SIGNAL_EXIT_BASE};

/// How often a job's output is fetched: on a terminal, and elsewhere.
const TERMINAL_POLL_PERIOD: Duration = Duration::from_millis(15);
const POLL_PERIOD: Duration = Duration::from_millis(200);
/// After this long, the user is told that the job waits.
const QUIET_TIME: Duration = Duration::from_secs(2);

#[rustfmt::skip]
pub(crate) const SYNTAX: Syntax = Syntax {
    with_value: &[
        "jobid", "mpi", "input/i", "distribution/m", "relative/r", "wait/W", "kill-on-bad-exit=/K",
        "immediate=/I", "msg-timeout", "slurmd-debug", "resv-ports=", "threads/T", "x11=",
    ],
    switches: &[
        "label/l", "unbuffered/u", "pty", "overlap", "exact", "whole", "preserve-env/E",
        "multi-prog", "external-launcher", "quit-on-interrupt", "disable-status/X",
    ],
};
/// The variables that stand for options.
#[rustfmt::skip]
const VARIABLES: [(&str, &str); 8] = [
    ("SRUN_CPUS_PER_TASK", "cpus-per-task"), ("SRUN_EXPORT_ENV", "export"), ("SLURM_MPI_TYPE", "mpi"),
    ("SLURM_OVERLAP", "overlap"), ("SLURM_LABELIO", "label"), ("SLURM_UNBUFFEREDIO", "unbuffered"),
    ("SLURM_KILL_BAD_EXIT", "kill-on-bad-exit"), ("SLURM_WAIT", "wait"),
];
/// The options that are about how Slurm itself launches a step, and `--whole`, since a step holds
/// only what it asks for.
///
/// `--exact`, `--quit-on-interrupt` and `--disable-status` are not here: every step behaves so.
const IGNORED: [&str; 6] = ["msg-timeout", "slurmd-debug", "resv-ports", "threads", "x11", "whole"];
/// The options that would change a step's result, and that only a whole job can have.
const REFUSED_FOR_A_STEP: [&str; 3] = ["signal", "constraint", "nodefile"];
/// The options that have had their effect, or have none, once there is a job.
#[rustfmt::skip]
const IGNORED_FOR_A_STEP: [&str; 13] = [
    "partition", "account", "comment", "dependency", "hold", "reservation", "begin", "deadline",
    "licenses", "nice", "mail-type", "mail-user", "cpus-per-gpu",
];

pub(crate) async fn run() -> anyhow::Result<ExitCode> {
    let mut arguments = SYNTAX.words_from(&VARIABLES);
    arguments.extend(own_arguments());
    let options = Options::for_job_with_command("srun", &SYNTAX, &arguments)?;
    if options.text("mpi") == Some("list") {
        print("MPI plugin types are...\n\tnone\n\tpmi2\n\tpmix")?;
        return Ok(ExitCode::SUCCESS);
    }
    if options.words().is_empty() {
        return Err(invalid!("there is no command to run").into());
    }
    let code = match Task::find(options.text("jobid")).await? {
        Some(task) => {
            check_step_options(&options)?;
            step::run(&task, &options).await?
        }
        None => run_as_job(&options).await?,
    };
    Ok(ExitCode::from(code))
}

fn check_step_options(options: &Options) -> Result<(), Invalid> {
    if std::env::var_os(WHOLE_JOB_VARIABLE).is_some() {
        options.warn_of_ignored(&IGNORED);
    } else if !step::is_launcher(options) {
        options.refuse(&REFUSED_FOR_A_STEP, "for a step; give it to sbatch")?;
        options.warn_of_ignored(&[&IGNORED[..], &IGNORED_FOR_A_STEP].concat());
    }
    Ok(())
}

/// Submits a job, joins it to this process's stdin and stdout, and returns its exit code.
async fn run_as_job(options: &Options) -> anyhow::Result<u8> {
    let script = format!(
        "#!/usr/bin/env bash\n{WHOLE_JOB_VARIABLE}=1 exec -a srun \"$ROTA_PROGRAM\" \"$@\"\n"
    );
    let mut words = vec!["srun".into()];
    words.extend(own_arguments());
    let mut client = Client::from_env()?;
    let output = ScriptOutput::AlwaysKeptByAgent;
    let mut job = prepare(options, script.as_bytes(), words, output, &mut client).await?;
    if options.text("job-name").is_none() {
        job.spec.name = options.words()[0].to_string_lossy().into_owned();
    }
    let has_terminal = options.is_set("pty") && io::stdin().is_terminal();
    let streams_input = can_read_stdin();
    job.command.streams_input = streams_input;
    job.command.terminal = has_terminal.then(terminal_size);
    let patience = options.read("immediate", units::patience)?;
    let mut stops = Signals::listen(&STOPS)?;
    let mut window_changes = signal(SignalKind::window_change())?;
    let id = client.submit(job).await?;

    let next_resize = async || {
        window_changes.recv().await;
        InputChange::Resize(terminal_size())
    };
    // The script is the first member's own process, which is its step 0.
    let script_process = [(0, 0)];
    let outcome = tokio::select! {
        ended = print_output_until_end(id, has_terminal, patience) => match ended {
            Ok(job) => return Ok(exit_code(&job)),
            Err(cause) => Err(cause),
        },
        Err(failure) = feed_stdin(id, 0, &script_process, next_resize), if streams_input => Err(failure.into()),
        stop = stops.next() => Ok((SIGNAL_EXIT_BASE + stop as i32) as u8),
    };
    client.cancel(id).await?;
    outcome
}

/// Copies the output of each of a job's attempts, and returns the job once it has ended.
async fn print_output_until_end(
    id: JobId,
    has_terminal: bool,
    patience: Option<Duration>,
) -> anyhow::Result<JobView> {
    let mut client = patient_client()?;
    let mut latest_relay: Option<Relay> = None;
    let mut raw_mode = None;
    let mut say_so_at = Some(Instant::now() + QUIET_TIME);
    let give_up_at = patience.map(|patience| Instant::now() + patience);
    let timeout = if has_terminal { TERMINAL_POLL_PERIOD } else { POLL_PERIOD };
    loop {
        let job = client.call(WaitForJob { job: id, timeout }).await?;
        if job.state == State::Pending && job.started_at.is_none() {
            if give_up_at.is_some_and(|at| at <= Instant::now()) {
                bail!("Unable to allocate resources: Requested nodes are busy");
            }
            if say_so_at.take_if(|at| *at <= Instant::now()).is_some() {
                eprintln!("srun: job {id} queued and waiting for resources");
            }
            continue;
        }
        // Until the job runs, Ctrl-C must still cancel it.
        if has_terminal && raw_mode.is_none() {
            raw_mode = Some(RawMode::enter()?);
        }
        let task = client.tasks(id, &[]).await?.pop();
        if let Some(TaskView { attempt, node: Some(node), .. }) = task {
            let mut relay = match latest_relay {
                Some(relay) if relay.log.attempt == attempt => relay,
                _ => Relay::new(LogName { job: id, attempt, ..LogName::default() }, node, None),
            };
            relay.copy(&mut client, job.state.is_finished()).await?;
            latest_relay = Some(relay);
        }
        if job.state.is_finished() {
            drop(raw_mode);
            if let Some(message) = &job.message {
                eprintln!("srun: error: {message}");
            }
            return Ok(job);
        }
    }
}

/// The job's own exit code, but never 0 unless it succeeded.
fn exit_code(job: &JobView) -> u8 {
    let code = job.exit_code.map_or(1, |code| code as u8);
    if job.state == State::Succeeded { code } else { code.max(1) }
}

#[cfg(test)]
mod tests {
    use std::ffi::OsString;

    use super::*;

    #[test]
    fn an_option_that_asks_for_what_every_step_does_gets_no_warning() {
        let words = ["--exact", "--whole", "--quit-on-interrupt", "-X", "true"].map(OsString::from);
        let options = Options::for_job("srun", &SYNTAX, words).unwrap();
        assert_eq!(options.ignored_options(&IGNORED), ["--whole"]);
    }
}
