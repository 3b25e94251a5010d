//! What the options of an `srun` ask of its job's allocation.

use std::path::Path;

use rota_model::step::{Distribution, Mpi, StepSpec};
use rota_model::{Invalid, Name, invalid};

use crate::host_files::{hosts_in_file, hosts_or_file};
use crate::job::{node_range, split_count};
use crate::options::Options;
use crate::settings::Layout;
use crate::units;

/// Set when an `srun` is the one that its job was made for. Its options have then sized the job,
/// and the step takes all of that.
pub(crate) const WHOLE_JOB_VARIABLE: &str = "ROTA_SRUN_JOB";
/// The daemons that `mpirun` starts through `srun`, and that start the real ranks themselves.
const LAUNCHERS: [&str; 4] = ["orted", "prted", "hydra_pmi_proxy", "hydra_bstrap_proxy"];

/// What a step takes from its job, where its own options are silent.
#[derive(Default)]
pub(super) struct Inherited {
    pub(super) layout: Layout,
    pub(super) nodes: u32,
    /// These two are read from variables, which a script may have changed.
    pub(super) tasks: Option<u32>,
    pub(super) tasks_per_node: Option<u32>,
    pub(super) gpus_per_task: u32,
    pub(super) is_whole_job: bool,
}

/// Whether the step's program is one of `mpirun`'s own daemons.
pub(crate) fn is_launcher(options: &Options) -> bool {
    options.is_set("external-launcher") || LAUNCHERS.contains(&program_name(options).as_str())
}

fn program_name(options: &Options) -> String {
    let program = options.words().into_iter().next().unwrap_or_default();
    Path::new(&program).file_name().unwrap_or_default().to_string_lossy().into_owned()
}

pub(super) fn read(options: &Options, job: &Inherited) -> Result<StepSpec, Invalid> {
    let mut spec = StepSpec {
        name: options.text("job-name").map_or_else(|| program_name(options), str::to_owned),
        overlaps: options.is_set("overlap") || is_launcher(options),
        overcommits: options.is_set("overcommit"),
        stops_on_failure: options.text("kill-on-bad-exit").is_some_and(|value| value != "0"),
        mpi: if is_launcher(options) {
            Mpi::None
        } else {
            options.read("mpi", protocols)?.unwrap_or_default()
        },
        gpus_per_rank: options.read("gpus-per-task", gpu_count)?.unwrap_or(job.gpus_per_task),
        ..StepSpec::default()
    };
    let listed = options.read("nodelist", host_list)?.unwrap_or_default();
    spec.distribution =
        options.read("distribution", |text| distribution(text, &listed))?.unwrap_or_default();
    if job.is_whole_job {
        spec.ranks = job.layout.tasks;
        spec.cpus_per_rank = job.layout.cpus_per_task.unwrap_or(1);
        spec.most_ranks_per_node = options.count("ntasks-per-node")?;
        return Ok(spec);
    }
    spec.include = listed;
    spec.include.sort_unstable();
    spec.include.dedup();
    spec.exclude = options.read("exclude", host_list)?.unwrap_or_default();
    spec.skip_nodes = options.read("relative", number)?.unwrap_or(0);
    spec.time_limit = options.read("time", units::time)?.flatten();
    count_ranks(options, job, &mut spec)?;
    size_ranks(options, job, &mut spec)?;
    share_cpus_if_unsized(job, &mut spec);
    Ok(spec)
}

/// Lets a step overcommit the CPUs of a job that asked only for nodes.
///
/// Such a script was written for a site that gives each job whole nodes, so its steps may be of any
/// size. Here the job has one CPU on each node.
fn share_cpus_if_unsized(job: &Inherited, spec: &mut StepSpec) {
    let is_unsized = job.layout.tasks_are_implied && job.layout.cpus_per_task.is_none();
    let has = job.layout.cpus_per_member * u64::from(job.nodes);
    let needs = u64::from(spec.ranks) * u64::from(spec.cpus_per_rank);
    if is_unsized && needs > has && !spec.overcommits {
        eprintln!(
            "rota: the step needs {needs} CPUs, and shares the job's {has}; give sbatch --exclusive, or -n and -c"
        );
        spec.overcommits = true;
    }
}

fn count_ranks(options: &Options, job: &Inherited, spec: &mut StepSpec) -> Result<(), Invalid> {
    let range = options.read("nodes", node_range)?;
    let named = (!spec.include.is_empty()).then_some(spec.include.len() as u32);
    let own_nodes = range.map(|(least, _)| least).or(named);
    let own_per_node = options.count("ntasks-per-node")?;
    let by_node = |per_node: u32| per_node.saturating_mul(own_nodes.unwrap_or(job.nodes));
    let listed = match &spec.distribution {
        Distribution::Listed(nodes) => Some(nodes.len() as u32),
        _ => None,
    };
    // The job's count of tasks is for all of its nodes.
    let of_job = job.tasks.filter(|_| own_nodes.is_none_or(|nodes| nodes >= job.nodes));
    spec.ranks = (options.count("ntasks")?.or(listed).or(own_per_node.map(by_node)).or(of_job))
        .unwrap_or(by_node(job.tasks_per_node.unwrap_or(1)));
    spec.most_ranks_per_node = own_per_node;
    spec.least_nodes = own_nodes.unwrap_or(1).min(spec.ranks);
    spec.most_nodes = range.map(|(_, most)| most);
    Ok(())
}

