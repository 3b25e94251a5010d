//! A file of the keeper's children, so that they can be killed if the keeper dies.
//!
//! The file begins with the boot's id. Each slot after that holds a pid, and a time by which that
//! process had started. A keeper reads the file of an earlier release, so its layout is fixed.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use nix::sys::signal::Signal;
use nix::time::ClockId;
use nix::unistd::Pid;

use crate::keeper::processes::{Process, ProcessTable, RunState, send_signal};

const FILE: &str = "keeper.roster";
const HEADER_BYTES: usize = 64;
const SLOT_BYTES: usize = 16;

/// How often the survivors are looked for and stopped, before those found so far are killed.
const MOST_SEARCHES: usize = 100;
/// Killed survivors are waited for, in this many pauses of this length.
const MOST_PAUSES: usize = 500;
const PAUSE: Duration = Duration::from_millis(10);

/// The open file, and which of its slots are in use.
pub(super) struct Roster {
    file: File,
    slots: HashMap<Pid, usize>,
    vacant: Vec<usize>,
}

impl Roster {
    /// Kills whatever an earlier keeper left behind, and starts a new file.
    pub(super) fn take_over(folder: &Path) -> io::Result<Self> {
        let path = folder.join(FILE);
        let mut header = fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        header.resize(HEADER_BYTES, 0);
        if let Some(slots) = fs::read(&path).unwrap_or_default().strip_prefix(&header[..]) {
            kill_survivors(&read_slots(slots));
        }
        let roster = Self { file: File::create(path)?, slots: HashMap::new(), vacant: Vec::new() };
        roster.write(&header, 0);
        Ok(roster)
    }

    pub(super) fn add(&mut self, pid: Pid) {
        let slot = self.vacant.pop().unwrap_or(self.slots.len());
        self.slots.insert(pid, slot);
        let record = [pid.as_raw() as u64, ticks_since_boot()].map(u64::to_le_bytes);
        self.write(record.as_flattened(), HEADER_BYTES + slot * SLOT_BYTES);
    }

    /// The record stays until the slot is reused. It is harmless, since its time has passed.
    pub(super) fn remove(&mut self, pid: Pid) {
        self.vacant.extend(self.slots.remove(&pid));
    }

    fn write(&self, bytes: &[u8], offset: usize) {
        // On a full disk the keeper must still run, to report and to stop its tasks.
        _ = self.file.write_all_at(bytes, offset as u64);
    }
}

fn ticks_since_boot() -> u64 {
    let since_boot = ClockId::CLOCK_BOOTTIME.now().map_or(Duration::ZERO, Duration::from);
    (since_boot.as_secs_f64() * procfs::ticks_per_second() as f64) as u64
}

/// Each pid on record, with the time by which it had started.
fn read_slots(slots: &[u8]) -> Vec<(Pid, u64)> {
    let numbers: Vec<_> = slots.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
    let records = numbers.as_chunks().0.iter();
    records.map(|&[pid, started_by]| (Pid::from_raw(pid as i32), started_by)).collect()
}

fn kill_survivors(records: &[(Pid, u64)]) {
    // Stopped processes cannot fork, so the set closes. Only then is any killed, and its tree broken.
    let mut stopped = HashSet::new();
    for _ in 0..MOST_SEARCHES {
        let found = find_survivors(records);
        if found.is_subset(&stopped) {
            break;
        }
        send_signal(found.iter().copied(), Signal::SIGSTOP);
        stopped.extend(found);
    }
    send_signal(stopped.iter().copied(), Signal::SIGKILL);

    let is_gone = |&pid: &Pid| Process::read(pid).is_none_or(|now| now.state == RunState::Zombie);
    for _ in 0..MOST_PAUSES {
        if stopped.iter().all(is_gone) {
            break;
        }
        std::thread::sleep(PAUSE);
    }
}

fn find_survivors(records: &[(Pid, u64)]) -> HashSet<Pid> {
    if records.is_empty() {
        return HashSet::new();
    }
    let table = ProcessTable::read();
    // A pid that has been reused started after the time on record.
    let is_same = |&&(pid, started_by): &&(Pid, u64)| {
        table.get(pid).is_some_and(|process| process.started <= started_by)
    };
    let roots = records.iter().filter(is_same).map(|&(pid, _)| pid);
    table.trees(roots).iter().map(|process| process.pid).collect()
}
