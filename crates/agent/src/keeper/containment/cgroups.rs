//! Containment with a cgroup for each allocation.
//!
//! Steps are told apart by their trees of processes, as they are without cgroups. The kernel holds
//! the allocation to its limits, counts what it uses, and kills all of it at once.

use std::collections::{BTreeMap, HashMap};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use nix::sys::signal::Signal;
use nix::unistd::Pid;
use rota_model::live::NodeUse;
use rota_model::units::{MILLI_PER_UNIT, Mib};
use rota_model::{GrantId, ProcessId};
use rota_protocol::agent::Tag;

use super::cgroup::{Cgroup, field};
use super::device_filter;
use super::interface::{
    Adoption, Containment, Entrance, Limits, Mark, Question, Reading, StepReading, Totals,
};
use super::subreapers::Subreapers;
use crate::delegation;
use crate::keeper::processes::Process;
use crate::logs::task_number;

const KIB: u64 = 1024;
/// `cpu.max` gives a time in each period. These are the usual period, and the least time allowed.
const CPU_PERIOD_US: u64 = 100_000;
const LEAST_CPU_TIME_US: u64 = 1000;
/// What `--mem` limits: all that `memory.stat` shows but the files and caches that can be dropped.
const UNDROPPABLE: [&str; 6] =
    ["anon", "shmem", "pagetables", "kernel_stack", "slab_unreclaimable", "sock"];
/// What a dead keeper left is waited for, in this many pauses of this length.
const MOST_PAUSES: usize = 500;
const PAUSE: Duration = Duration::from_millis(10);

/// Puts each allocation into a cgroup below the keeper's own folder of cgroups.
pub(crate) struct Cgroups {
    steps: Subreapers,
    parent: Cgroup,
    controllers: Vec<&'static str>,
    /// Whether the keeper may attach a device filter, which takes root.
    filters_devices: bool,
    /// No allocation may take more than half of the processes that the node can have.
    most_processes: u64,
    allocations: HashMap<GrantId, Allocation>,
    /// The cgroups of closed allocations, in which a killed process had not ended yet.
    dying: Vec<Cgroup>,
}

struct Allocation {
    cgroup: Cgroup,
    /// Each step that has been admitted and not released, and whether it has been sent SIGKILL.
    is_killed: BTreeMap<u32, bool>,
    process_limit: Option<u64>,
    memory_kills_seen: u64,
}

impl Cgroups {
    /// Kills whatever an earlier keeper of `keeper_folder` left in the `delegated` cgroup.
    pub(crate) fn take_over(keeper_folder: &Path, delegated: &Path) -> io::Result<Self> {
        // Several agents may share one delegated cgroup.
        let digest = blake3::hash(keeper_folder.as_os_str().as_bytes()).to_hex();
        let parent = Cgroup::at(delegated.join(format!("tasks-{}", &digest[..8])));
        for _ in 0..MOST_PAUSES {
            parent.kill();
            if parent.remove() {
                break;
            }
            std::thread::sleep(PAUSE);
        }
        fs::create_dir_all(parent.path())?;
        Ok(Self {
            steps: Subreapers::take_over(keeper_folder)?,
            controllers: delegation::pass_on_controllers(parent.path())?,
            filters_devices: device_filter::is_allowed(),
            most_processes: processes_available(delegated) / 2,
            parent,
            allocations: HashMap::new(),
            dying: Vec::new(),
        })
    }

    fn has(&self, controller: &str) -> bool {
        self.controllers.contains(&controller)
    }

