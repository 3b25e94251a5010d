//! How a command is made to start through the [shim](crate::shim), and what the shim is told.

use std::collections::BTreeMap;

use rota_model::job::{Command, Environment};
use rota_model::{JobId, TaskIndex, TaskSet};
use serde::{Deserialize, Serialize};

use crate::ids::member_id;

/// The first argument that makes Rota's binary the shim.
pub(crate) const SHIM_COMMAND: &str = "slurm-shim";
/// The shim's next argument if a step's command follows, and not a script.
pub(crate) const STEP_FLAG: &str = "--step";
/// Rota's binary, as the keeper that starts the command sees it.
const SHIM_PROGRAM: &str = "/proc/self/exe";
/// What Rota sets for the members of a gang, over any value of the submitter's.
pub(crate) const GANG_VARIABLES: [&str; 6] =
    ["RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"];

/// What Slurm knows of a job and Rota does not. It travels as JSON in the job's environment, where
/// another release may read it.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Settings {
    pub(crate) name: String,
    pub(crate) partition: String,
    pub(crate) submit_dir: String,
    pub(crate) submit_host: String,
    pub(crate) layout: Layout,
    pub(crate) time_limit_s: Option<u64>,
    /// The lowest index, the highest, and how many there are.
    pub(crate) array: Option<[u32; 3]>,
    /// The array's indexes, if its members have ids of their own.
    pub(crate) members: Option<TaskSet>,
    /// The pattern for the name of the script's stdin.
    pub(crate) input: Option<String>,
    /// The pattern for the name of stdout's file. With none, the agent keeps the output.
    pub(crate) output: Option<String>,
    /// The same for stderr. With none, it goes where stdout does.
    pub(crate) error: Option<String>,
    pub(crate) append: bool,
    pub(crate) truncates_at_requeue: bool,
    /// The script gets the variables of a login, where it has none of its own.
    pub(crate) wants_login: bool,
    /// The folder that holds Slurm's commands.
    pub(crate) links: Option<String>,
    /// The submitter's values of the [`GANG_VARIABLES`].
    pub(crate) own_variables: BTreeMap<String, String>,
}

/// The size of a job, in Slurm's terms.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Layout {
    /// Slurm's tasks: the ranks that a plain `srun` starts.
    pub(crate) tasks: u32,
    /// No option gave their number.
    pub(crate) tasks_are_implied: bool,
    pub(crate) cpus_per_task: Option<u32>,
    pub(crate) cpus_per_member: u64,
    /// For each member of the gang.
    pub(crate) memory_mib: u64,
    /// That memory follows from the CPUs or the GPUs, and not from `--mem`.
    pub(crate) memory_is_derived: bool,
    /// For the whole job.
    pub(crate) gpus: u64,
}

impl Settings {
    /// The variable that holds the JSON. Its name does not begin with `SLURM_`, since some clients
    /// unset all of those.
    const VARIABLE: &str = "ROTA_SLURM";

    fn read(json: &str) -> Option<Self> {
        serde_json::from_str(json).ok()
    }

    /// What a task of the job has as `SLURM_JOB_ID`.
    pub(crate) fn own_id(&self, job: JobId, task: TaskIndex) -> JobId {
        self.members.as_ref().map_or(job, |indexes| member_id(job, indexes, task))
    }

    /// The settings of the job that this process is part of.
    pub(crate) fn inherited() -> Option<Self> {
        Self::read(&std::env::var(Self::VARIABLE).ok()?)
    }

    /// The settings among a job's variables.
    pub(crate) fn within(variables: &Environment) -> Option<Self> {
        let named = variables.iter().filter(|(name, _)| *name == Self::VARIABLE.as_bytes());
        Self::read(str::from_utf8(named.last()?.1).ok()?)
    }

    /// Has `command` run `script` through the shim.
    pub(crate) fn wrap_script(&self, command: &mut Command, script: &[u8]) {
        command.script = Some([shim_line().as_bytes(), script].concat().into());
        command.signals_main_only = true;
        self.attach_to(command);
    }

    /// A script as its user wrote it.
    pub(crate) fn unwrap_script(script: &[u8]) -> &[u8] {
        script.strip_prefix(shim_line().as_bytes()).unwrap_or(script)
    }

    /// Has a step's `command` start through the shim.
    pub(crate) fn wrap_step(&self, command: &mut Command) {
        command.argv.splice(..0, [SHIM_PROGRAM, SHIM_COMMAND, STEP_FLAG].map(Into::into));
        self.attach_to(command);
    }

    pub(crate) fn attach_to(&self, command: &mut Command) {
        set_variables(command, &[(Self::VARIABLE, serde_json::json!(self).to_string())]);
    }
}

fn shim_line() -> String {
    format!("#!{SHIM_PROGRAM} {SHIM_COMMAND}\n")
}

/// Adds variables to a command's environment, where they win over any of the same name.
pub(crate) fn set_variables(command: &mut Command, variables: &[(&str, String)]) {
    let mut block = command.env.0.to_vec();
    for (name, value) in variables {
        block.extend(format!("{name}={value}\0").as_bytes());
    }
    command.env = Environment(block.into());
}
