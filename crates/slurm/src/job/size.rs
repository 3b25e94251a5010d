//! A job's size: Slurm's nodes and tasks as a gang, and the resources of each member.

use rota_model::ask::{Gang, Shape};
use rota_model::job::JobSpec;
use rota_model::node::GPU_MODEL_LABEL;
use rota_model::{Amount, Invalid, Name, invalid};

use super::nodes::Candidates;
use crate::options::Options;
use crate::settings::Layout;
use crate::units::{self, MILLI_PER_UNIT};

/// The tag that holds the size of a job's gang, for listings.
pub(crate) const MEMBERS_TAG: &str = "slurm.members";
/// The tag that holds its number of nodes, if that is above one and known before it starts.
pub(crate) const NODES_TAG: &str = "slurm.nodes";

/// Sets the job's gang and its resources, and returns the same in Slurm's terms.
pub(super) fn size_job(
    options: &Options,
    mut candidates: Candidates,
    spec: &mut JobSpec,
) -> Result<Layout, Invalid> {
    let request = Request::read(options, &mut spec.shape)?;
    let spread = request.spread(candidates.required_count(), candidates.largest(spec));
    spec.shape.resources.amount = request.member_size(spread);
    for (name, count) in &request.named {
        spec.shape.resources.named.insert(name.clone(), count.for_member(spread));
    }
    let Spread { tasks, members, members_are_nodes } = spread;
    candidates.place(if members_are_nodes { members } else { 1 }, spec)?;

    let wants_all_memory = request.memory == Some(MemoryPer::Node(0));
    if request.is_exclusive || wants_all_memory {
        let whole = candidates.whole_node(members, spec)?;
        let amount = &mut spec.shape.resources.amount;
        if request.is_exclusive {
            amount.cpu_milli = amount.cpu_milli.max(whole.cpu_milli);
            amount.gpu_milli = amount.gpu_milli.max(whole.gpu_milli);
        }
        if wants_all_memory {
            amount.memory_mib = whole.memory_mib;
        } else if let Some(MemoryPer::Cpu(mib)) = request.memory {
            let for_all_cpus = mib.saturating_mul(amount.cpu_milli / MILLI_PER_UNIT);
            amount.memory_mib = amount.memory_mib.max(for_all_cpus.min(whole.memory_mib));
        }
    }

    if members > 1 {
        spec.gang = Some(Gang { size: members, per_node: members_are_nodes.then_some(1) });
        spec.leader_only = true;
        spec.tags.insert(MEMBERS_TAG.into(), members.to_string());
        if members_are_nodes {
            spec.tags.insert(NODES_TAG.into(), members.to_string());
        }
    }
    let amount = spec.shape.resources.amount;
    let cpus_per_member = amount.cpu_milli / MILLI_PER_UNIT;
    let tasks_are_implied = request.tasks.is_none() && request.tasks_per_node.is_none();
    Ok(Layout {
        tasks,
        tasks_are_implied,
        cpus_per_task: request.cpus_per_task,
        cpus_per_member,
        memory_mib: amount.memory_mib,
        memory_is_derived: !matches!(request.memory, Some(MemoryPer::Node(_))),
        gpus: (amount.gpu_milli / MILLI_PER_UNIT).saturating_mul(members.into()),
    })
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
    fn tasks_per_member(self) -> u64 {
        self.tasks.div_ceil(self.members).into()
    }
}

/// How many of a resource are asked for.
#[derive(Clone, Copy)]
enum Count {
    PerNode(u64),
    PerTask(u64),
    InAll(u64),
}

impl Count {
    fn for_member(self, spread: Spread) -> u64 {
        match self {
            Self::PerNode(count) => count,
            Self::PerTask(count) => count.saturating_mul(spread.tasks_per_member()),
            Self::InAll(count) => count.div_ceil(spread.members.into()),
        }
    }
}

/// How much memory is asked for, in MiB.
#[derive(Clone, Copy, PartialEq)]
enum MemoryPer {
    Node(u64),
    Cpu(u64),
    Gpu(u64),
}

/// All that the options say of a job's size.
#[derive(Default)]
struct Request {
    /// The fewest nodes, and the most.
    nodes: Option<(u32, u32)>,
    tasks: Option<u32>,
    tasks_per_node: Option<u32>,
    cpus_per_task: Option<u32>,
    cpus_per_gpu: u64,
    least_cpus_per_node: u64,
    /// A node's tasks share the CPUs of one.
    overcommits: bool,
    is_exclusive: bool,
    memory: Option<MemoryPer>,
    gpus: Option<Count>,
    named: Vec<(Name, Count)>,
}

