//! Each allocation's cores, scratch folder and use, from its first step to its last.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::path::{Path, PathBuf};

use nix::sched::CpuSet;
use nix::sys::resource::{UsageWho, getrusage};
use rota_model::units::MILLI_PER_UNIT;
use rota_model::{Amount, GrantId, JobId, Name, ProcessId};
use rota_protocol::agent::{Exit, Launch, Tag};
use tokio::time::Instant;

use super::budget::Budget;
use super::cores::Cores;
use super::removal::Removal;
use super::scratch::Scratch;
use super::topology;
use super::usage::Usage;
use crate::keeper::children::Reaped;
use crate::keeper::containment::{Containment, Entrance, Limits};
use crate::keeper_link::Greeting;
use crate::machine;

/// What the allocations on this node hold.
///
/// For each step the keeper calls `open`, then `confine` if it has a command, `started` once that
/// runs, `reaped` for each of its processes, and `close` when none is left. It calls `forget` when it
/// knows no step of the grant any more. `rounds.rs` has the measuring.
pub(crate) struct Holdings {
    pub(super) all: HashMap<GrantId, Holding>,
    pub(super) cores: Cores,
    /// The keeper has a share of the time of its CPUs, as in a container, so none can be a task's own.
    has_cpu_quota: bool,
    scratch: Scratch,
    pub(super) rounds: Rounds,
    /// The most memory that the keeper itself had when it last measured.
    pub(super) own_peak_kib: u64,
}

/// When to measure next.
pub(super) struct Rounds {
    /// For the rounds that only look whether limits are kept, and for those that take figures too.
    pub(super) enforcing: Budget,
    pub(super) sampling: Budget,
    /// Unset while there is nothing to measure.
    pub(super) enforce_at: Option<Instant>,
    pub(super) sample_at: Option<Instant>,
}

/// What one grant holds.
pub(super) struct Holding {
    /// That of its first step.
    pub(super) tag: Tag,
    pub(super) user: Name,
    pub(super) amount: Amount,
    /// A mask of the node's GPUs.
    pub(super) gpus: u64,
    /// The job's id as its tasks see it, which is a router's if it came from one.
    pub(super) known_as: JobId,
    /// The steps that have not ended, and those of them that have processes.
    pub(super) open: BTreeSet<u32>,
    pub(super) running: BTreeSet<u32>,
    pub(super) last_start: Instant,
    /// `None` until it has a command.
    pub(super) cpus: Option<Cpus>,
    scratch: Option<Removal>,
    pub(super) usage: Usage,
}

/// Where an allocation's processes may run.
pub(super) enum Cpus {
    /// The node pins nothing.
    Any,
    Own(Vec<usize>),
    /// Those that no task owned when its processes were last moved.
    Shared(Vec<usize>),
}

/// What a new process must do to be within its allocation.
#[derive(Default)]
pub(crate) struct Confinement {
    pub(crate) entrance: Entrance,
    /// `None` is all of the keeper's.
    pub(crate) cpus: Option<CpuSet>,
    /// One of `cpus` that has only just become its own, so that no other task keeps it busy.
    pub(crate) idle_cpu: Option<usize>,
    pub(crate) scratch: Option<PathBuf>,
}

impl Holdings {
    /// Also removes the scratch folders that an earlier keeper of this folder left behind.
    pub(crate) fn take_over(folder: &Path) -> Self {
        let cpus = topology::read();
        Self {
            all: HashMap::new(),
            cores: Cores::new(&cpus, std::process::id() as usize),
            has_cpu_quota: machine::cpus() < cpus.len() as u64,
            scratch: Scratch::take_over(folder),
            rounds: Rounds {
                enforcing: Budget::new(),
                sampling: Budget::new(),
                enforce_at: None,
                sample_at: None,
            },
            own_peak_kib: own_peak_kib(),
        }
    }

    pub(crate) fn open(&mut self, launch: &Launch) {
        let ProcessId { grant, step } = launch.tag.process;
        let holding = self.all.entry(grant).or_insert_with(|| Holding::new(launch));
        holding.open.insert(step);
    }

