//! An allocation's memory, from what `/proc` shows of its processes.
//!
//! There are three measures of a process. Each is closer to the truth than the one before, costs
//! more to read, and is never larger. Each falls back on the one before, so none reads as zero for
//! want of a field.

use std::fs;

use crate::keeper::processes::{Process, RunState};

const KIB: u64 = 1024;
/// Shared pages are not looked for if they can be at most this part of the sum.
const TOLERATED_PART: u64 = 64;

/// The memory of one step's processes.
#[derive(Clone, Copy, Default)]
pub(super) struct StepMemory {
    pub(super) kib: u64,
    /// The most pages of files that any one of them has mapped.
    pub(super) file_kib: u64,
}

/// The memory of each of an allocation's steps, given their processes. Without `is_wanted`, it
/// gives `None` as soon as it is plain that their sum is within the limit.
pub(super) fn measure(
    steps: &[Vec<Process>],
    limit_kib: Option<u64>,
    is_wanted: bool,
) -> Option<Vec<StepMemory>> {
    let is_within = |kib: u64| limit_kib.is_none_or(|limit| kib <= limit);
    let processes: Vec<(usize, Process)> = (steps.iter().enumerate())
        .flat_map(|(step, all)| all.iter().filter_map(measurable).map(move |one| (step, one)))
        .collect();
    if !is_wanted && is_within(processes.iter().map(|(_, process)| resident(process)).sum()) {
        return None;
    }

    let sizes: Vec<u64> = processes.iter().map(|(_, process)| undroppable(process)).collect();
    let sum = sizes.iter().sum();
    if !is_wanted && is_within(sum) {
        return None;
    }
    let most_shared = sum - sizes.iter().max().unwrap_or(&0);
    let is_close_enough = is_within(sum) && most_shared <= sum / TOLERATED_PART;
    let mut memory = vec![StepMemory::default(); steps.len()];
    for ((step, process), size) in processes.iter().zip(sizes) {
        let step = &mut memory[*step];
        step.kib += if is_close_enough { size } else { proportional(process).unwrap_or(size) };
        step.file_kib = step.file_kib.max(resident(process).saturating_sub(size));
    }
    Some(memory)
}

/// The process, or if its main thread has ended, a thread that still shows its memory.
fn measurable(process: &Process) -> Option<Process> {
    match process.state {
        RunState::OtherThreadsOnly => process.threads().pop(),
        _ => Some(process.clone()),
    }
}

/// All its pages, those of files included.
fn resident(process: &Process) -> u64 {
    process.resident_pages * procfs::page_size() / KIB
}

/// The pages that the kernel cannot drop. One that is shared counts for each process.
fn undroppable(process: &Process) -> u64 {
    // A process that is ending has neither field, and no resident pages either.
    let read_again = || Process::read(process.pid).map_or(0, |now| resident(&now));
    sum_of_fields(process, "status", ["RssAnon:", "RssShmem:"]).unwrap_or_else(read_again)
}

/// The same pages, each split among the processes that share it. Linux shows this from 5.3, and
/// only to those who may trace the process.
fn proportional(process: &Process) -> Option<u64> {
    match sum_of_fields(process, "smaps_rollup", ["Pss_Anon:", "Pss_Shmem:"]) {
        // The pages that it shared now count in full for the others.
        None if Process::read(process.pid).is_none_or(|now| now.resident_pages == 0) => Some(0),
        found => found,
    }
}

/// In KiB. `None` unless the file has all the fields.
fn sum_of_fields(process: &Process, file: &str, fields: [&str; 2]) -> Option<u64> {
    let bytes = fs::read(format!("/proc/{}/{file}", process.pid)).ok()?;
    // A program's name need not be UTF-8.
    let text = String::from_utf8_lossy(&bytes);
    fields.into_iter().map(|field| super::cgroup::field(&text, field)).sum()
}
