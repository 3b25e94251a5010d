//! Three measures of a process's memory. Each is closer to the truth than the one before, costs
//! more to read, and is never larger.

use procfs::FromRead;
use procfs::process::{SmapsRollup, Status};

use crate::keeper::processes::{Process, RunState};

const KIB: u64 = 1024;

/// The measures, cheapest first. Each gives KiB, and falls back on the one before.
pub(super) const MEASURES: [fn(&Process) -> u64; 3] = [resident, undroppable, proportional];

/// The process, or if its main thread has ended, a thread that still shows its memory.
pub(super) fn measurable(process: Process) -> Option<Process> {
    match process.state {
        RunState::OtherThreadsOnly => process.threads().pop(),
        _ => Some(process),
    }
}

/// All its pages, those of files included.
fn resident(process: &Process) -> u64 {
    process.resident_pages * procfs::page_size() / KIB
}

/// The pages that the kernel cannot drop. One that is shared counts for each process.
fn undroppable(process: &Process) -> u64 {
    match Status::from_file(format!("/proc/{}/status", process.pid)) {
        // A process that is ending has neither field.
        Ok(status) => status.rssanon.unwrap_or(0) + status.rssshmem.unwrap_or(0),
        Err(_) => Process::read(process.pid).map_or(0, |now| resident(&now)),
    }
}

/// The same pages, each split among the processes that share it. Linux shows this from 5.3, and
/// only to those who may trace the process.
fn proportional(process: &Process) -> u64 {
    let read = || {
        let rollup = SmapsRollup::from_file(format!("/proc/{}/smaps_rollup", process.pid)).ok()?;
        let bytes = &rollup.memory_map_rollup.0.first()?.extension.map;
        Some((bytes.get("Pss_Anon")? + bytes.get("Pss_Shmem")?) / KIB)
    };
    read().unwrap_or_else(|| undroppable(process))
}
