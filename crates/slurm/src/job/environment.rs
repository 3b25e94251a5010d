//! The variables that a job is submitted with: `--export`, and those that repeat its options.

use std::env;
use std::path::{Path, PathBuf};

use rota_model::job::{Command, Environment};
use rota_model::{ByteString, Invalid, limits};

use crate::cluster::DEFAULT_QOS;
use crate::options::Options;
use crate::process::read_file;
use crate::settings::{GANG_VARIABLES, Settings, set_variables};

/// The variables that say what an option was given as.
const REPEATED_OPTIONS: [(&str, &str); 17] = [
    ("SLURM_CPUS_PER_GPU", "cpus-per-gpu"),
    ("SLURM_DISTRIBUTION", "distribution"),
    ("SLURM_EXPORT_ENV", "export"),
    ("SLURM_GPUS", "gpus"),
    ("SLURM_GPUS_PER_NODE", "gpus-per-node"),
    ("SLURM_GPUS_PER_SOCKET", "gpus-per-socket"),
    ("SLURM_GPUS_PER_TASK", "gpus-per-task"),
    ("SLURM_JOB_ACCOUNT", "account"),
    ("SLURM_JOB_CONSTRAINTS", "constraint"),
    ("SLURM_JOB_DEPENDENCY", "dependency"),
    ("SLURM_JOB_LICENSES", "licenses"),
    ("SLURM_JOB_RESERVATION", "reservation"),
    ("SLURM_NTASKS_PER_CORE", "ntasks-per-core"),
    ("SLURM_NTASKS_PER_GPU", "ntasks-per-gpu"),
    ("SLURM_NTASKS_PER_NODE", "ntasks-per-node"),
    ("SLURM_NTASKS_PER_SOCKET", "ntasks-per-socket"),
    ("SLURM_THREADS_PER_CORE", "threads-per-core"),
];

/// What follows `SLURM_` in the names of the variables that describe a job or a step.
#[rustfmt::skip]
const JOB_PREFIXES: [&str; 24] = [
    "ARRAY_", "CPUS_", "DISTRIBUTION", "EXPORT_ENV", "GPUS", "GTIDS", "JOB", "LAUNCH_", "LOCALID",
    "MEM_PER_", "NNODES", "NODE", "NPROCS", "NTASKS", "OVERCOMMIT", "PRIO_", "PROCID", "RESTART_",
    "SRUN_", "STEP", "SUBMIT_", "TASK", "THREADS_", "TRES_",
];

/// Gives a new job's command its variables, and notes in `settings` what the shim must add.
pub(super) fn set_for_job(
    options: &Options,
    command: &mut Command,
    settings: &mut Settings,
) -> Result<(), Invalid> {
    let is_within_a_job = Settings::inherited().is_some();
    let is_in_a_gang = env::var_os("ROTA_WORLD_SIZE").is_some();
    keep_variables(command, |name| {
        let name = String::from_utf8_lossy(name);
        let describes_a_job = name
            .strip_prefix("SLURM_")
            .is_some_and(|rest| JOB_PREFIXES.iter().any(|prefix| rest.starts_with(prefix)));
        let is_the_gangs = is_in_a_gang && !is_within_a_job && GANG_VARIABLES.contains(&&*name);
        let is_the_outer_jobs = is_within_a_job && describes_a_job;
        !is_the_outer_jobs && !is_the_gangs
    });
    export(options, command);
    if let Some(block) = options.read("export-file", read_export_file)? {
        if !options.is_set("export") {
            keep_variables(command, is_always_passed);
        }
        command.env = Environment([&command.env.0[..], &block, b"\0"].concat().into());
    }

    let items = export_items(options);
    let is_partial =
        !exports_all(&items) && !items.iter().any(|item| item.eq_ignore_ascii_case("nil"));
    settings.wants_login = is_partial || options.is_set("get-user-env");
    settings.links = settings.wants_login.then(folder_of_links).flatten();
    for (name, value) in command.env.iter() {
        if let Some(name) = GANG_VARIABLES.into_iter().find(|known| known.as_bytes() == name) {
            settings
                .own_variables
                .insert(name.to_owned(), String::from_utf8_lossy(value).into_owned());
        }
    }
    set_variables(command, &repeat_options(options, &settings.partition)?);
    Ok(())
}

