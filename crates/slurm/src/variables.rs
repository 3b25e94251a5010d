//! The `SLURM_*` variables that describe a running job. Those that only repeat an option are set
//! when it is submitted.

use nix::unistd::{getegid, geteuid};
use rota_model::{JobId, Name, TaskIndex};

use crate::cluster::CLUSTER_NAME;
use crate::format;
use crate::process::own_user;
use crate::settings::{Layout, Settings};

/// Names and values.
#[derive(Default)]
pub(crate) struct Variables(pub(crate) Vec<(&'static str, String)>);

impl Variables {
    pub(crate) fn set(&mut self, name: &'static str, value: impl ToString) {
        self.0.push((name, value.to_string()));
    }
}

/// Where and as what a job runs.
pub(crate) struct Run {
    pub(crate) job: JobId,
    pub(crate) task: TaskIndex,
    pub(crate) attempt: u32,
    /// Each of its nodes, with how many of the gang's members are there.
    pub(crate) hosts: Vec<(String, u64)>,
}

impl Run {
    /// `nodes` has the node of each of the gang's members, with those of one node side by side.
    pub(crate) fn new(job: JobId, task: TaskIndex, attempt: u32, nodes: &[Name]) -> Self {
        let hosts = nodes.chunk_by(Name::eq).map(|same| (same[0].to_string(), same.len() as u64));
        Self { job, task, attempt, hosts: hosts.collect() }
    }
}

/// What a batch script has in common with the command of `salloc`.
pub(crate) fn of_job(settings: &Settings, run: &Run) -> Variables {
    let mut variables = Variables::default();
    let id = settings.own_id(run.job, run.task);
    variables.set("SLURM_JOB_ID", id);
    variables.set("SLURM_JOBID", id);
    variables.set("SLURM_JOB_NAME", &settings.name);
    variables.set("SLURM_JOB_PARTITION", &settings.partition);
    variables.set("SLURM_JOB_USER", own_user());
    variables.set("SLURM_JOB_UID", geteuid());
    variables.set("SLURM_JOB_GID", getegid());
    variables.set("SLURM_SUBMIT_DIR", &settings.submit_dir);
    variables.set("SLURM_SUBMIT_HOST", &settings.submit_host);
    variables.set("SLURM_CLUSTER_NAME", CLUSTER_NAME);
    let start_s = jiff::Timestamp::now().as_second();
    variables.set("SLURM_JOB_START_TIME", start_s);
    if let Some(limit_s) = settings.time_limit_s {
        variables.set("SLURM_JOB_END_TIME", start_s.saturating_add_unsigned(limit_s));
    }
    if run.attempt > 1 {
        variables.set("SLURM_RESTART_COUNT", run.attempt - 1);
    }
    describe_array(&mut variables, settings, run);
    describe_allocation(&mut variables, &settings.layout, run);
    variables
}

fn describe_array(variables: &mut Variables, settings: &Settings, run: &Run) {
    let Some([lowest, highest, count]) = settings.array else { return };
    variables.set("SLURM_ARRAY_JOB_ID", run.job);
    variables.set("SLURM_ARRAY_TASK_ID", run.task);
    variables.set("SLURM_ARRAY_TASK_MIN", lowest);
    variables.set("SLURM_ARRAY_TASK_MAX", highest);
    variables.set("SLURM_ARRAY_TASK_COUNT", count);
    let stride = (highest - lowest).checked_div(count - 1).unwrap_or(1);
    let has_one_stride = settings.members.as_ref().is_none_or(|set| !set.to_string().contains(','));
    variables.set("SLURM_ARRAY_TASK_STEP", if has_one_stride { stride } else { 1 });
}

fn describe_allocation(variables: &mut Variables, layout: &Layout, run: &Run) {
    let names: Vec<_> = run.hosts.iter().map(|(name, _)| name.as_str()).collect();
    let members: Vec<_> = run.hosts.iter().map(|&(_, members)| members).collect();
    for name in ["SLURM_JOB_NODELIST", "SLURM_NODELIST"] {
        variables.set(name, names.join(","));
    }
    for name in ["SLURM_JOB_NUM_NODES", "SLURM_NNODES"] {
        variables.set(name, names.len());
    }
    if !layout.tasks_are_implied {
        variables.set("SLURM_NTASKS", layout.tasks);
        variables.set("SLURM_NPROCS", layout.tasks);
    }
    if let Some(cpus) = layout.cpus_per_task {
        variables.set("SLURM_CPUS_PER_TASK", cpus);
    }
    if layout.memory_mib > 0 && !layout.memory_is_derived {
        variables.set("SLURM_MEM_PER_NODE", layout.memory_mib);
    }
    let cpus: Vec<_> =
        members.iter().map(|members| members * layout.cpus_per_member.max(1)).collect();
    variables.set("SLURM_JOB_CPUS_PER_NODE", format::counts(&cpus));
    variables.set("SLURM_TASKS_PER_NODE", format::counts(&tasks_by_node(layout, &members, &cpus)));
}

/// The tasks are dealt evenly to the members. If none were asked for, a node has as many as fit.
fn tasks_by_node(layout: &Layout, members: &[u64], cpus: &[u64]) -> Vec<u64> {
    if layout.tasks_are_implied {
        let cpus_per_task = u64::from(layout.cpus_per_task.unwrap_or(1));
        return cpus.iter().map(|cpus| (cpus / cpus_per_task).max(1)).collect();
    }
    let all_members = members.iter().sum::<u64>().max(1);
    let each = u64::from(layout.tasks) / all_members;
    let mut left_over = u64::from(layout.tasks) % all_members;
    let mut tasks = Vec::new();
    for &members in members {
        let extra = left_over.min(members);
        left_over -= extra;
        tasks.push(members * each + extra);
    }
    tasks
}