impl Request {
    /// The model of GPU goes into `shape`.
    fn read(options: &Options, shape: &mut Shape) -> Result<Self, Invalid> {
        let memory = |name| options.read(name, units::memory_mib);
        let sockets = options.count("sockets-per-node")?;
        let per_socket = options.count("ntasks-per-socket")?.zip(sockets);
        let mut request = Self {
            nodes: options.read("nodes", node_range)?,
            tasks: options.count("ntasks")?,
            tasks_per_node: (options.count("ntasks-per-node")?)
                .or(per_socket.map(|(tasks, sockets)| tasks.saturating_mul(sockets))),
            cpus_per_task: options.count("cpus-per-task")?,
            cpus_per_gpu: options.count("cpus-per-gpu")?.unwrap_or(0).into(),
            least_cpus_per_node: options.count("mincpus")?.unwrap_or(0).into(),
            overcommits: options.is_set("overcommit"),
            is_exclusive: options.read("exclusive", takes_whole_nodes)?.unwrap_or(false),
            memory: (memory("mem")?.map(MemoryPer::Node))
                .or(memory("mem-per-cpu")?.map(MemoryPer::Cpu))
                .or(memory("mem-per-gpu")?.map(MemoryPer::Gpu)),
            ..Self::default()
        };
        request.read_counted_resources(options, sockets.unwrap_or(1), shape)?;
        if let Some(per_gpu) = options.count("ntasks-per-gpu")? {
            request.tie_tasks_to_gpus(per_gpu)?;
        }
        Ok(request)
    }

    /// Reads `--gres`, `--licenses`, `--tres-per-task` and the options for GPUs.
    fn read_counted_resources(
        &mut self,
        options: &Options,
        sockets: u32,
        shape: &mut Shape,
    ) -> Result<(), Invalid> {
        let per_socket = |count: u64| Count::PerNode(count.saturating_mul(sockets.into()));
        let sources: [(&str, &str, &dyn Fn(u64) -> _); 7] = [
            ("gres", "", &Count::PerNode),
            ("gpus-per-socket", "gpu:", &per_socket),
            ("gpus-per-node", "gpu:", &Count::PerNode),
            ("tres-per-task", "", &Count::PerTask),
            ("gpus-per-task", "gpu:", &Count::PerTask),
            ("gpus", "gpu:", &Count::InAll),
            ("licenses", "", &Count::InAll),
        ];
        for (option, prefix, as_count) in sources {
            for item in options.items(option).into_iter().filter(|&item| item != "none") {
                let text = format!(
                    "{prefix}{}",
                    item.trim_start_matches("gres/").trim_start_matches("gres:")
                );
                let (resource, number) = split_count(&text);
                match resource.split(':').collect::<Vec<_>>()[..] {
                    _ if number == 0 => {}
                    ["cpu"] if option == "tres-per-task" => {
                        self.cpus_per_task = number.try_into().ok()
                    }
                    ["gpu"] => self.gpus = Some(as_count(number)),
                    ["gpu", model] => {
                        self.gpus = Some(as_count(number));
                        require_gpu_model(model, shape)?;
                    }
                    [name] => self.named.push((name.into(), as_count(number))),
                    _ => {
                        return Err(invalid!(
                            "--{option}: {item:?} is not supported; write NAME:COUNT"
                        ));
                    }
                }
            }
        }
        Ok(())
    }

    /// `--ntasks-per-gpu` gives the tasks from the GPUs, or the GPUs from the tasks.
    fn tie_tasks_to_gpus(&mut self, per_gpu: u32) -> Result<(), Invalid> {
        let tasks_for = |gpus: u64| units::count(&gpus.saturating_mul(per_gpu.into()).to_string());
        match (self.gpus, self.tasks) {
            (Some(Count::PerNode(gpus)), _) => self.tasks_per_node = Some(tasks_for(gpus)?),
            (Some(Count::InAll(gpus)), None) => self.tasks = Some(tasks_for(gpus)?),
            (Some(Count::InAll(_)), Some(_)) => {}
            (None, Some(tasks)) => self.gpus = Some(Count::InAll(tasks.div_ceil(per_gpu).into())),
            (Some(Count::PerTask(_)), _) | (None, None) => {
                return Err(invalid!(
                    "--ntasks-per-gpu needs --ntasks, --gpus or --gres, and no --gpus-per-task"
                ));
            }
        }
        Ok(())
    }

