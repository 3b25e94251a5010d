//! `srun`: inside a job it runs a step in that job's allocation.
//!
//! Outside, it submits a job whose script is this same `srun`, and follows that job.

use std::future::pending;
use std::process::ExitCode;
use std::time::Duration;

use rota_client::attach::{Relay, feed_stdin, patient_client};
use rota_client::{Client, Error, JobView, State, TaskView};
use rota_model::{Invalid, JobId, invalid};
use rota_protocol::agent::LogName;
use rota_protocol::calls::WaitForJob;

use crate::job::{ScriptOutput, prepare};
use crate::options::{Options, Syntax};
use crate::process::own_arguments;
use crate::step::Task;

/// Set when this `srun` is the one that its job was made for, so its options have had their effect.
const WHOLE_JOB_VARIABLE: &str = "ROTA_SRUN_JOB";
/// How often a job's output is fetched.
const POLL_PERIOD: Duration = Duration::from_millis(200);
/// What a shell reports for a command that SIGINT ended.
const INTERRUPTED: u8 = 130;

const SYNTAX: Syntax =
    Syntax { with_value: &[], switches: &["label/l", "unbuffered/u", "overlap", "exact"] };
/// The options that would change a step's result, and that only a whole job can have.
const REFUSED_FOR_A_STEP: &[&str] =
    &["time", "signal", "dependency", "exclude", "constraint", "hold", "reservation"];
/// The options that mean nothing for a step, since it shares all that its job has.
#[rustfmt::skip]
const IGNORED_FOR_A_STEP: &[&str] = &[
    "cpus-per-task", "cpus-per-gpu", "mem", "mem-per-cpu", "mem-per-gpu",
    "gres", "gpus", "gpus-per-node", "gpus-per-task", "licenses", "exclusive",
    "partition", "job-name", "account", "comment",
];

pub(crate) async fn run() -> anyhow::Result<ExitCode> {
    let options = Options::for_job("srun", &SYNTAX, own_arguments())?;
    if options.words().is_empty() {
        return Err(invalid!("there is no command to run").into());
    }
    let code = match Task::enclosing() {
        Some(task) => {
            check_step_options(&options)?;
            task.run_step(&options).await?
        }
        None => run_as_job(&options).await?,
    };
    Ok(ExitCode::from(code))
}

fn check_step_options(options: &Options) -> Result<(), Invalid> {
    if std::env::var_os(WHOLE_JOB_VARIABLE).is_some() {
        options.warn_of_ignored(&[]);
    } else {
        options.refuse(REFUSED_FOR_A_STEP, "for a step; give it to sbatch")?;
        options.warn_of_ignored(IGNORED_FOR_A_STEP);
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
    job.command.streams_input = true;
    let id = client.submit(job).await?;

    // The script is the first member's own process, which is its step 0.
    let script_process = [(0, 0)];
    tokio::select! {
        ended = print_output_until_end(id) => Ok(exit_code(&ended?)),
        Err(failure) = feed_stdin(id, 0, &script_process, pending) => Err(failure.into()),
        _ = tokio::signal::ctrl_c() => {
            client.cancel(id).await?;
            Ok(INTERRUPTED)
        }
    }
}

/// Copies the output of each of a job's attempts, and returns the job once it has ended.
async fn print_output_until_end(id: JobId) -> Result<JobView, Error> {
    let mut client = patient_client()?;
    let mut latest_relay: Option<Relay> = None;
    loop {
        let job = client.call(WaitForJob { job: id, timeout: POLL_PERIOD }).await?;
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
            return Ok(job);
        }
    }
}

/// The job's own exit code, but never 0 unless it succeeded.
fn exit_code(job: &JobView) -> u8 {
    let code = job.exit_code.map_or(1, |code| code as u8);
    if job.state == State::Succeeded { code } else { code.max(1) }
}
