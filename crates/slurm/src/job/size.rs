//! A job's size: Slurm's nodes and tasks as a gang, and the resources of each member.

use rota_client::Client;
use rota_model::ask::{Gang, Shape};
use rota_model::job::JobSpec;
use rota_model::node::GPU_MODEL_LABEL;
use rota_model::{Amount, Invalid, invalid};

use crate::options::Options;
use crate::settings::Layout;
use crate::units::{self, MILLI_PER_UNIT};

/// The tag that holds the size of a job's gang, for listings.
pub(crate) const MEMBERS_TAG: &str = "slurm.members";

/// Sets the job's gang and its resources, and returns the same in Slurm's terms.
pub(super) fn size_job(options: &Options, spec: &mut JobSpec) -> Result<Layout, Invalid> {
    let spread = Spread::read(options)?;
    let gpus = read_counted_resources(options, spread, &mut spec.shape)?;

    let cpus_per_task = options.count("cpus-per-task")?;
    let cpus_per_gpu = options.count("cpus-per-gpu")?.unwrap_or(0);
    let cpus_for_tasks = spread.tasks_per_member() * u64::from(cpus_per_task.unwrap_or(1));
    let cpus = cpus_for_tasks.max(gpus.saturating_mul(cpus_per_gpu.into()));
    let memory_mib = read_memory_mib(options, cpus, gpus)?;
    spec.shape.resources.amount = Amount {
        gpu_milli: gpus.saturating_mul(MILLI_PER_UNIT),
        ..Amount::cpus(cpus).with_memory_mib(memory_mib)
    };

    let Spread { tasks, members, members_are_nodes } = spread;
    if members > 1 {
        spec.gang = Some(Gang { size: members, per_node: members_are_nodes.then_some(1) });
        spec.leader_only = true;
        spec.tags.insert(MEMBERS_TAG.into(), members.to_string());
    }
    Ok(Layout { tasks, cpus_per_task, memory_mib, gpus: gpus.saturating_mul(members.into()) })
}

/// How Slurm's tasks are spread over the members of a gang.
#[derive(Clone, Copy)]
struct Spread {
    tasks: u32,
    members: u32,
    /// Each member is on a node of its own. Otherwise each is one task, on any node.
    members_are_nodes: bool,
}

impl Spread {
    fn read(options: &Options) -> Result<Self, Invalid> {
        let tasks = options.count("ntasks")?;
        let per_node = options.count("ntasks-per-node")?;
        let Some(nodes) = count_nodes(options, tasks, per_node)? else {
            let tasks = tasks.unwrap_or(1);
            return Ok(Self { tasks, members: tasks, members_are_nodes: false });
        };
        let tasks = tasks.unwrap_or(nodes.saturating_mul(per_node.unwrap_or(1)));
        Ok(Self { tasks, members: nodes.min(tasks), members_are_nodes: true })
    }

    fn tasks_per_member(self) -> u64 {
        self.tasks.div_ceil(self.members).into()
    }
}

/// How many nodes the options name or imply. `None` leaves the tasks free to go anywhere.
fn count_nodes(
    options: &Options,
    tasks: Option<u32>,
    per_node: Option<u32>,
) -> Result<Option<u32>, Invalid> {
    let least_of_range = |range: &str| units::count(range.split('-').next().unwrap_or(range));
    if let Some(nodes) = options.read("nodes", least_of_range)? {
        return Ok(Some(nodes));
    }
    if let Some(hosts) = options.read("nodelist", units::host_list)? {
        return Ok(Some(hosts.len() as u32));
    }
    if let Some(per_node) = per_node {
        return Ok(Some(tasks.unwrap_or(1).div_ceil(per_node)));
    }
    let is_sized_by_node =
        options.has_any(&["mem", "gres", "gpus", "gpus-per-node"]) || options.is_set("exclusive");
    Ok(is_sized_by_node.then_some(1))
}

/// What the count of a resource is for.
#[derive(Clone, Copy)]
enum Per {
    Member,
    Task,
    Job,
}

