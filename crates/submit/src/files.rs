//! What a job runs: its script, and the options in that.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use rota_model::{Invalid, invalid, limits, text};

use crate::input::read_input;
use crate::options::JobOptions;

const ELF_MAGIC: [u8; 4] = *b"\x7fELF";

/// Reads a script. A compiled program gives `None`, and is run from where it is.
pub(crate) fn read_script(path: &Path) -> Result<Option<Vec<u8>>, Invalid> {
    if is_compiled(path) {
        return Ok(None);
    }
    let script = read_input(path, limits::SCRIPT_BYTES).map_err(|Invalid(cause)| {
        invalid!(
            "{cause}; to run a command and not a script, put `--` before it, or in a pipeline use `command`"
        )
    })?;
    let script = text::script(script);
    if script.starts_with(b"#!") {
        return Ok(Some(script));
    }
    let name = path.display();
    match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
        Some("toml") => {
            Err(invalid!("{name} is not a script; for a pipeline, use `rota submit --file {name}`"))
        }
        Some("py" | "r" | "jl" | "pl" | "rb" | "js") => Err(invalid!(
            "{name} has no #! line, so /bin/sh would run it; add one, or put `--` and its interpreter before it"
        )),
        _ => Ok(Some(script)),
    }
}

fn is_compiled(path: &Path) -> bool {
    // Looking at the start of a pipe would take it from the script.
    if !path.is_file() {
        return false;
    }
    let mut start = [0; ELF_MAGIC.len()];
    let read = File::open(path).and_then(|mut file| file.read_exact(&mut start));
    read.is_ok() && start == ELF_MAGIC
}

/// The options in a script's `#ROTA` lines, which must come before its first command.
pub(crate) fn directives(script: &[u8], path: &Path) -> Result<JobOptions, Invalid> {
    let mut options = JobOptions::default();
    for (line, number) in String::from_utf8_lossy(script).lines().map(str::trim).zip(1..) {
        if !line.is_empty() && !line.starts_with('#') {
            break;
        }
        let (marker, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        if !marker.eq_ignore_ascii_case("#ROTA") {
            continue;
        }
        let on_line = |cause: &str| invalid!("{}, line {number}: {cause}", path.display());
        let words = shlex::split(rest).ok_or_else(|| on_line("a quote is not closed"))?;
        options = JobOptions::parse(words).map_err(|Invalid(cause)| on_line(&cause))?.over(options);
    }
    Ok(options)
}
