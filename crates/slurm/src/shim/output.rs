//! The files that `--output` and `--error` name.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use anyhow::Context;
use nix::unistd::{dup2_stderr, dup2_stdout};

use crate::format::split_digits;
use crate::process::{own_user, variable};
use crate::settings::Settings;

/// A number in a file's name is padded to no more digits than this, as in Slurm.
const WIDEST_PADDING: usize = 10;

/// Points this process's stdout and stderr at the job's files, where it has any.
pub(super) fn redirect(settings: &Settings, is_step: bool) -> anyhow::Result<()> {
    // Steps often share the script's file, and a requeued job must keep what it has written.
    let truncate = !settings.append && !is_step && variable("ROTA_ATTEMPT") == "1";
    let open_pattern = |pattern: &String| {
        let path = expand(pattern, |letter| value_of(letter, settings, is_step));
        open(Path::new(&path), truncate).with_context(|| format!("cannot write to {path}"))
    };
    let output = settings.output.as_ref().map(open_pattern).transpose()?;
    let error = settings.error.as_ref().map(open_pattern).transpose()?;
    if let Some(file) = &output {
        dup2_stdout(file)?;
    }
    if let Some(file) = error.or(output) {
        dup2_stderr(file)?;
    }
    Ok(())
}

fn open(path: &Path, truncate: bool) -> io::Result<File> {
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder)?;
    }
    let file = File::options().create(true).append(true).open(path)?;
    if truncate && file.metadata()?.is_file() {
        file.set_len(0)?;
    }
    Ok(file)
}

/// What `%LETTER` stands for in a file's name.
fn value_of(letter: char, settings: &Settings, is_step: bool) -> Option<String> {
    let job = variable("ROTA_JOB_ID");
    let task = variable("ROTA_TASK_ID");
    // An array's tasks have no ids of their own, so this keeps their files apart.
    let id = if settings.array.is_some() { format!("{job}_{task}") } else { job.clone() };
    Some(match letter {
        'J' if is_step => format!("{id}.{}", variable("SLURM_STEP_ID")),
        'j' | 'J' => id,
        'A' => job,
        'a' => task,
        'x' => settings.name.clone(),
        'u' => own_user(),
        'N' => variable("ROTA_NODE"),
        'n' if is_step => variable("SLURM_NODEID"),
        't' if is_step => variable("SLURM_PROCID"),
        's' if is_step => variable("SLURM_STEP_ID"),
        'n' | 't' => "0".to_owned(),
        's' => "batch".to_owned(),
        _ => return None,
    })
}

/// Fills in a pattern. `%4j` pads a number with zeros, `%%` is a percent sign, and a backslash
/// anywhere turns all that off.
fn expand(pattern: &str, value_of: impl Fn(char) -> Option<String>) -> String {
    if pattern.contains('\\') {
        return pattern.replace('\\', "");
    }
    let mut path = String::new();
    let mut rest = pattern;
    while let Some((before, after_percent)) = rest.split_once('%') {
        path += before;
        let (digits, after_digits) = split_digits(after_percent);
        let mut letters = after_digits.chars();
        let Some(value) = letters.next().and_then(&value_of) else {
            path.push('%');
            rest = after_percent.strip_prefix('%').unwrap_or(after_percent);
            continue;
        };
        let is_number = value.parse::<u64>().is_ok();
        let width = if is_number { digits.parse().unwrap_or(0).min(WIDEST_PADDING) } else { 0 };
        path += &format!("{value:0>width$}");
        rest = letters.as_str();
    }
    path + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn file_names_are_filled_in() {
        let value_of = |letter| match letter {
            'j' => Some("12".to_owned()),
            'x' => Some("é".to_owned()),
            _ => None,
        };
        for (pattern, path) in
            [("%3x-%4j.out", "é-0012.out"), ("%%j %é%", "%j %é%"), (r"a\%j", "a%j")]
        {
            assert_eq!(expand(pattern, value_of), path);
        }
    }
}
