//! `sbatch`: submits a script.

use std::path::Path;
use std::process::ExitCode;

use rota_client::attach::patient_client;
use rota_client::{Client, Reason, State};
use rota_model::{Invalid, JobId, invalid, limits, text};
use rota_protocol::calls::CheckJob;

use super::inputs::options_from_variables;
use crate::job::{SBATCH_SYNTAX, ScriptOutput, directives, prepare};
use crate::options::Options;
use crate::process::{STDIN, own_arguments, print, read_file};

/// The variables that `salloc` lacks, each by what follows `SBATCH_`, with its option.
const OWN_VARIABLES: [(&str, &str); 11] = [
    ("ARRAY_INX", "array"),
    ("ERROR", "error"),
    ("EXPORT", "export"),
    ("GET_USER_ENV", "get-user-env"),
    ("IGNORE_PBS", "ignore-pbs"),
    ("INPUT", "input"),
    ("NO_REQUEUE", "no-requeue"),
    ("OPEN_MODE", "open-mode"),
    ("OUTPUT", "output"),
    ("REQUEUE", "requeue"),
    ("WAIT", "wait"),
];

pub(crate) async fn run() -> anyhow::Result<ExitCode> {
    let script = read_script(&Options::for_job("sbatch", &SBATCH_SYNTAX, own_arguments())?)?;
    // The last word on an option wins.
    let mut arguments = directives(&script)?;
    arguments.extend(options_from_variables("SBATCH", &SBATCH_SYNTAX, &OWN_VARIABLES));
    arguments.extend(own_arguments());
    let options = Options::for_job("sbatch", &SBATCH_SYNTAX, arguments)?;
    options.warn_of_ignored(&[]);
    if !options.is_set("ignore-pbs") && has_only_other_directives(&script) {
        eprintln!("rota: ignoring the #PBS and #BSUB lines; write them as #SBATCH lines");
    }

    let mut client = Client::from_env()?;
    let job =
        prepare(&options, &script, options.words(), ScriptOutput::SlurmFile, &mut client).await?;
    if options.is_set("test-only") {
        client.call(CheckJob { job }).await?;
        eprintln!("sbatch: the job would be accepted");
        return Ok(ExitCode::SUCCESS);
    }
    let id = client.submit(job).await?;
    if options.is_set("parsable") {
        print(id)?;
    } else if !options.is_set("quiet") {
        print(format!("Submitted batch job {id}"))?;
    }
    Ok(ExitCode::from(if options.is_set("wait") { await_exit_code(id).await? } else { 0 }))
}

/// From `--wrap`, from the file that is named, or else from stdin.
fn read_script(command_line: &Options) -> Result<Vec<u8>, Invalid> {
    let words = command_line.words();
    if let Some(line) = command_line.text("wrap") {
        if !words.is_empty() {
            return Err(invalid!(
                "--wrap takes no script and no arguments; put its command in quotes"
            ));
        }
        return Ok(format!("#!/bin/sh\n{line}\n").into_bytes());
    }
    let path = words.first().map_or(Path::new(STDIN), Path::new);
    let script = text::script(read_file(path, limits::SCRIPT_BYTES)?);
    if script.trim_ascii().is_empty() {
        return Err(invalid!("the script is empty; give a file, a script on stdin, or --wrap"));
    }
    Ok(script)
}

/// Whether it is written for another scheduler, whose lines Slurm would read.
fn has_only_other_directives(script: &[u8]) -> bool {
    let has_line =
        |start: &[u8]| script.split(|&byte| byte == b'\n').any(|line| line.starts_with(start));
    (has_line(b"#PBS") || has_line(b"#BSUB")) && !has_line(b"#SBATCH")
}

/// The highest exit code among the job's tasks. An end by a signal or a cancel counts as 1.
async fn await_exit_code(id: JobId) -> anyhow::Result<u8> {
    let mut client = patient_client()?;
    let state = client.wait(id).await?.state;
    if state == State::Succeeded {
        return Ok(0);
    }
    eprintln!("rota: job {id} has ended as {state}");
    let failed = client.tasks(id, &[State::Failed]).await?;
    let exited = failed.iter().filter(|task| task.reason == Some(Reason::ExitCode));
    let highest = exited.filter_map(|task| u8::try_from(task.exit_code?).ok()).max();
    Ok(highest.unwrap_or(1).max(1))
}
