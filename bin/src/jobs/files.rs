//! The files that a job's options name: its script, and its list.

use std::path::Path;

use rota_model::job::List;
use rota_model::{Invalid, invalid, limits, text};

use super::Flags;
use crate::output::read_input;

/// `None` if the file is a compiled program, which is run from where it is.
pub(super) fn read_script(path: &Path) -> Result<Option<Vec<u8>>, Invalid> {
    let mut magic = [0; 4];
    let is_program = path.is_file()
        && std::fs::File::open(path)
            .and_then(|mut it| std::io::Read::read_exact(&mut it, &mut magic))
            .is_ok()
        && magic == *b"\x7fELF";
    if is_program {
        return Ok(None);
    }
    let script = read_input(path, limits::SCRIPT_BYTES).map_err(|Invalid(cause)| {
        invalid!("{cause}; to run a command and not a script, put `--` before it, or in a pipeline use `command`")
    })?;
    let (script, name) = (text::script(script), path.display());
    match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
        _ if script.starts_with(b"#!") => Ok(Some(script)),
        Some("toml") => {
            Err(invalid!("{name} is not a script; for a pipeline, use `rota submit --file {name}`"))
        }
        Some("py" | "r" | "jl" | "pl" | "rb" | "js") => Err(invalid!(
            "{name} has no #! line, so /bin/sh would run it; add one, or put `--` and its interpreter before it"
        )),
        _ => Ok(Some(script)),
    }
}

/// The options in `#ROTA` lines, which must come before the script's first command.
pub(super) fn directives(script: &[u8], path: &Path) -> Result<Flags, Invalid> {
    let script = String::from_utf8_lossy(script);
    let header = script
        .lines()
        .map(str::trim)
        .zip(1..)
        .take_while(|(line, _)| line.is_empty() || line.starts_with('#'));
    let mut flags = Flags::default();
    for (line, number) in header {
        let (marker, options) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        if marker.eq_ignore_ascii_case("#ROTA") {
            let at = |cause: &str| invalid!("{}, line {number}: {cause}", path.display());
            let words = shlex::split(options).ok_or_else(|| at("a quote is not closed"))?;
            flags = Flags::parse(words).map_err(|cause| at(&cause))?.over(flags);
        }
    }
    Ok(flags)
}

pub(super) fn read_list(path: &Path) -> Result<List, Invalid> {
    let lines = text::normalise(&read_input(path, limits::LIST_BYTES)?);
    let entries = lines.split(|&byte| byte == b'\n').filter(|line| !line.trim_ascii().is_empty());
    Ok(List(entries.flat_map(|entry| entry.iter().chain(b"\n")).copied().collect()))
}
