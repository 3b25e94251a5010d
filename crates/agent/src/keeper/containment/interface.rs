//! What the keeper needs from a way of keeping processes together.

use std::ffi::CString;
use std::io;
use std::path::PathBuf;

use nix::sys::signal::Signal;
use nix::unistd::Pid;
use rota_model::live::NodeUse;
use rota_model::{Amount, GrantId, JobId, ProcessId};
use rota_protocol::agent::Tag;

use crate::keeper::processes::Process;

/// Keeps track of every process that a step starts, however it detaches itself, and of what each
/// allocation uses.
///
/// For a step, the keeper calls `admit` before the launch, `add` when the main process exists,
/// `remove` for each child that it reaps, `adopt_orphans` after each round of reaping, and `release`
/// once the step `is_empty`. It calls `close` when an allocation has no step left.
pub(crate) trait Containment {
    /// Fills in which form this is, and what it enforces.
    fn describe(&self, node: &mut NodeUse);

    /// Makes room for a step. `limits` are asked for only if its allocation has none set yet.
    fn admit(&mut self, tag: &Tag, limits: &dyn Fn() -> Limits) -> io::Result<Entrance>;

    /// Begins to follow a step. A second call for the same step only replaces its mark.
    fn add(&mut self, step: ProcessId, main: Pid, mark: Mark);

    /// Notes that a child of the keeper has been reaped, and says whose it was.
    fn remove(&mut self, child: Pid) -> Option<ProcessId>;

    /// Takes in the processes whose parents have ended. Only with `may_defer` can it leave any.
    fn adopt_orphans(&mut self, may_defer: bool) -> Adoption;

    /// Whether all of the step's processes have been reaped.
    fn is_empty(&self, step: ProcessId) -> bool;

    /// The step's live processes, parents first. A container's runtime is left out while there are
    /// others, since it would die of a signal that they may handle.
    fn processes(&mut self, step: ProcessId) -> Vec<Process>;

    /// Signals all of the step's processes.
    fn signal_all(&mut self, step: ProcessId, signal: Signal);

    /// Begins a round of measuring. One look at the machine's processes serves all of it.
    fn begin_round(&mut self);

    /// What an allocation uses now. `None` if that is within its limit and is not `is_wanted`.
    fn measure(&mut self, question: &Question) -> Option<Reading>;

    /// The step's processes, as this round has seen them.
    fn processes_in_round(&mut self, step: ProcessId) -> Vec<Process>;

    /// Whether the kernel has killed a process of the allocation for memory, since the last call.
    fn take_memory_kill(&mut self, grant: GrantId) -> bool;

    /// What the kernel has counted for the allocation so far.
    fn totals(&mut self, grant: GrantId) -> Totals;

    /// Stops following a step.
    fn release(&mut self, step: ProcessId);

    /// Ends an allocation whose steps have all been released.
    fn close(&mut self, grant: GrantId);
}

/// What an allocation is held to.
pub(crate) struct Limits {
    pub(crate) amount: Amount,
    /// Its own CPUs, if it has any.
    pub(crate) cpus: Vec<usize>,
    /// For each CPU that it was granted. 0 is no limit.
    pub(crate) processes_per_cpu: u32,
    /// The files of the GPUs that are not its own.
    pub(crate) forbidden_devices: Vec<PathBuf>,
}

/// The file to which a new process writes `0` to enter its allocation's cgroup, if there is one.
#[derive(Default)]
pub(crate) struct Entrance(pub(crate) Option<CString>);

/// The `ROTA_JOB_ID` and `ROTA_TASK_ID` that a step's processes inherit, and where they run.
#[derive(Clone, Copy, Default)]
pub(crate) struct Mark {
    pub(crate) job: JobId,
    pub(crate) task: u64,
    /// Its command runs in a container.
    pub(crate) has_image: bool,
}

/// The result of looking for orphans.
#[derive(PartialEq, Eq)]
pub(crate) enum Adoption {
    Complete,
    /// An orphan may be from a child that has ended since the last round. Reap, and try again.
    ReapFirst,
}

/// Which allocation is to be measured, and why.
pub(crate) struct Question<'a> {
    pub(crate) grant: GrantId,
    /// Those of its steps that have processes.
    pub(crate) steps: &'a [ProcessId],
    pub(crate) limit_kib: Option<u64>,
    /// The figures are wanted even if the allocation is within its limit.
    pub(crate) is_wanted: bool,
    /// It has only ever had one step, whose figures are therefore its own.
    pub(crate) is_one_step: bool,
}

/// What an allocation uses at one moment.
pub(crate) struct Reading {
    /// What the kernel cannot drop, with each shared page counted once.
    pub(crate) memory_kib: u64,
    /// The keeper must kill something, since nothing else will.
    pub(crate) is_above_limit: bool,
    /// All the CPU time that it has had, if the kernel counts that.
    pub(crate) cpu_s: Option<f64>,
    pub(crate) steps: Vec<StepReading>,
}

/// One step's part of a [`Reading`].
#[derive(Clone, Copy)]
pub(crate) struct StepReading {
    pub(crate) step: ProcessId,
    pub(crate) memory_kib: u64,
    /// The most pages of files that any one of its processes has mapped.
    pub(crate) file_kib: u64,
    /// That of its live processes, and of the children that they have waited for.
    pub(crate) cpu_s: f64,
}

/// What only a cgroup knows of an allocation.
#[derive(Default)]
pub(crate) struct Totals {
    pub(crate) cpu_s: Option<f64>,
    /// Its memory, cached files included, has never been above this.
    pub(crate) most_kib: Option<u64>,
    /// Its limit on processes, if a fork has failed on that.
    pub(crate) process_limit_met: Option<u64>,
}
