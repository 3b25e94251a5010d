//! How a command is made to start through the [shim](crate::shim), and what the shim is told.

use rota_model::job::{Command, Environment};
use serde::{Deserialize, Serialize};

/// The first argument that makes Rota's binary the shim.
pub(crate) const SHIM_COMMAND: &str = "slurm-shim";
/// The shim's next argument if a step's command follows, and not a script.
pub(crate) const STEP_FLAG: &str = "--step";
/// Rota's binary, as the keeper that starts the command sees it.
const SHIM_PROGRAM: &str = "/proc/self/exe";
/// Holds the job's [`Settings`]. It is no `SLURM_*` variable, since some clients unset those.
const VARIABLE: &str = "ROTA_SLURM";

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
    /// The lowest index, the highest, and how many there are.
    pub(crate) array: Option<[u32; 3]>,
    /// The pattern for the name of stdout's file. With none, the agent keeps the output.
    pub(crate) output: Option<String>,
    /// The same for stderr. With none, it goes where stdout does.
    pub(crate) error: Option<String>,
    pub(crate) append: bool,
}

/// The size of a job, in Slurm's terms.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Layout {
    /// Slurm's tasks: the ranks that a plain `srun` starts.
    pub(crate) tasks: u32,
    pub(crate) cpus_per_task: Option<u32>,
    /// For each member of the gang.
    pub(crate) memory_mib: u64,
    /// For the whole job.
    pub(crate) gpus: u64,
}

impl Settings {
    /// The settings of the job that this process is part of.
    pub(crate) fn inherited() -> Option<Self> {
        serde_json::from_str(&std::env::var(VARIABLE).ok()?).ok()
    }

    /// Has `command` run `script` through the shim.
    pub(crate) fn wrap_script(&self, command: &mut Command, script: &[u8]) {
        let first_line = format!("#!{SHIM_PROGRAM} {SHIM_COMMAND}\n");
        command.script = Some([first_line.as_bytes(), script].concat().into());
        command.signals_main_only = true;
        self.attach_to(command);
    }

    /// Has a step's `command` start through the shim.
    pub(crate) fn wrap_step(&self, command: &mut Command) {
        command.argv.splice(..0, [SHIM_PROGRAM, SHIM_COMMAND, STEP_FLAG].map(Into::into));
        self.attach_to(command);
    }

    fn attach_to(&self, command: &mut Command) {
        set_variables(command, &[(VARIABLE, serde_json::json!(self).to_string())]);
    }
}

/// Adds variables to a command's environment, where they win over any of the same name.
pub(crate) fn set_variables(command: &mut Command, variables: &[(&str, String)]) {
    let mut block = command.env.0.to_vec();
    for (name, value) in variables {
        block.extend(format!("{name}={value}\0").as_bytes());
    }
    command.env = Environment(block.into());
}