    fn create(&self, tag: &Tag, limits: &Limits) -> io::Result<Allocation> {
        let GrantId { epoch, counter } = tag.process.grant;
        let name = format!("job-{}.{}-grant-{epoch}.{counter}", tag.job, task_number(tag));
        let cgroup = Cgroup::at(self.parent.path().join(name));
        fs::create_dir_all(cgroup.path())?;
        let whole_cpus = limits.amount.cpu_milli.div_ceil(MILLI_PER_UNIT).max(1);
        let process_limit = (self.has("pids") && limits.processes_per_cpu > 0).then(|| {
            whole_cpus.saturating_mul(limits.processes_per_cpu.into()).min(self.most_processes)
        });
        if let Err(error) = self.set_limits(&cgroup, limits, process_limit) {
            cgroup.remove();
            return Err(error);
        }
        Ok(Allocation { cgroup, is_killed: BTreeMap::new(), process_limit, memory_kills_seen: 0 })
    }

    /// `memory.oom.group` stays off. A process that is being launched shares the keeper's memory,
    /// and if the kernel killed it along with the others, it would kill the keeper too.
    fn set_limits(
        &self,
        cgroup: &Cgroup,
        limits: &Limits,
        processes: Option<u64>,
    ) -> io::Result<()> {
        let amount = limits.amount;
        if amount.memory_mib > 0 {
            cgroup.set("memory.max", Mib(amount.memory_mib).bytes())?;
            // A kernel that does not count swap has no such file.
            _ = cgroup.set("memory.swap.max", 0);
        }
        if self.has("cpuset") && !limits.cpus.is_empty() {
            let cpus: Vec<_> = limits.cpus.iter().map(usize::to_string).collect();
            cgroup.set("cpuset.cpus", cpus.join(","))?;
        } else if self.has("cpu") && amount.cpu_milli > 0 {
            let time_us = amount.cpu_milli.saturating_mul(CPU_PERIOD_US / MILLI_PER_UNIT);
            cgroup.set("cpu.max", format!("{} {CPU_PERIOD_US}", time_us.max(LEAST_CPU_TIME_US)))?;
        }
        if let Some(most) = processes {
            cgroup.set("pids.max", most)?;
        }
        if self.filters_devices {
            device_filter::forbid(cgroup.path(), &limits.forbidden_devices)?;
        }
        Ok(())
    }

    fn remove_dying(&mut self) {
        self.dying.retain(|cgroup| {
            let is_gone = cgroup.remove();
            if !is_gone {
                cgroup.kill();
            }
            !is_gone
        });
    }
}

impl Drop for Cgroups {
    fn drop(&mut self) {
        self.parent.remove();
    }
}

impl Containment for Cgroups {
    fn describe(&self, node: &mut NodeUse) {
        node.containment = "cgroup".into();
        node.containment_detail = self.parent.path().display().to_string();
        let enforced = [
            ("memory", true),
            ("cpu", self.has("cpu")),
            ("processes", self.has("pids")),
            ("gpus", self.filters_devices),
        ];
        node.enforces =
            enforced.iter().filter(|(_, is)| *is).map(|&(name, _)| name.into()).collect();
    }

    fn admit(&mut self, tag: &Tag, limits: &dyn Fn() -> Limits) -> io::Result<Entrance> {
        let ProcessId { grant, step } = tag.process;
        if !self.allocations.contains_key(&grant) {
            let allocation = self.create(tag, &limits())?;
            self.allocations.insert(grant, allocation);
        }
        let allocation = self.allocations.get_mut(&grant).expect("it is there now");
        allocation.is_killed.insert(step, false);
        Ok(Entrance(Some(allocation.cgroup.entrance())))
    }

    fn add(&mut self, step: ProcessId, main: Pid, mark: Mark) {
        self.steps.add(step, main, mark);
    }

    fn remove(&mut self, child: Pid) -> Option<ProcessId> {
        self.steps.remove(child)
    }

    fn adopt_orphans(&mut self, may_defer: bool) -> Adoption {
        self.steps.adopt_orphans(may_defer)
    }

    fn is_empty(&self, step: ProcessId) -> bool {
        self.steps.is_empty(step)
    }

    fn processes(&mut self, step: ProcessId) -> Vec<Process> {
        self.steps.processes(step)
    }

