//! A file of the keeper's children, so that they can be killed if the keeper dies.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use nix::sys::signal::Signal;
use nix::unistd::Pid;

use crate::procfs::{self, Snapshot};

const FILE: &str = "keeper.roster";
/// The boot's id comes first. Each slot then holds a pid, and a time by which it had started.
const HEADER_BYTES: usize = 64;
const SLOT_BYTES: usize = 16;

pub(crate) struct Roster {
    file: File,
    slots: HashMap<Pid, usize>,
    vacant: Vec<usize>,
}

impl Roster {
    /// Kills whatever an earlier keeper left behind, and starts a new file.
    pub(crate) fn take_over(folder: &Path) -> io::Result<Self> {
        let path = folder.join(FILE);
        let mut header = fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        header.resize(HEADER_BYTES, 0);
        if let Some(slots) = fs::read(&path).unwrap_or_default().strip_prefix(&header[..]) {
            kill_survivors(slots);
        }
        let file = File::create(path)?;
        // On a full disk the keeper must still run, to report and to stop its tasks.
        _ = file.write_all_at(&header, 0);
        Ok(Self { file, slots: HashMap::new(), vacant: Vec::new() })
    }

    pub(crate) fn add(&mut self, pid: Pid) {
        let slot = self.vacant.pop().unwrap_or(self.slots.len());
        self.slots.insert(pid, slot);
        let record = [pid.as_raw() as u64, procfs::ticks_since_boot()].map(u64::to_le_bytes);
        _ = self
            .file
            .write_all_at(record.as_flattened(), (HEADER_BYTES + slot * SLOT_BYTES) as u64);
    }

    /// The record stays until the slot is reused. It is harmless, since its time has passed.
    pub(crate) fn remove(&mut self, pid: Pid) {
        self.vacant.extend(self.slots.remove(&pid));
    }
}

fn kill_survivors(slots: &[u8]) {
    let numbers: Vec<_> =
        slots.as_chunks().0.iter().map(|&bytes| u64::from_le_bytes(bytes)).collect();
    let recorded: HashMap<_, _> =
        numbers.chunks_exact(2).map(|slot| (Pid::from_raw(slot[0] as i32), slot[1])).collect();
    let mut doomed = Vec::new();
    // Stopped processes cannot fork, so the set closes; only then is any killed and its tree broken.
    for _ in 0..100 {
        let now = Snapshot::take();
        // A pid that was reused started after the time on record.
        let is_ours = |pid| recorded.get(pid).is_some_and(|&by| now.stats[pid].started <= by);
        let roots = now.stats.keys().filter(|pid| is_ours(pid) && !now.stats[pid].is_zombie);
        let found = now.trees(roots.copied());
        if found.iter().all(|pid| doomed.contains(pid)) {
            break;
        }
        procfs::signal(&found, Signal::SIGSTOP);
        doomed = found;
    }
    procfs::signal(&doomed, Signal::SIGKILL);
    for _ in 0..500 {
        if doomed.iter().all(|&pid| procfs::stat(pid).is_none_or(|stat| stat.is_zombie)) {
            break;
        }
        std::thread::sleep(Duration::from_millis(10));
    }
}
