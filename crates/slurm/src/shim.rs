//! What runs on the node just before a Slurm script or step. It is the keeper's own binary, already
//! running as the job's owner, and it does what can be done only there: it sets the `SLURM_*`
//! variables, and opens the files that Slurm's patterns name.

use std::convert::Infallible;
use std::ffi::OsStr;
use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process;

use anyhow::Context;
use nix::sys::memfd::{MFdFlags, memfd_create};
use rota_model::job::{Command, Environment};
use serde::{Deserialize, Serialize};

pub(crate) const COMMAND: &str = "slurm-shim";
const PROGRAM: &str = "/proc/self/exe";
/// Holds the job's [`Settings`]. It is no `SLURM_*` variable, since some clients unset those.
const VARIABLE: &str = "ROTA_SLURM";
/// Says that the words are a step's command, and not a script.
const STEP: &str = "--step";

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Settings {
    pub(crate) name: String,
    pub(crate) partition: String,
    pub(crate) submit_dir: String,
    pub(crate) submit_host: String,
    pub(crate) layout: Layout,
    /// The lowest index, the highest, and how many there are.
    pub(crate) array: Option<[u32; 3]>,
    pub(crate) output: Option<String>,
    pub(crate) error: Option<String>,
    pub(crate) append: bool,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Layout {
    pub(crate) tasks: u32,
    pub(crate) cpus_per_task: Option<u32>,
    pub(crate) memory_mib: u64,
    pub(crate) gpus: u64,
}

impl Settings {
    /// Of the job that this process is part of.
    pub(crate) fn inherited() -> Option<Self> {
        serde_json::from_str(&std::env::var(VARIABLE).ok()?).ok()
    }

    fn attach(&self, command: &mut Command) {
        set_variables(command, [(VARIABLE, serde_json::json!(self).to_string())]);
    }
}

pub(crate) fn set_variables<'a>(
    command: &mut Command,
    variables: impl IntoIterator<Item = (&'a str, String)>,
) {
    let added =
        variables.into_iter().flat_map(|(name, value)| format!("{name}={value}\0").into_bytes());
    command.env = Environment(command.env.0.iter().copied().chain(added).collect());
}

pub(crate) fn wrap(command: &mut Command, script: &[u8], settings: &Settings) {
    command.script = Some([format!("#!{PROGRAM} {COMMAND}\n").as_bytes(), script].concat().into());
    settings.attach(command);
}

pub(crate) fn wrap_step(command: &mut Command, settings: &Settings) {
    command.argv.splice(..0, [PROGRAM, COMMAND, STEP].map(Into::into));
    settings.attach(command);
}

/// Leaves a wrapped script's output to the agent.
pub(crate) fn keep_output(command: &mut Command) {
    let settings = command.env.iter().filter(|(name, _)| *name == VARIABLE.as_bytes()).last();
    let settings: Settings =
        settings.and_then(|(_, json)| serde_json::from_slice(json).ok()).unwrap_or_default();
    Settings { output: None, ..settings }.attach(command);
}

fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_default()
}

pub(crate) fn run() -> anyhow::Result<Infallible> {
    let settings =
        Settings::inherited().context("this runs only inside a job that sbatch submitted")?;
    let mut words = std::env::args_os().skip(2);
    let first = words.next().context("there is no script")?;
    let is_step = first == STEP;
    let (mut child, _script) = match is_step {
        true => (process::Command::new(words.next().context("there is no command")?), None),
        false => script_command(&first, &settings).map(|(child, script)| (child, Some(script)))?,
    };
    // Steps often share the script's file, and a requeued job must keep what it has written.
    let truncate = !settings.append && !is_step && variable("ROTA_ATTEMPT") == "1";
    let open = |pattern: &String| open_output(&expand(pattern, &settings, is_step), truncate);
    let (output, error) = (
        settings.output.as_ref().map(open).transpose()?,
        settings.error.as_ref().map(open).transpose()?,
    );
    output.as_ref().map(nix::unistd::dup2_stdout).transpose()?;
    error.as_ref().or(output.as_ref()).map(nix::unistd::dup2_stderr).transpose()?;
    Err(child.args(words).exec())
        .with_context(|| format!("cannot run {}", child.get_program().display()))
}

/// The script less the line that led here, under its own interpreter.
fn script_command(path: &OsStr, settings: &Settings) -> anyhow::Result<(process::Command, File)> {
    let wrapped = std::fs::read(path)?;
    let script = wrapped.splitn(2, |&byte| byte == b'\n').nth(1).unwrap_or_default();
    let mut file = File::from(memfd_create("script", MFdFlags::empty())?);
    file.write_all(script)?;
    let mut interpreter = rota_model::text::interpreter(script).map(OsStr::from_bytes);
    let mut child = process::Command::new(interpreter.next().unwrap_or_default());
    child.args(interpreter).arg(format!("/proc/self/fd/{}", file.as_raw_fd()));

    // A job that was submitted from another's task must not seem to be that one.
    let inherited = std::env::vars_os()
        .map(|it| it.0)
        .filter(|name| name.as_bytes().starts_with(b"SLURM_") && name != "SLURM_CONF");
    inherited
        .chain(["RANK", "LOCAL_RANK", "WORLD_SIZE"].map(Into::into))
        .for_each(|name| _ = child.env_remove(name));
    child.envs(
        job_variables(settings)
            .into_iter()
            .filter_map(|(name, value)| Some((format!("SLURM{name}"), value?))),
    );
    child.env("ROTA_PROGRAM", std::env::current_exe()?);
    Ok((child, file))
}