    /// Takes the fewest nodes that the options allow and on which a member is no larger than
    /// `largest`. Tasks that need nothing by the node are left free to go anywhere.
    fn spread(&self, hosts: u32, largest: Option<Amount>) -> Spread {
        if self.nodes.is_none() && hosts == 0 && !self.is_sized_by_node() {
            let tasks = self.tasks.unwrap_or(1);
            return Spread { tasks, members: tasks, members_are_nodes: false };
        }
        let for_tasks = self.tasks.zip(self.tasks_per_node).map(|(all, each)| all.div_ceil(each));
        let (least, most) = self.nodes.unwrap_or((hosts.max(1), u32::MAX));
        let least = least.max(for_tasks.unwrap_or(1).min(most));
        let on_nodes = |nodes: u32| {
            let tasks =
                self.tasks.unwrap_or(nodes.saturating_mul(self.tasks_per_node.unwrap_or(1)));
            Spread { tasks, members: nodes.min(tasks), members_are_nodes: true }
        };
        // More nodes help only where there is something to divide among them.
        let divisible = match self.gpus {
            Some(Count::InAll(gpus)) => {
                self.tasks.unwrap_or(gpus.min(units::LARGEST_COUNT.into()) as u32)
            }
            _ => self.tasks.unwrap_or(1),
        };
        let fits = |&spread: &Spread| {
            let size = self.member_size(spread);
            largest.is_none_or(|largest| size.zip(largest, u64::min) == size)
        };
        (least..=most.min(divisible)).map(on_nodes).find(fits).unwrap_or(on_nodes(least))
    }

    fn is_sized_by_node(&self) -> bool {
        let mut counts = self.gpus.iter().chain(self.named.iter().map(|(_, count)| count));
        self.tasks_per_node.is_some()
            || self.least_cpus_per_node > 0
            || self.overcommits
            || self.is_exclusive
            || matches!(self.memory, Some(MemoryPer::Node(_)))
            || counts.any(|count| !matches!(count, Count::PerTask(_)))
    }

    fn member_size(&self, spread: Spread) -> Amount {
        let gpus = self.gpus.map_or(0, |count| count.for_member(spread));
        let tasks_with_cpus = if self.overcommits { 1 } else { spread.tasks_per_member() };
        let cpus = (tasks_with_cpus * u64::from(self.cpus_per_task.unwrap_or(1)))
            .max(gpus.saturating_mul(self.cpus_per_gpu))
            .max(self.least_cpus_per_node);
        let memory_mib = match self.memory {
            None => 0,
            Some(MemoryPer::Node(mib)) => mib,
            Some(MemoryPer::Cpu(mib)) => mib.saturating_mul(cpus),
            Some(MemoryPer::Gpu(mib)) => mib.saturating_mul(gpus),
        };
        Amount {
            cpu_milli: cpus.saturating_mul(MILLI_PER_UNIT),
            memory_mib,
            gpu_milli: gpus.saturating_mul(MILLI_PER_UNIT),
        }
    }
}

/// Reads the value of `--exclusive`. Slurm's kinds of partial sharing have no counterpart here.
fn takes_whole_nodes(kind: &str) -> Result<bool, Invalid> {
    match kind.to_lowercase().as_str() {
        "" | "exclusive" => Ok(true),
        "user" | "mcs" | "topo" | "oversubscribe" => Ok(false),
        _ => Err(invalid!("{kind:?} is no kind of sharing; for whole nodes, give it no value")),
    }
}

/// `N`, or `LEAST-MOST`.
pub(crate) fn node_range(text: &str) -> Result<(u32, u32), Invalid> {
    let (least, most) = text.split_once('-').unwrap_or((text, text));
    let range = (units::count(least)?, units::count(most)?);
    if range.0 > range.1 {
        return Err(invalid!("{text:?} is no range; write the smaller number first"));
    }
    Ok(range)
}

/// Splits `RESOURCE[:COUNT]` or `RESOURCE=COUNT`. The count is 1 if it is left out, and may end in
/// `K`, `M`, `G` or `T`.
pub(crate) fn split_count(request: &str) -> (&str, u64) {
    let Some((resource, count)) = request.rsplit_once([':', '=']) else { return (request, 1) };
    let (digits, suffix) = crate::format::split_digits(count);
    let power = ["", "k", "m", "g", "t"].iter().position(|unit| unit.eq_ignore_ascii_case(suffix));
    match (digits.parse::<u64>(), power) {
        (Ok(number), Some(power)) => (resource, number.saturating_mul(1 << (10 * power))),
        _ => (request, 1),
    }
}

/// A job has one label for the model of its GPUs, so a later option can only narrow it.
fn require_gpu_model(model: &str, shape: &mut Shape) -> Result<(), Invalid> {
    if let Some(allowed) = shape.require.get(GPU_MODEL_LABEL)
        && !allowed.split('|').any(|choice| choice.eq_ignore_ascii_case(model))
    {
        return Err(invalid!("the job names GPUs of both {allowed} and {model}; name one model"));
    }
    shape.require.insert(GPU_MODEL_LABEL.into(), model.into());
    Ok(())
}
