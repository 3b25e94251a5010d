//! The variables that a batch script starts with.

use std::process::Command;
use std::{env, io};

use super::login;
use crate::process::variable;
use crate::settings::Settings;
use crate::variables::{self, Run};

/// Variables by which other programs find their place in a gang, which a script is not part of.
const RANK_VARIABLES: [&str; 4] = ["RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"];

/// Gives a script the variables of its job, and those of its place on this node.
pub(super) fn set_for_script(script: &mut Command, settings: &Settings) -> io::Result<()> {
    if settings.wants_login {
        login::add_missing(script, settings.links.as_deref());
    }
    for name in RANK_VARIABLES {
        script.env_remove(name);
    }
    script.envs(&settings.own_variables);

    let mut variables = variables::of_job(settings, &own_run());
    variables.set("SLURMD_NODENAME", variable("ROTA_NODE"));
    variables.set("SLURM_CPUS_ON_NODE", variable("ROTA_CPUS"));
    variables.set("SLURM_TASK_PID", std::process::id());
    for name in
        ["SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID", "SLURM_GTIDS", "SLURM_PRIO_PROCESS"]
    {
        variables.set(name, 0);
    }
    let gpus = variable("CUDA_VISIBLE_DEVICES");
    if !gpus.is_empty() {
        variables.set("SLURM_GPUS_ON_NODE", gpus.split(',').count());
        variables.set("SLURM_JOB_GPUS", gpus);
    }
    script.envs(variables.0).env("ROTA_PROGRAM", env::current_exe()?);
    Ok(())
}

/// The job that this process is the script of, from the variables that the keeper has set.
pub(super) fn own_run() -> Run {
    let names = env::var("ROTA_HOSTS").unwrap_or_else(|_| variable("ROTA_NODE"));
    let ranks = env::var("ROTA_WORLD_SIZE").map_or(String::new(), |_| variable("ROTA_HOST_RANKS"));
    let counts = ranks.split(',').map_while(|count| count.parse().ok()).chain(std::iter::repeat(1));
    Run {
        job: variable("ROTA_JOB_ID").parse().unwrap_or_default(),
        task: variable("ROTA_TASK_ID").parse().unwrap_or_default(),
        attempt: variable("ROTA_ATTEMPT").parse().unwrap_or(1),
        hosts: names.split(',').map(str::to_owned).zip(counts).collect(),
    }
}
