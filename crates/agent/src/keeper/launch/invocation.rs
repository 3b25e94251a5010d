//! A step's program and arguments, as `execve` takes them.

use std::ffi::{CString, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use rota_model::job::{Command, Sandbox};
use rota_protocol::agent::Launch;

use crate::container::Entry;
use crate::keeper_link::{Greeting, OWN_PROGRAM};

/// Where a program is looked for if the task has no `PATH`.
const DEFAULT_PATH: &[u8] = b"/usr/local/bin:/usr/bin:/bin";
/// Stands for the task's entry in an argument.
const PLACEHOLDER: &[u8] = b"{}";

/// Whether the keeper's own binary runs first, as it does for Slurm's scripts and steps.
pub(super) fn is_wrapped(command: &Command) -> bool {
    let program = match &command.script {
        Some(script) => rota_model::text::interpreter(script).next(),
        None => command.argv.first().map(|program| &program[..]),
    };
    program == Some(OWN_PROGRAM.as_bytes())
}

/// The script as its author wrote it, if there is one. A wrapper's `#!` line comes before that.
pub(super) fn script_text(command: &Command) -> Option<&[u8]> {
    let script = command.script.as_deref()?;
    if !is_wrapped(command) {
        return Some(script);
    }
    Some(script.splitn(2, |&byte| byte == b'\n').nth(1).unwrap_or_default())
}

/// The program and its arguments. `script_path` is where [`script_text`] has been written.
pub(super) fn arguments(
    command: &Command,
    launch: &Launch,
    script_path: Option<&Path>,
) -> Vec<CString> {
    let fill = |word: &[u8]| match &launch.entry {
        Some(entry) => with_entry(word, entry),
        None => word.to_vec(),
    };
    let mut words: Vec<_> = command.argv.iter().map(|word| fill(word)).collect();
    if let Some((script, path)) = command.script.as_deref().zip(script_path) {
        let start = rota_model::text::interpreter(script).chain([path.as_os_str().as_bytes()]);
        words.splice(..1, start.map(<[u8]>::to_vec));
    }
    words.into_iter().map(|word| CString::new(word).unwrap_or_default()).collect()
}

/// The same arguments, or if the job has an image, those that run them in it.
pub(super) fn in_image(
    arguments: Vec<CString>,
    launch: &Launch,
    node: &Greeting,
    script_path: Option<&Path>,
) -> Vec<CString> {
    let Some(Sandbox { image: Some(image), mounts, .. }) = launch.sandbox.as_deref() else {
        return arguments;
    };
    let entry = Entry {
        image: image.clone(),
        mounts: mounts.clone(),
        runtimes: node.equipment.runtimes.clone(),
        script: script_path.map(Path::to_owned),
        command: arguments.into_iter().map(|word| OsString::from_vec(word.into_bytes())).collect(),
    };
    let words = entry.into_words().into_iter();
    words.map(|word| CString::new(word.into_vec()).unwrap_or_default()).collect()
}

fn with_entry(word: &[u8], entry: &[u8]) -> Vec<u8> {
    let mut filled = Vec::new();
    let mut rest = word;
    while let Some(at) = rest.windows(PLACEHOLDER.len()).position(|part| part == PLACEHOLDER) {
        filled.extend(&rest[..at]);
        filled.extend(entry);
        rest = &rest[at + PLACEHOLDER.len()..];
    }
    filled.extend(rest);
    filled
}

/// Where the program may be, by the task's own `PATH`.
pub(super) fn search_path(program: &[u8], command: &Command) -> Vec<Vec<u8>> {
    if program.contains(&b'/') {
        return vec![program.to_vec()];
    }
    let own_path = command.env.iter().filter(|(name, _)| name == b"PATH").last();
    let folders = own_path.map_or(DEFAULT_PATH, |(_, path)| path).split(|&byte| byte == b':');
    let within =
        |folder: &[u8]| [if folder.is_empty() { b"." } else { folder }, b"/", program].concat();
    folders.map(within).collect()
}
