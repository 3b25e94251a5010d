//! A step's variables: its submitter's, less what was true only where and when it was submitted,
//! and Rota's own.

use std::collections::HashSet;
use std::ffi::{CStr, CString, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rota_model::job::Command;
use rota_model::units::{MILLI_PER_UNIT, Milli};
use rota_protocol::agent::Launch;
use rota_protocol::allocation::{SOCKET_VARIABLE, STANDS_FOR_VARIABLE};
use rota_protocol::step::{MPI_MARKER, MPI_VARIABLES};

use super::invocation::is_wrapped;
use super::progress::{JobPaths, PathId, Purpose};
use super::socket;
use crate::keeper::containment::Mark;
use crate::keeper_link::Greeting;

/// Rota's own variables that only some tasks get, so that no other may inherit them.
const PER_TASK: [&str; 8] = [
    SOCKET_VARIABLE,
    STANDS_FOR_VARIABLE,
    "ROTA_ENTRY",
    "ROTA_RANK",
    "ROTA_LOCAL_RANK",
    "ROTA_WORLD_SIZE",
    "ROTA_HOSTS",
    "ROTA_JOIN",
];

/// What a gang's members get for PyTorch, each with the variable of Rota's that has the same value.
const FOR_PYTORCH: [(&str, Option<&str>); 6] = [
    ("RANK", Some("ROTA_RANK")),
    ("LOCAL_RANK", Some("ROTA_LOCAL_RANK")),
    ("LOCAL_WORLD_SIZE", None),
    ("WORLD_SIZE", Some("ROTA_WORLD_SIZE")),
    ("MASTER_ADDR", None),
    ("MASTER_PORT", None),
];

/// How many threads OpenMP and the numerical libraries start. The others follow the first, if only
/// that is set.
const THREAD_COUNTS: [&str; 5] = [
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
];
/// Holds the count that Rota gave, so that a job that is submitted from a task can tell it from a user's.
const GIVEN_THREADS: &str = "ROTA_THREADS";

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
    scratch: Option<&Path>,
    paths: &mut JobPaths,
) -> Environment {
    let tag = &launch.tag;
    let gpus = launch.gpus().visible;
    let devices = node.gpu_ids.iter().zip(0..u64::BITS).filter(|(_, at)| gpus >> at & 1 == 1);
    let job = mark.job.to_string();
    let own = [
        ("ROTA_JOB_ID", job.clone()),
        ("ROTA_TASK_ID", mark.task.to_string()),
        ("ROTA_ATTEMPT", tag.attempt.to_string()),
        ("ROTA_NODE", node.node.to_string()),
        ("ROTA_CPUS", Milli(launch.amount.cpu_milli).to_string()),
        ("CUDA_VISIBLE_DEVICES", devices.map(|(id, _)| id.as_str()).collect::<Vec<_>>().join(",")),
    ];

    let of_socket = socket::variables(command, tag, node);
    let mut variables: Vec<Variable> = command.env.iter().collect();
    let names_own_job = || first_value(&variables, "ROTA_JOB_ID") == Some(job.as_bytes());
    let is_from_own_job = tag.rank.is_some() || (tag.process.step > 0 && names_own_job());
    if !is_from_own_job {
        remove_gang_variables(&mut variables);
        // Slurm's wrapper sees to these itself.
        if !is_wrapped(command) {
            remove_slurm_variables(&mut variables);
        }
    }
    if first_value(&variables, MPI_MARKER).is_some() {
        variables.retain(|(name, _)| !MPI_VARIABLES.iter().any(|own| own.as_bytes() == *name));
    }
    remove_inherited_resources(&mut variables);
    // Slurm sets none, and a script's CPUs are for all the ranks that it will start.
    let threads = launch.amount.cpu_milli.div_ceil(MILLI_PER_UNIT).max(1).to_string();
    if !is_wrapped(command) && tag.rank.is_none() {
        add_thread_counts(&mut variables, threads.as_bytes());
    }
    if let Some(scratch) = scratch.map(|folder| folder.as_os_str().as_bytes()) {
        variables.extend([(&b"ROTA_SCRATCH"[..], scratch), (b"TMPDIR", scratch)]);
    }
    variables.retain(|(name, _)| !PER_TASK.iter().any(|own| own.as_bytes() == *name));
    variables.extend(own.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes())));
    variables.extend(of_socket.iter().map(|(name, value)| (name.as_bytes(), &value[..])));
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
        // With GPUs, every member's `LOCAL_RANK` is 0.
        let is_for_gpus = name == "LOCAL_RANK" && value == b"0";
        if is_for_gpus || twin.is_none_or(|twin| first_value(variables, twin) == Some(value)) {
            variables.remove(at);
        }
    }
}

/// Removes the thread counts and the scratch folder of a task that the command was sent from.
fn remove_inherited_resources(variables: &mut Vec<Variable>) {
    let mut remove_copies = |given_in: &str, names: &[&str]| {
        let Some(given) = first_value(variables, given_in) else { return };
        for name in names.iter().chain([&given_in]) {
            let first = variables.iter().position(|(found, _)| *found == name.as_bytes());
            if let Some(at) = first.filter(|&at| variables[at].1 == given) {
                variables.remove(at);
            }
        }
    };
    remove_copies(GIVEN_THREADS, &THREAD_COUNTS);
    remove_copies("ROTA_SCRATCH", &["TMPDIR"]);
}

fn add_thread_counts<'a>(variables: &mut Vec<Variable<'a>>, count: &'a [u8]) {
    if first_value(variables, THREAD_COUNTS[0]).is_some() {
        return;
    }
    for name in THREAD_COUNTS.into_iter().chain([GIVEN_THREADS]) {
        if first_value(variables, name).is_none() {
            variables.push((name.as_bytes(), count));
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
