//! `sbatch`: submits a script.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::ensure;
use rota_client::attach::patient_client;
use rota_client::{Client, State};
use rota_model::{Invalid, invalid, limits, text};

use crate::job::{SBATCH_SYNTAX, ScriptOutput, directives, submission, take_whole_nodes};
use crate::options::Options;
use crate::process::{own_arguments, print};

const STDIN: &str = "/dev/stdin";

pub(crate) async fn run() -> anyhow::Result<()> {
    let command_line = Options::for_job("sbatch", &SBATCH_SYNTAX, own_arguments())?;
    let script = match command_line.text("wrap") {
        Some(line) => format!("#!/bin/sh\n{line}\n").into_bytes(),
        None => read_script(command_line.words().first())?,
    };
    // The command line comes last, so that it wins over the script.
    let mut arguments = directives(&script)?;
    arguments.extend(own_arguments());
    let options = Options::for_job("sbatch", &SBATCH_SYNTAX, arguments)?;
    options.warn_of_ignored(&[]);

    let mut client = Client::from_env()?;
    let mut job = submission(&options, &script, options.words(), ScriptOutput::SlurmFile)?;
    take_whole_nodes(&options, &mut job.spec, &mut client).await?;
    let id = client.submit(job).await?;
    if options.is_set("parsable") {
        print(id)?;
    } else {
        print(format!("Submitted batch job {id}"))?;
    }
    if options.is_set("wait") {
        let state = patient_client()?.wait(id).await?.state;
        ensure!(state == State::Succeeded, "job {id} has ended as {state}");
    }
    Ok(())
}

/// Reads a script from a file, or with none from stdin.
fn read_script(path: Option<&OsString>) -> Result<Vec<u8>, Invalid> {
    let path = path.map_or(Path::new(STDIN), Path::new);
    // One byte past the limit is enough to have the job refused.
    let limit = limits::SCRIPT_BYTES as u64 + 1;
    let mut script = Vec::new();
    let outcome = if path.as_os_str() == STDIN {
        io::stdin().take(limit).read_to_end(&mut script)
    } else {
        File::open(path).and_then(|file| file.take(limit).read_to_end(&mut script))
    };
    outcome.map_err(|error| invalid!("cannot read {}: {error}", path.display()))?;
    Ok(text::script(script))
}