    /// Gives a step its place. The allocation's first command makes that place.
    pub(crate) fn confine(
        &mut self,
        launch: &Launch,
        node: &Greeting,
        containment: &mut dyn Containment,
    ) -> io::Result<Confinement> {
        let ProcessId { grant, step } = launch.tag.process;
        let pins = self.why_not_pinned(node).is_none();
        let holding = self.all.get_mut(&grant).expect("a step is opened first");
        holding.usage.begin_step(step);
        let is_first_command = holding.cpus.is_none();
        if is_first_command {
            holding.cpus =
                Some(if pins { holding.choose_cpus(node, &mut self.cores) } else { Cpus::Any });
        }
        if holding.scratch.is_none() && launch.sandbox.as_ref().is_some_and(|wanted| wanted.scratch)
        {
            let made = self.scratch.make(node.equipment.scratch_folder.as_deref());
            holding.scratch = Some(made.map_err(|error| about("its scratch folder", &error))?);
        }
        let limits = || Limits {
            amount: holding.amount,
            cpus: holding.own_cpus().to_vec(),
            processes_per_cpu: node.settings.processes_per_cpu,
            forbidden_devices: node.equipment.gpus.forbidden_files(holding.gpus),
        };
        let entrance =
            containment.admit(&launch.tag, &limits).map_err(|error| about("its cgroup", &error))?;
        let cpus = match &holding.cpus {
            Some(Cpus::Own(cpus) | Cpus::Shared(cpus)) if cpus.len() < self.cores.count() => {
                Some(cpu_set(cpus))
            }
            _ => None,
        };
        let is_newly_pinned = is_first_command && cpus.is_some();
        Ok(Confinement {
            entrance,
            cpus,
            idle_cpu: holding.own_cpus().first().copied().filter(|_| is_newly_pinned),
            scratch: holding.scratch.as_ref().map(Removal::folder),
        })
    }

    pub(crate) fn reaped(&mut self, step: ProcessId, child: &Reaped) {
        if let Some(holding) = self.all.get_mut(&step.grant) {
            holding.usage.record_exit(step.step, child);
        }
    }

    /// Writes what the step used into its exit. The last step gives back the allocation's cores, and
    /// must have its scratch folder removed.
    pub(crate) fn close(
        &mut self,
        ProcessId { grant, step }: ProcessId,
        exit: &mut Exit,
        containment: &mut dyn Containment,
    ) -> Closed {
        let holding = self.all.get_mut(&grant).expect("a step is opened first");
        let totals = containment.totals(grant);
        holding.usage.end_step(step, &totals, self.own_peak_kib, exit);
        holding.running.remove(&step);
        holding.open.remove(&step);
        let mut closed = Closed { process_limit_met: totals.process_limit_met, scratch: None };
        if holding.open.is_empty() {
            containment.close(grant);
            self.cores.give_back(holding.own_cpus());
            holding.cpus = None;
            closed.scratch = holding.scratch.take();
        }
        closed
    }

    pub(crate) fn forget(&mut self, grant: GrantId) {
        self.all.remove(&grant);
    }

    /// For a keeper that is about to leave.
    pub(crate) fn remove_files(&self) {
        self.scratch.remove_all();
    }

    pub(super) fn why_not_pinned(&self, node: &Greeting) -> Option<&'static str> {
        let own_milli = self.cores.count() as u64 * MILLI_PER_UNIT;
        if !node.settings.pin_cpus {
            Some("pin_cpus is off")
        } else if !(1..=own_milli).contains(&node.equipment.cpu_milli) {
            Some("it offers more CPUs than it has")
        } else if self.has_cpu_quota {
            Some("its agent has a quota of CPU time, and no CPUs of its own")
        } else {
            None
        }
    }
}

/// What is left to say and to do when a step has been closed.
pub(crate) struct Closed {
    /// The allocation's limit on processes, if a fork has failed on that.
    pub(crate) process_limit_met: Option<u64>,
    pub(crate) scratch: Option<Removal>,
}

impl Holding {
    fn new(launch: &Launch) -> Self {
        let now = Instant::now();
        Self {
            tag: launch.tag.clone(),
            user: launch.user.clone(),
            amount: launch.amount,
            gpus: launch.gpus().allocation,
            known_as: launch.tag.job,
            open: BTreeSet::new(),
            running: BTreeSet::new(),
            last_start: now,
            cpus: None,
            scratch: None,
            usage: Usage::new(now),
        }
    }

    pub(super) fn own_cpus(&self) -> &[usize] {
        match &self.cpus {
            Some(Cpus::Own(cpus)) => cpus,
            _ => &[],
        }
    }

    /// Too few may be free while tasks from before a change of `--cpus` still run. It shares then.
    fn choose_cpus(&self, node: &Greeting, cores: &mut Cores) -> Cpus {
        let milli = self.amount.cpu_milli;
        let count = if milli.is_multiple_of(MILLI_PER_UNIT) { milli / MILLI_PER_UNIT } else { 0 };
        let gpus = node.equipment.gpus.granted(self.gpus);
        let near: Vec<_> = gpus.flat_map(|(_, gpu)| gpu.near_cpus.iter().copied()).collect();
        let own = cores.take(count as usize, &near);
        if own.is_empty() { Cpus::Shared(cores.shared()) } else { Cpus::Own(own) }
    }
}

pub(crate) fn cpu_set(cpus: &[usize]) -> CpuSet {
    let mut set = CpuSet::new();
    for &cpu in cpus {
        set.set(cpu).expect("every CPU was read from such a set");
    }
    set
}

pub(super) fn own_peak_kib() -> u64 {
    getrusage(UsageWho::RUSAGE_SELF).map_or(0, |usage| usage.max_rss() as u64)
}

fn about(what: &str, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot make {what}: {error}"))
}