/// Applies `--export`, which is `ALL`, `NONE`, `NIL`, or the names to pass on, each perhaps with a
/// new value. Rota's and Slurm's own variables always pass.
pub(crate) fn export(options: &Options, command: &mut Command) {
    let items = export_items(options);
    if !exports_all(&items) {
        keep_variables(command, |name| {
            is_always_passed(name) || items.iter().any(|item| item.as_bytes() == name)
        });
    }
    let assignments = items.iter().filter_map(|item| item.split_once('='));
    let assignments: Vec<_> = assignments.map(|(name, value)| (name, value.to_owned())).collect();
    set_variables(command, &assignments);
}

fn exports_all(items: &[String]) -> bool {
    items.is_empty() || items.iter().any(|item| item.eq_ignore_ascii_case("all"))
}

fn is_always_passed(name: &[u8]) -> bool {
    name.starts_with(b"ROTA_") || name.starts_with(b"SLURM_")
}

pub(crate) fn keep_variables(command: &mut Command, is_kept: impl Fn(&[u8]) -> bool) {
    let kept = command.env.iter().filter(|(name, _)| is_kept(name));
    let owned =
        |(name, value): (&[u8], &[u8])| (ByteString::from(name.to_vec()), value.to_vec().into());
    command.env = kept.map(owned).collect();
}

/// Splits `--export` at the commas that are not within quotes. As in Slurm, the quotes stay, unless
/// they enclose a whole item.
fn export_items(options: &Options) -> Vec<String> {
    let mut quote = None;
    let is_separator = |letter: char| {
        match letter {
            _ if quote == Some(letter) => quote = None,
            '"' | '\'' if quote.is_none() => quote = Some(letter),
            _ => {}
        }
        letter == ',' && quote.is_none()
    };
    let unquoted = |item: &str| {
        let within = |quote| item.strip_prefix(quote)?.strip_suffix(quote);
        within('"').or(within('\'')).unwrap_or(item).to_owned()
    };
    let items = options.text("export").unwrap_or("").split(is_separator);
    items.filter(|item| !item.is_empty()).map(unquoted).collect()
}

/// `NAME=value` entries with a NUL between them, from a file or from a descriptor's number.
fn read_export_file(name: &str) -> Result<Vec<u8>, Invalid> {
    let path = match name.parse::<u32>() {
        Ok(descriptor @ 3..) => format!("/dev/fd/{descriptor}"),
        _ => name.to_owned(),
    };
    read_file(path.as_ref(), limits::ENVIRONMENT_BYTES)
}

/// The folder from which this command was started. A login's `PATH` may well lack it.
fn folder_of_links() -> Option<String> {
    let program = PathBuf::from(env::args_os().next()?);
    let folder = match program.parent().filter(|folder| *folder != Path::new("")) {
        Some(folder) => folder.to_owned(),
        None => {
            env::split_paths(&env::var_os("PATH")?).find(|folder| folder.join(&program).exists())?
        }
    };
    std::path::absolute(folder).ok()?.into_os_string().into_string().ok()
}

fn repeat_options(
    options: &Options,
    partition: &str,
) -> Result<Vec<(&'static str, String)>, Invalid> {
    let mut variables = vec![
        ("SLURM_JOB_ACCOUNT", partition.to_owned()),
        ("SLURM_JOB_QOS", options.text("qos").unwrap_or(DEFAULT_QOS).to_owned()),
    ];
    for (name, option) in REPEATED_OPTIONS {
        variables.extend(options.text(option).map(|text| (name, text.to_owned())));
    }
    for (name, option) in
        [("SLURM_MEM_PER_CPU", "mem-per-cpu"), ("SLURM_MEM_PER_GPU", "mem-per-gpu")]
    {
        let mib = options.read(option, crate::units::memory_mib)?;
        variables.extend(mib.map(|mib| (name, mib.to_string())));
    }
    if options.is_set("overcommit") {
        variables.push(("SLURM_OVERCOMMIT", "1".to_owned()));
    }
    Ok(variables)
}
