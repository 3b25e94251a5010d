//! A step's variables: its submitter's, less what was true only where and when it was submitted,
//! and Rota's own.

use std::collections::HashSet;
use std::ffi::{CStr, CString, c_char};

use rota_model::job::Command;
use rota_model::units::Milli;
use rota_protocol::agent::Launch;

use super::invocation::is_wrapped;
use super::progress::{JobPaths, PathId, Purpose};
use crate::keeper::containment::Mark;
use crate::keeper_link::Greeting;

/// Rota's own variables that only some tasks get, so that no other may inherit them.
const PER_TASK: [&str; 6] =
    ["ROTA_ENTRY", "ROTA_RANK", "ROTA_LOCAL_RANK", "ROTA_WORLD_SIZE", "ROTA_HOSTS", "ROTA_JOIN"];

/// What a gang's members get for PyTorch, each with the variable of Rota's that has the same value.
const FOR_PYTORCH: [(&str, Option<&str>); 5] = [
    ("RANK", Some("ROTA_RANK")),
    ("LOCAL_RANK", Some("ROTA_LOCAL_RANK")),
    ("WORLD_SIZE", Some("ROTA_WORLD_SIZE")),
    ("MASTER_ADDR", None),
    ("MASTER_PORT", None),
];

/// Variables that name a folder which a logout removes, or which another node lacks. Each has what
/// takes its place then.
const FOLDERS: [(&str, Option<&CStr>); 2] =
    [("TMPDIR", Some(c"TMPDIR=/tmp")), ("XDG_RUNTIME_DIR", None)];

/// A name and its value.
type Variable<'a> = (&'a [u8], &'a [u8]);

/// The variables, as the new process needs them.
pub(super) struct Environment {
    /// Each `NAME=value` ends with a NUL.
    block: Vec<u8>,
    /// These are not in the block. Only the new process can tell whether their folders are there.
    pub(super) folders: Vec<FolderVariable>,
}

/// A variable that is passed on only if the folder that it names can be used.
pub(super) struct FolderVariable {
    /// `NAME=value`.
    pub(super) entry: CString,
    pub(super) folder: PathId,
    /// With this, a folder that is missing is made, and if that fails this entry is used instead.
    pub(super) fallback: Option<&'static CStr>,
}

impl Environment {
    pub(super) fn pointers(&self) -> impl Iterator<Item = *const c_char> {
        let mut rest = &self.block[..];
        std::iter::from_fn(move || {
            let entry = CStr::from_bytes_until_nul(rest).ok()?;
            rest = &rest[entry.to_bytes_with_nul().len()..];
            Some(entry.as_ptr())
        })
    }
}

impl FolderVariable {
    pub(super) fn describe_replacement(&self) -> Option<String> {
        let wanted = self.entry.to_string_lossy();
        let given = self.fallback?.to_string_lossy();
        Some(format!("it ran with {given}, since {wanted} could not be used on its node"))
    }
}

pub(super) fn build(
    command: &Command,
    launch: &Launch,
    node: &Greeting,
    mark: Mark,
    paths: &mut JobPaths,
) -> Environment {
    let tag = &launch.tag;
    let devices = node.gpu_ids.iter().zip(0..u64::BITS).filter(|(_, at)| tag.gpus >> at & 1 == 1);
    let job = mark.job.to_string();
    let own = [
        ("ROTA_JOB_ID", job.clone()),
        ("ROTA_TASK_ID", mark.task.to_string()),
        ("ROTA_ATTEMPT", tag.attempt.to_string()),
        ("ROTA_NODE", node.node.to_string()),
        ("ROTA_CPUS", Milli(launch.amount.cpu_milli).to_string()),
        ("CUDA_VISIBLE_DEVICES", devices.map(|(id, _)| id.as_str()).collect::<Vec<_>>().join(",")),
    ];

    let mut variables: Vec<Variable> = command.env.iter().collect();
    let is_from_own_job = tag.process.step > 0
        && first_value(&variables, "ROTA_JOB_ID").is_some_and(|value| value == job.as_bytes());
    if !is_from_own_job {
        remove_gang_variables(&mut variables);
        // Slurm's wrapper sees to these itself.
        if !is_wrapped(command) {
            remove_slurm_variables(&mut variables);
        }
    }
    variables.retain(|(name, _)| !PER_TASK.iter().any(|own| own.as_bytes() == *name));
    variables.extend(own.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes())));
    let of_launch = launch.variables.iter();
    variables.extend(of_launch.map(|(name, value)| (name.as_bytes(), value.as_bytes())));
    variables.extend(launch.entry.as_deref().map(|entry| (&b"ROTA_ENTRY"[..], entry)));
    variables.push((b"PWD", &command.cwd));
    pack(&variables, paths)
}

/// The submitter's own variables come first, and those of `--env` after them.
fn first_value<'a>(variables: &[Variable<'a>], name: &str) -> Option<&'a [u8]> {
    variables.iter().find(|(found, _)| *found == name.as_bytes()).map(|&(_, value)| value)
}

/// Removes what the submitter had only as a member of a gang. A value that it chose itself stays.
fn remove_gang_variables(variables: &mut Vec<Variable>) {
    if first_value(variables, "ROTA_WORLD_SIZE").is_none() {
        return;
    }
    for (name, twin) in FOR_PYTORCH {
        let Some(at) = variables.iter().position(|(found, _)| *found == name.as_bytes()) else {
            continue;
        };
        let (_, value) = variables[at];
        if twin.is_none_or(|twin| first_value(variables, twin) == Some(value)) {
            variables.remove(at);
        }
    }
}

/// Removes what the submitter had only as a part of a job of `sbatch`.
fn remove_slurm_variables(variables: &mut Vec<Variable>) {
    if first_value(variables, "ROTA_SLURM").is_none() {
        return;
    }
    variables.retain(|&(name, _)| match name {
        b"SLURM_CONF" => true,
        b"ROTA_SLURM" | b"ROTA_PROGRAM" | b"SLURMD_NODENAME" => false,
        _ => !name.starts_with(b"SLURM_"),
    });
}

/// The last of a name wins, and the order is kept.
fn pack(variables: &[Variable], paths: &mut JobPaths) -> Environment {
    let mut seen =
        HashSet::with_capacity_and_hasher(variables.len(), foldhash::fast::RandomState::default());
    let mut latest_first = Vec::with_capacity(variables.len());
    for &(name, value) in variables.iter().rev() {
        let is_latest = seen.insert(name);
        if is_latest {
            latest_first.push((name, value));
        }
    }

    let size = latest_first.iter().map(|(name, value)| name.len() + value.len() + 2).sum();
    let mut environment = Environment { block: Vec::with_capacity(size), folders: Vec::new() };
    for &(name, value) in latest_first.iter().rev() {
        match FOLDERS.iter().find(|(folder, _)| folder.as_bytes() == name && !value.is_empty()) {
            Some(&(known_name, fallback)) => environment.folders.push(FolderVariable {
                entry: CString::new([name, b"=", value].concat()).unwrap_or_default(),
                folder: paths.add(Purpose::Variable(known_name), value),
                fallback,
            }),
            None => {
                for part in [name, b"=", value, b"\0"] {
                    environment.block.extend_from_slice(part);
                }
            }
        }
    }
    environment
}
