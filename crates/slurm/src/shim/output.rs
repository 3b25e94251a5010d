//! The files that `--input`, `--output` and `--error` name.

use std::fs::File;
use std::path::Path;

use anyhow::Context;
use nix::unistd::{dup2_stderr, dup2_stdin, dup2_stdout};

use super::variables::own_run;
use crate::pattern::{Rank, Writer};
use crate::process::{open_output, own_user, variable};
use crate::settings::Settings;

/// Points this process's stdin, stdout and stderr at the job's files, where it has any.
pub(super) fn redirect(settings: &Settings, is_step: bool) -> anyhow::Result<()> {
    let run = own_run();
    let rank = is_step.then(|| Rank {
        step: variable("SLURM_STEP_ID"),
        number: variable("SLURM_PROCID"),
        node_number: variable("SLURM_NODEID"),
    });
    let writer = Writer {
        job: run.job,
        task: run.task,
        user: &own_user(),
        node: &variable("ROTA_NODE"),
        rank,
    };
    // A requeued job keeps what its script has written.
    let truncate =
        !settings.append && (is_step || run.attempt == 1 || settings.truncates_at_requeue);
    let open_pattern = |pattern: &String| {
        let path = writer.expand(pattern, settings);
        open_output(Path::new(&path), truncate).with_context(|| format!("cannot write to {path}"))
    };
    let output = settings.output.as_ref().map(open_pattern).transpose()?;
    let error = settings.error.as_ref().map(open_pattern).transpose()?;
    if let Some(file) = &output {
        dup2_stdout(file)?;
    }
    if let Some(file) = error.or(output.filter(|_| !is_step)) {
        dup2_stderr(file)?;
    }
    if let Some(pattern) = settings.input.as_ref().filter(|_| !is_step) {
        let path = writer.expand(pattern, settings);
        dup2_stdin(File::open(&path).with_context(|| format!("cannot read {path}"))?)?;
    }
    Ok(())
}