    fn signal_all(&mut self, step: ProcessId, signal: Signal) {
        if signal == Signal::SIGKILL
            && let Some(allocation) = self.allocations.get_mut(&step.grant)
        {
            allocation.is_killed.entry(step.step).and_modify(|is_killed| *is_killed = true);
            if allocation.is_killed.values().all(|&is_killed| is_killed) {
                allocation.cgroup.kill();
            }
        }
        // A process that is being launched may not have entered the cgroup yet.
        self.steps.signal_all(step, signal);
    }

    fn begin_round(&mut self) {
        self.steps.begin_round();
        self.remove_dying();
    }

    fn measure(&mut self, question: &Question) -> Option<Reading> {
        let cgroup = &self.allocations.get(&question.grant).filter(|_| question.is_wanted)?.cgroup;
        let memory = cgroup.read("memory.stat");
        let bytes: u64 = UNDROPPABLE.iter().filter_map(|name| field(&memory, name)).sum();
        let memory_kib = bytes / KIB;
        let cpu_s = cpu_s(cgroup);
        let steps = match question.steps {
            &[step] if question.is_one_step => {
                let file_kib = field(&memory, "file_mapped").unwrap_or(0) / KIB;
                vec![StepReading { step, memory_kib, file_kib, cpu_s: cpu_s.unwrap_or(0.0) }]
            }
            _ => self.steps.measure(&Question { limit_kib: None, ..*question })?.steps,
        };
        Some(Reading { memory_kib, is_above_limit: false, cpu_s, steps })
    }

    fn processes_in_round(&mut self, step: ProcessId) -> Vec<Process> {
        self.steps.processes_in_round(step)
    }

    fn take_memory_kill(&mut self, grant: GrantId) -> bool {
        let Some(allocation) = self.allocations.get_mut(&grant) else { return false };
        let kills = field(&allocation.cgroup.read("memory.events"), "oom_kill").unwrap_or(0);
        kills > std::mem::replace(&mut allocation.memory_kills_seen, kills)
    }

    fn totals(&mut self, grant: GrantId) -> Totals {
        let Some(Allocation { cgroup, process_limit, .. }) = self.allocations.get(&grant) else {
            return Totals::default();
        };
        // Linux has `memory.peak` from 5.19.
        let most_bytes = cgroup.number("memory.peak").or_else(|| cgroup.number("memory.max"));
        let has_refused_fork = || field(&cgroup.read("pids.events"), "max").is_some_and(|n| n > 0);
        Totals {
            cpu_s: cpu_s(cgroup),
            most_kib: most_bytes.map(|bytes| bytes / KIB),
            process_limit_met: process_limit.filter(|_| has_refused_fork()),
        }
    }

    fn release(&mut self, step: ProcessId) {
        self.steps.release(step);
        if let Some(allocation) = self.allocations.get_mut(&step.grant) {
            allocation.is_killed.remove(&step.step);
        }
    }

    fn close(&mut self, grant: GrantId) {
        self.steps.close(grant);
        self.dying.extend(self.allocations.remove(&grant).map(|allocation| allocation.cgroup));
        self.remove_dying();
    }
}

fn cpu_s(cgroup: &Cgroup) -> Option<f64> {
    let microseconds = field(&cgroup.read("cpu.stat"), "usage_usec")?;
    Some(Duration::from_micros(microseconds).as_secs_f64())
}

/// The tightest of the machine's limits on threads, and those of the cgroups from this one up.
fn processes_available(delegated: &Path) -> u64 {
    let of_machine =
        ["pid_max", "threads-max"].map(|name| Path::new("/proc/sys/kernel").join(name));
    let files = delegated.ancestors().map(|folder| folder.join("pids.max")).chain(of_machine);
    let limits = files.filter_map(|file| fs::read_to_string(file).ok()?.trim().parse().ok());
    limits.min().unwrap_or(u64::from(u16::MAX))
}