fn job_variables(settings: &Settings) -> Vec<(&'static str, Option<String>)> {
    let Settings { layout, array, .. } = settings;
    let hosts = std::env::var("ROTA_HOSTS").unwrap_or_else(|_| variable("ROTA_NODE"));
    let (job, nodes, tasks) =
        (variable("ROTA_JOB_ID"), hosts.split(',').count().to_string(), layout.tasks.to_string());
    let restarts = variable("ROTA_ATTEMPT")
        .parse::<u32>()
        .ok()
        .filter(|&attempt| attempt > 1)
        .map(|attempt| attempt - 1);
    let always = [
        ("_JOB_ID", &job),
        ("_JOBID", &job),
        ("_JOB_NAME", &settings.name),
        ("_JOB_PARTITION", &settings.partition),
        ("_SUBMIT_DIR", &settings.submit_dir),
        ("_SUBMIT_HOST", &settings.submit_host),
        ("_CLUSTER_NAME", &"rota".to_owned()),
        ("_JOB_NODELIST", &hosts),
        ("_NODELIST", &hosts),
        ("_JOB_NUM_NODES", &nodes),
        ("_NNODES", &nodes),
        ("_NTASKS", &tasks),
        ("_NPROCS", &tasks),
        ("_CPUS_ON_NODE", &variable("ROTA_CPUS")),
        ("D_NODENAME", &variable("ROTA_NODE")),
    ]
    .map(|(name, value)| (name, Some(value.clone())));
    let sometimes = [
        ("_CPUS_PER_TASK", layout.cpus_per_task.map(u64::from)),
        ("_MEM_PER_NODE", Some(layout.memory_mib).filter(|&it| it > 0)),
        ("_GPUS", Some(layout.gpus).filter(|&it| it > 0)),
        ("_RESTART_COUNT", restarts.map(u64::from)),
        ("_ARRAY_JOB_ID", array.and(job.parse().ok())),
        ("_ARRAY_TASK_ID", array.and(variable("ROTA_TASK_ID").parse().ok())),
        ("_ARRAY_TASK_MIN", array.map(|it| it[0].into())),
        ("_ARRAY_TASK_MAX", array.map(|it| it[1].into())),
        ("_ARRAY_TASK_COUNT", array.map(|it| it[2].into())),
        ("_PROCID", Some(0)),
        ("_LOCALID", Some(0)),
        ("_NODEID", Some(0)),
    ];
    always
        .into_iter()
        .chain(sometimes.map(|(name, number)| (name, number.map(|it| it.to_string()))))
        .collect()
}

fn open_output(path: &str, truncate: bool) -> anyhow::Result<File> {
    let open = || {
        std::path::Path::new(path).parent().map_or(Ok(()), std::fs::create_dir_all)?;
        let file = File::options().create(true).append(true).open(path)?;
        if truncate && file.metadata()?.is_file() {
            file.set_len(0)?;
        }
        std::io::Result::Ok(file)
    };
    open().with_context(|| format!("cannot write to {path}"))
}

fn expand(pattern: &str, settings: &Settings, is_step: bool) -> String {
    let in_step =
        |name, otherwise: &str| if is_step { variable(name) } else { otherwise.to_owned() };
    // An array's members have no ids of their own, so this keeps their files apart.
    let job = variable("ROTA_JOB_ID")
        + &settings.array.map(|_| format!("_{}", variable("ROTA_TASK_ID"))).unwrap_or_default();
    fill(pattern, |letter| {
        Some(match letter {
            'J' if is_step => format!("{job}.{}", variable("SLURM_STEP_ID")),
            'j' | 'J' => job.clone(),
            'A' => variable("ROTA_JOB_ID"),
            'a' => variable("ROTA_TASK_ID"),
            'x' => settings.name.clone(),
            'u' => crate::own_user(),
            'N' => variable("ROTA_NODE"),
            'n' => in_step("SLURM_NODEID", "0"),
            't' => in_step("SLURM_PROCID", "0"),
            's' => in_step("SLURM_STEP_ID", "batch"),
            _ => return None,
        })
    })
}

/// `%4j` pads a number with zeros, `%%` is a percent sign, and a backslash turns all that off.
fn fill(pattern: &str, value: impl Fn(char) -> Option<String>) -> String {
    if pattern.contains('\\') {
        return pattern.replace('\\', "");
    }
    let (mut path, mut rest) = (String::new(), pattern);
    while let Some((before, after)) = rest.split_once('%') {
        let letters = after.trim_start_matches(|it: char| it.is_ascii_digit());
        let width = after[..after.len() - letters.len()].parse().unwrap_or(0).min(10);
        path += before;
        let text;
        (text, rest) = match letters.chars().next().and_then(&value) {
            Some(text) if text.parse::<u64>().is_ok() => {
                (format!("{text:0>width$}"), &letters[1..])
            }
            Some(text) => (text, &letters[1..]),
            None => ("%".to_owned(), after.strip_prefix('%').unwrap_or(after)),
        };
        path += &text;
    }
    path + rest
}

#[cfg(test)]
mod tests {
    #[test]
    fn file_names_are_filled_in() {
        let fill = |pattern| {
            super::fill(pattern, |letter| {
                [('j', "12"), ('x', "é")].iter().find(|it| it.0 == letter).map(|it| it.1.to_owned())
            })
        };
        assert_eq!(["%3x-%4j.out", "%%j %é%", r"a\%j"].map(fill), ["é-0012.out", "%j %é%", "a%j"]);
    }
}
