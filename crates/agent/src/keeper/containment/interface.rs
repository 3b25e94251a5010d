//! What the keeper needs from a way of keeping processes together.

use nix::sys::signal::Signal;
use nix::unistd::Pid;
use rota_model::{JobId, ProcessId};

use crate::keeper::processes::Process;

/// Keeps track of every process that a step starts, however it detaches itself.
///
/// The keeper calls `add` when a step's main process exists, `remove` for each child that it reaps,
/// `adopt_orphans` after each round of reaping, and `release` once the step `is_empty`.
pub(crate) trait Containment {
    /// Begins to follow a step. A second call for the same step only replaces its mark.
    fn add(&mut self, step: ProcessId, main: Pid, mark: Mark);

    /// Notes that a child of the keeper has been reaped, and says whose it was.
    fn remove(&mut self, child: Pid) -> Option<ProcessId>;

    /// Takes in the processes whose parents have ended. Only with `may_defer` can it leave any.
    fn adopt_orphans(&mut self, may_defer: bool) -> Adoption;

    /// Whether all of the step's processes have been reaped.
    fn is_empty(&self, step: ProcessId) -> bool;

    /// The step's live processes, parents first.
    fn processes(&mut self, step: ProcessId) -> Vec<Process>;

    /// Signals all of the step's processes.
    fn signal_all(&mut self, step: ProcessId, signal: Signal);

    /// Says what the steps of one allocation use together, if that is above the limit.
    fn memory_above(&mut self, steps: &[ProcessId], limit_kib: u64) -> Option<MemoryUse>;

    /// Stops following a step.
    fn release(&mut self, step: ProcessId);
}

/// The `ROTA_JOB_ID` and `ROTA_TASK_ID` that a step's processes inherit.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Mark {
    pub(crate) job: JobId,
    pub(crate) task: u64,
}

/// The result of looking for orphans.
#[derive(PartialEq, Eq)]
pub(crate) enum Adoption {
    Complete,
    /// An orphan may be from a child that has ended since the last round. Reap, and try again.
    ReapFirst,
}

/// The memory that an allocation holds and the kernel cannot drop.
pub(crate) struct MemoryUse {
    pub(crate) total_kib: u64,
    /// The step that holds the most of it.
    pub(crate) largest: ProcessId,
}