/// Reads `--gres`, `--licenses` and the options for GPUs. Named resources and the model of GPU go
/// into `shape`, and the number of GPUs for each member is returned.
fn read_counted_resources(
    options: &Options,
    spread: Spread,
    shape: &mut Shape,
) -> Result<u64, Invalid> {
    let listed = |name| options.list(name).into_iter().map(|text| (text.to_owned(), Per::Member));
    let mut requests: Vec<_> = listed("gres").collect();
    for (name, per) in
        [("gpus-per-node", Per::Member), ("gpus-per-task", Per::Task), ("gpus", Per::Job)]
    {
        if let Some(text) = options.text(name) {
            requests.push((format!("gpu:{text}"), per));
        }
    }
    requests.extend(listed("licenses"));

    let mut gpus = 0;
    for (request, per) in requests {
        let (resource, count) = split_count(request.trim_start_matches("gres/"));
        let per_member = match per {
            Per::Member => u64::from(count),
            Per::Task => u64::from(count) * spread.tasks_per_member(),
            Per::Job => u64::from(count.div_ceil(spread.members)),
        };
        match resource.split(':').collect::<Vec<_>>()[..] {
            ["gpu"] => gpus = per_member,
            ["gpu", model] => {
                gpus = per_member;
                shape.require.insert(GPU_MODEL_LABEL.into(), model.into());
            }
            [name] => {
                shape.resources.named.insert(name.into(), per_member);
            }
            _ => {
                return Err(invalid!(
                    "the resource {request:?} is not supported; write NAME:COUNT"
                ));
            }
        }
    }
    Ok(gpus)
}

/// Splits `RESOURCE[:COUNT]`. The count is 1 if it is left out.
fn split_count(request: &str) -> (&str, u32) {
    if let Some((resource, count)) = request.rsplit_once(':')
        && let Ok(count) = count.parse()
    {
        return (resource, count);
    }
    (request, 1)
}

/// The memory of a member that has these CPUs and GPUs, or 0 if no option gives any.
fn read_memory_mib(options: &Options, cpus: u64, gpus: u64) -> Result<u64, Invalid> {
    let per_member = options.read("mem", units::memory_mib)?;
    let per_cpu = options.read("mem-per-cpu", units::memory_mib)?;
    let per_gpu = options.read("mem-per-gpu", units::memory_mib)?;
    let for_cpus = per_cpu.map(|mib| mib.saturating_mul(cpus));
    let for_gpus = per_gpu.map(|mib| mib.saturating_mul(gpus));
    Ok(per_member.or(for_cpus).or(for_gpus).unwrap_or(0))
}

/// Which of a node's resources a job wants all of.
pub(super) struct WholeNode {
    cpus: bool,
    memory: bool,
}

impl WholeNode {
    /// `--exclusive` takes all the CPUs, and `--mem=0` all the memory.
    pub(super) fn asked_in(options: &Options) -> Result<Self, Invalid> {
        let memory = options.read("mem", units::memory_mib)? == Some(0);
        Ok(Self { cpus: options.is_set("exclusive"), memory })
    }

    pub(super) fn is_any(&self) -> bool {
        self.cpus || self.memory
    }
}

/// Raises a job that wants all of a node's CPUs or memory to what the largest node has.
pub(crate) async fn take_whole_nodes(
    options: &Options,
    spec: &mut JobSpec,
    client: &mut Client,
) -> anyhow::Result<()> {
    let whole = WholeNode::asked_in(options)?;
    if !whole.is_any() {
        return Ok(());
    }
    let nodes = client.nodes().await?;
    let sizes = nodes.iter().map(|node| node.total.amount());
    let largest = sizes.max_by_key(|size| size.to_array()).unwrap_or_default();
    let amount = &mut spec.shape.resources.amount;
    if whole.cpus {
        amount.cpu_milli = amount.cpu_milli.max(largest.cpu_milli);
    }
    if whole.memory {
        amount.memory_mib = amount.memory_mib.max(largest.memory_mib);
    }
    Ok(())
}
