//! The `SLURM_*` variables that a batch script starts with.

use std::os::unix::ffi::OsStrExt;
use std::process::Command;
use std::{env, io};

use crate::process::variable;
use crate::settings::Settings;

/// Variables by which other programs find their place in a gang.
const RANK_VARIABLES: [&str; 4] = ["RANK", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "WORLD_SIZE"];

/// Gives a script the variables of its own job, and those of no other.
pub(super) fn set_for_script(script: &mut Command, settings: &Settings) -> io::Result<()> {
    // A job that was submitted from another's task must not seem to be that one.
    for (name, _) in env::vars_os() {
        if name.as_bytes().starts_with(b"SLURM_") && name != "SLURM_CONF" {
            script.env_remove(name);
        }
    }
    for name in RANK_VARIABLES {
        script.env_remove(name);
    }
    describe_job(script, settings);
    describe_allocation(script, settings);
    script.env("ROTA_PROGRAM", env::current_exe()?);
    Ok(())
}

fn describe_job(script: &mut Command, settings: &Settings) {
    let job = variable("ROTA_JOB_ID");
    script
        .env("SLURM_JOB_ID", &job)
        .env("SLURM_JOBID", &job)
        .env("SLURM_JOB_NAME", &settings.name)
        .env("SLURM_JOB_PARTITION", &settings.partition)
        .env("SLURM_SUBMIT_DIR", &settings.submit_dir)
        .env("SLURM_SUBMIT_HOST", &settings.submit_host)
        .env("SLURM_CLUSTER_NAME", "rota");
    if let Ok(attempt @ 2..) = variable("ROTA_ATTEMPT").parse::<u32>() {
        script.env("SLURM_RESTART_COUNT", (attempt - 1).to_string());
    }
    if let Some([lowest, highest, count]) = settings.array {
        script
            .env("SLURM_ARRAY_JOB_ID", &job)
            .env("SLURM_ARRAY_TASK_ID", variable("ROTA_TASK_ID"))
            .env("SLURM_ARRAY_TASK_MIN", lowest.to_string())
            .env("SLURM_ARRAY_TASK_MAX", highest.to_string())
            .env("SLURM_ARRAY_TASK_COUNT", count.to_string());
    }
}

fn describe_allocation(script: &mut Command, Settings { layout, .. }: &Settings) {
    let node = variable("ROTA_NODE");
    let hosts = env::var("ROTA_HOSTS").unwrap_or_else(|_| node.clone());
    let node_count = hosts.split(',').count().to_string();
    script
        .env("SLURM_JOB_NODELIST", &hosts)
        .env("SLURM_NODELIST", &hosts)
        .env("SLURM_JOB_NUM_NODES", &node_count)
        .env("SLURM_NNODES", &node_count)
        .env("SLURM_NTASKS", layout.tasks.to_string())
        .env("SLURM_NPROCS", layout.tasks.to_string())
        .env("SLURM_CPUS_ON_NODE", variable("ROTA_CPUS"))
        .env("SLURMD_NODENAME", node)
        .env("SLURM_PROCID", "0")
        .env("SLURM_LOCALID", "0")
        .env("SLURM_NODEID", "0");
    if let Some(cpus) = layout.cpus_per_task {
        script.env("SLURM_CPUS_PER_TASK", cpus.to_string());
    }
    if layout.memory_mib > 0 {
        script.env("SLURM_MEM_PER_NODE", layout.memory_mib.to_string());
    }
    if layout.gpus > 0 {
        script.env("SLURM_GPUS", layout.gpus.to_string());
    }
}
