//! A task's arguments and environment, as `execve` takes them.

use std::collections::HashSet;
use std::ffi::CString;
use std::os::fd::{AsRawFd, OwnedFd};

use rota_model::job::Command;
use rota_model::units::Milli;
use rota_protocol::agent::Launch;

use super::output::task_number;
use crate::keeper_link::Greeting;

/// What a job that is submitted from within a task must not inherit.
const PER_TASK: [&str; 6] =
    ["ROTA_ENTRY", "ROTA_RANK", "ROTA_LOCAL_RANK", "ROTA_WORLD_SIZE", "ROTA_HOSTS", "ROTA_JOIN"];

pub(super) fn arguments(
    command: &Command,
    launch: &Launch,
    script: Option<&OwnedFd>,
) -> Vec<CString> {
    let mut words: Vec<_> =
        command.argv.iter().map(|word| with_entry(word, launch.entry.as_deref())).collect();
    if let Some((file, text)) = script.zip(command.script.as_deref()) {
        let path = format!("/proc/self/fd/{}", file.as_raw_fd()).into_bytes();
        words.splice(..1, rota_model::text::interpreter(text).map(<[u8]>::to_vec).chain([path]));
    }
    words.into_iter().map(|word| CString::new(word).unwrap_or_default()).collect()
}

fn with_entry(word: &[u8], entry: Option<&[u8]>) -> Vec<u8> {
    let (mut filled, mut rest) = (Vec::new(), word);
    while let Some((at, entry)) = rest.windows(2).position(|pair| pair == b"{}").zip(entry) {
        filled.extend([&rest[..at], entry].concat());
        rest = &rest[at + 2..];
    }
    filled.extend(rest);
    filled
}

/// Where the program may be, by the task's own `PATH`.
pub(super) fn search_path(program: &[u8], command: &Command) -> Vec<CString> {
    if program.contains(&b'/') {
        return Vec::from_iter(CString::new(program));
    }
    let path = command.env.iter().filter(|(name, _)| name == b"PATH").last().map(|(_, path)| path);
    let folders = path.unwrap_or(b"/usr/local/bin:/usr/bin:/bin").split(|&byte| byte == b':');
    let within =
        |folder: &[u8]| [if folder.is_empty() { b"." } else { folder }, b"/", program].concat();
    folders.filter_map(|folder| CString::new(within(folder)).ok()).collect()
}

pub(super) fn environment(command: &Command, launch: &Launch, node: &Greeting) -> Vec<u8> {
    let tag = &launch.tag;
    let devices = node.gpu_ids.iter().zip(0..u64::BITS).filter(|(_, at)| tag.gpus >> at & 1 == 1);
    let standard = [
        ("ROTA_JOB_ID", command.alias.unwrap_or(tag.job).to_string()),
        ("ROTA_TASK_ID", task_number(tag).to_string()),
        ("ROTA_ATTEMPT", tag.attempt.to_string()),
        ("ROTA_NODE", node.node.to_string()),
        ("ROTA_CPUS", Milli(launch.amount.cpu_milli).to_string()),
        ("CUDA_VISIBLE_DEVICES", devices.map(|(id, _)| id.as_str()).collect::<Vec<_>>().join(",")),
    ];
    let inherited =
        command.env.iter().filter(|(name, _)| !PER_TASK.iter().any(|it| it.as_bytes() == *name));
    let variables: Vec<(&[u8], &[u8])> = inherited
        .chain(standard.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes())))
        .chain(launch.variables.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes())))
        .chain(launch.entry.as_deref().map(|entry| (&b"ROTA_ENTRY"[..], entry)))
        .chain([(&b"PWD"[..], &command.cwd[..])])
        .collect();

    // The last of a name wins.
    let (mut seen, mut block) =
        (HashSet::with_capacity(variables.len()), Vec::with_capacity(command.env.0.len() + 512));
    for (name, value) in variables.into_iter().rev().filter(|&(name, _)| seen.insert(name)) {
        [name, b"=", value, b"\0"].into_iter().for_each(|part| block.extend_from_slice(part));
    }
    block
}
