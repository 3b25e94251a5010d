//! What each rank of a step runs, and the variables that tell it where it is.

use std::path::PathBuf;

use rota_model::Invalid;
use rota_model::job::Command;
use rota_model::step::StepSpec;
use rota_protocol::step::{RankProgram, StepPlan};

use super::programs;
use super::request::WHOLE_JOB_VARIABLE;
use super::streams::Streams;
use super::task::Task;
use crate::format;
use crate::job::{export, keep_variables};
use crate::options::Options;
use crate::settings::set_variables;
use crate::variables::Variables;

/// The variables of the script, or of an earlier step, that are not true of a rank.
const NOT_PASSED: [&str; 3] = [WHOLE_JOB_VARIABLE, "SLURM_TASK_PID", "SLURM_GPUS_ON_NODE"];

/// The step's commands: one, or with `--multi-prog` one for each rank.
pub(super) fn commands(
    task: &Task,
    options: &Options,
    spec: &StepSpec,
) -> Result<Vec<Command>, Invalid> {
    let mut shared = rota_client::command(options.words());
    // The job of a lone `srun` is in that folder already.
    if let Some(folder) =
        options.text("chdir").filter(|_| std::env::var_os(WHOLE_JOB_VARIABLE).is_none())
    {
        shared.cwd = PathBuf::from_iter(shared.cwd.as_path().join(folder).components()).into();
    }
    shared.alias = (task.shown_job != task.job).then_some(task.shown_job);
    export(options, &mut shared);
    keep_variables(&mut shared, |name| NOT_PASSED.iter().all(|own| own.as_bytes() != name));
    set_variables(&mut shared, &task.variables.0);
    task.settings.attach_to(&mut shared);
    if !options.is_set("multi-prog") {
        return Ok(vec![shared]);
    }
    let with_words = |words: Vec<std::ffi::OsString>| Command {
        argv: words.into_iter().map(Into::into).collect(),
        ..shared.clone()
    };
    Ok(programs::read(&options.words(), spec.ranks)?.into_iter().map(with_words).collect())
}

/// Completes the commands for the place that the step has been given, and deals them to its ranks.
pub(super) fn assign(
    mut commands: Vec<Command>,
    options: &Options,
    plan: &StepPlan,
    streams: &Streams,
) -> (Vec<Command>, Vec<RankProgram>) {
    let of_step = step_variables(options, plan);
    for command in &mut commands {
        set_variables(command, &of_step.0);
        streams.prepare(command);
    }
    let ranks_by_node = plan.layout.ranks_by_node();
    let local_ranks = plan.layout.local_ranks();
    let is_shared = commands.len() == 1;
    // Those who read stdin share one copy of a command that all the ranks have.
    let mut shared_with_input = None;
    let mut ranks = Vec::new();
    for (rank, &node) in plan.layout.node_of_rank.iter().enumerate() {
        let mut command = if is_shared { 0 } else { rank };
        if streams.is_read_by(rank as u32) {
            if is_shared {
                command = *shared_with_input.get_or_insert_with(|| {
                    commands.push(commands[0].clone());
                    1
                });
            }
            streams.give_input(&mut commands[command], rank as u32);
        }
        let mut own = Variables::default();
        own.set("SLURM_PROCID", rank);
        own.set("SLURM_LOCALID", local_ranks[rank]);
        own.set("SLURM_NODEID", node);
        own.set("SLURMD_NODENAME", &plan.layout.nodes[node as usize]);
        own.set("SLURM_CPUS_ON_NODE", plan.node_cpus[node as usize]);
        let neighbours = &ranks_by_node[node as usize];
        own.set("SLURM_GTIDS", Vec::from_iter(neighbours.iter().map(u32::to_string)).join(","));
        let gpus = neighbours.iter().fold(0, |all, &other| all | plan.gpus[other as usize]);
        if gpus != 0 {
            own.set("SLURM_GPUS_ON_NODE", gpus.count_ones());
            let devices = (0..u64::BITS).filter(|device| gpus >> device & 1 == 1);
            own.set(
                "SLURM_STEP_GPUS",
                Vec::from_iter(devices.map(|device| device.to_string())).join(","),
            );
        }
        if options.text("mpi") == Some("pmi2") {
            own.set("PMI_RANK", rank);
            own.set("PMI_SIZE", local_ranks.len());
        }
        let variables = own.0.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
        ranks.push(RankProgram { command: command as u32, variables });
    }
    if ranks.iter().all(|rank| Some(rank.command as usize) == shared_with_input) {
        commands.remove(0);
        for rank in &mut ranks {
            rank.command = 0;
        }
    }
    (commands, ranks)
}

fn step_variables(options: &Options, plan: &StepPlan) -> Variables {
    let layout = &plan.layout;
    let counts: Vec<u64> = layout.ranks_by_node().iter().map(|ranks| ranks.len() as u64).collect();
    let mut variables = Variables::default();
    variables.set("SLURM_STEP_ID", plan.number);
    variables.set("SLURM_STEPID", plan.number);
    variables.set("SLURM_STEP_NODELIST", format::host_list(&layout.nodes));
    variables.set("SLURM_STEP_NUM_NODES", layout.nodes.len());
    variables.set("SLURM_STEP_NUM_TASKS", layout.node_of_rank.len());
    variables.set("SLURM_STEP_TASKS_PER_NODE", format::counts(&counts));
    if let Some(cpus) = options.text("cpus-per-task") {
        variables.set("SLURM_CPUS_PER_TASK", cpus);
    }
    if !options.is_set("preserve-env") {
        variables.set("SLURM_NTASKS", layout.node_of_rank.len());
        variables.set("SLURM_NPROCS", layout.node_of_rank.len());
        variables.set("SLURM_NNODES", layout.nodes.len());
        variables.set("SLURM_TASKS_PER_NODE", format::counts(&counts));
    }
    variables
}