fn size_ranks(options: &Options, job: &Inherited, spec: &mut StepSpec) -> Result<(), Invalid> {
    // A step with more ranks than the job has tasks divides their CPUs.
    let of_job = job.layout.cpus_per_task.filter(|_| spec.ranks <= job.layout.tasks);
    spec.cpus_per_rank = options.count("cpus-per-task")?.or(of_job).unwrap_or(1);

    let in_gres = options.items("gres").into_iter().find(|item| item.starts_with("gpu"));
    let nodes = spec.most_nodes.unwrap_or(job.nodes).min(spec.ranks).max(1);
    spec.gpus_per_node = (options.read("gpus-per-node", gpu_count)?)
        .or(in_gres.map(|item| split_count(item).1.min(u32::MAX.into()) as u32))
        .or(options.read("gpus", gpu_count)?.map(|count| count.div_ceil(nodes)))
        .unwrap_or(0);
    if spec.gpus_per_node > 0 && !options.is_set("gpus-per-task") {
        spec.gpus_per_rank = 0;
    }

    let memory = |name| Ok::<_, Invalid>(options.read(name, units::memory_mib)?.unwrap_or(0));
    let per_gpu = memory("mem-per-gpu")?;
    spec.memory_mib_per_node =
        memory("mem")?.max(per_gpu.saturating_mul(spec.gpus_per_node.into()));
    let by_cpus = memory("mem-per-cpu")?.saturating_mul(spec.cpus_per_rank.into());
    spec.memory_mib_per_rank = by_cpus.max(per_gpu.saturating_mul(spec.gpus_per_rank.into()));
    Ok(())
}

pub(super) fn number(text: &str) -> Result<u32, Invalid> {
    text.parse().map_err(|_| invalid!("{text:?} is no whole number"))
}

/// `COUNT` or `MODEL:COUNT`.
pub(super) fn gpu_count(text: &str) -> Result<u32, Invalid> {
    number(text.rsplit(':').next().unwrap_or(text))
}

/// Whichever protocol is named, a program is served the one that it speaks.
fn protocols(name: &str) -> Result<Mpi, Invalid> {
    match name {
        "none" => Ok(Mpi::None),
        _ if name.starts_with("pmi") || name == "cray_shasta" || name == "openmpi" => Ok(Mpi::Auto),
        _ => Err(invalid!("there is no {name:?}; write pmi2, pmix or none, or leave it out")),
    }
}

fn host_list(text: &str) -> Result<Vec<Name>, Invalid> {
    Ok(hosts_or_file(text)?.into_iter().map(Name::from).collect())
}

/// Reads `--distribution` up to its first colon. The rest is about sockets and cores.
fn distribution(text: &str, listed: &[Name]) -> Result<Distribution, Invalid> {
    match text.split([':', ',']).next().unwrap_or(text) {
        "" | "*" | "block" | "Pack" | "NoPack" => Ok(Distribution::Block),
        "cyclic" => Ok(Distribution::Cyclic(1)),
        "arbitrary" => match std::env::var("SLURM_HOSTFILE") {
            Ok(file) if listed.is_empty() => {
                let hosts = hosts_in_file(&file)?;
                Ok(Distribution::Listed(hosts.into_iter().map(Name::from).collect()))
            }
            _ => Ok(Distribution::Listed(listed.to_vec())),
        },
        other => match other.strip_prefix("plane=") {
            Some(size) => Ok(Distribution::Cyclic(units::count(size)?)),
            None => {
                Err(invalid!("there is no {other:?}; write block, cyclic, plane=N or arbitrary"))
            }
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::commands::srun::SYNTAX;

    /// Its ranks, their CPUs and its nodes, in a job of four tasks of two CPUs on two nodes.
    fn asked(arguments: &str) -> String {
        let words = arguments.split_whitespace().map(Into::into);
        let options = Options::for_job("srun", &SYNTAX, words).unwrap();
        let layout = Layout { tasks: 4, cpus_per_task: Some(2), ..Layout::default() };
        let job = Inherited { layout, nodes: 2, tasks: Some(4), ..Inherited::default() };
        let spec = read(&options, &job).unwrap();
        format!("{}x{} {}-{:?}", spec.ranks, spec.cpus_per_rank, spec.least_nodes, spec.most_nodes)
    }

    #[test]
    fn a_step_takes_from_its_job_what_it_does_not_say() {
        assert_eq!(asked("a"), "4x2 1-None");
        assert_eq!(asked("-N2 a"), "4x2 2-Some(2)");
        assert_eq!(asked("-N1 a"), "1x2 1-Some(1)");
        assert_eq!(asked("-n8 a"), "8x1 1-None");
        assert_eq!(asked("--ntasks-per-node 1 -c4 a"), "2x4 1-None");
        assert_eq!(asked("-m arbitrary -w a,b,a a"), "3x2 2-None");
    }
}
