//! The machine's processes, as `/proc` shows them.

use std::collections::HashMap;
use std::os::unix::fs::DirEntryExt;

use nix::sys::signal::Signal;
use nix::unistd::Pid;
use procfs::FromRead;
use procfs::process::Stat;

/// One process at one instant.
#[derive(Clone)]
pub(crate) struct Process {
    pub(super) pid: Pid,
    pub(super) parent: Pid,
    pub(super) group: Pid,
    /// The first 15 bytes of its program's name.
    pub(super) name: String,
    pub(super) state: RunState,
    /// In clock ticks since boot.
    pub(super) started: u64,
    pub(super) resident_pages: u64,
    /// Its page faults so far. While these and `resident_pages` stay the same, so does its memory.
    pub(super) faults: u64,
    /// Its own CPU time, and that of the children that it has waited for.
    pub(super) cpu_ticks: u64,
    pub(super) caught: SignalMask,
    pub(super) blocked: SignalMask,
    pub(super) ignored: SignalMask,
}

/// What the main thread of a process is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum RunState {
    /// It computes, or waits for a CPU or a disk.
    Busy,
    Sleeping,
    Stopped,
    /// The main thread has ended, and other threads go on.
    OtherThreadsOnly,
    /// The whole process has ended, and its parent has not reaped it.
    Zombie,
}

/// A set of the signals from 1 to 31.
#[derive(Clone, Copy, Default)]
pub(crate) struct SignalMask(u64);

impl SignalMask {
    pub(super) fn contains(self, signal: Signal) -> bool {
        self.0 & Self::bit(signal) != 0
    }

    #[cfg(test)]
    pub(super) fn of(signals: &[Signal]) -> Self {
        Self(signals.iter().map(|&signal| Self::bit(signal)).sum())
    }

    fn bit(signal: Signal) -> u64 {
        1 << (signal as u32 - 1)
    }
}

impl Process {
    /// `None` if it is gone.
    pub(super) fn read(pid: Pid) -> Option<Self> {
        Stat::from_file(format!("/proc/{pid}/stat")).ok().map(Self::from)
    }

    /// Its threads that have not ended, each with an id that `/proc` takes in place of a pid.
    pub(super) fn threads(&self) -> Vec<Self> {
        let listing = procfs::process::Process::new(self.pid.as_raw()).and_then(|own| own.tasks());
        let threads = listing.into_iter().flatten().filter_map(|thread| thread.ok()?.stat().ok());
        threads.filter(|thread| thread.state != 'Z').map(Self::from).collect()
    }

    /// Whether any of its threads is busy.
    pub(super) fn is_busy(&self) -> bool {
        self.threads().iter().any(|thread| thread.state == RunState::Busy)
    }
}

impl From<Stat> for Process {
    fn from(stat: Stat) -> Self {
        let state = match stat.state {
            'R' | 'D' => RunState::Busy,
            'T' | 't' => RunState::Stopped,
            'Z' | 'X' if stat.num_threads > 1 => RunState::OtherThreadsOnly,
            'Z' | 'X' => RunState::Zombie,
            _ => RunState::Sleeping,
        };
        Self {
            pid: Pid::from_raw(stat.pid),
            parent: Pid::from_raw(stat.ppid),
            group: Pid::from_raw(stat.pgrp),
            name: stat.comm,
            state,
            started: stat.starttime,
            resident_pages: stat.rss,
            faults: stat.minflt + stat.majflt,
            cpu_ticks: stat.utime + stat.stime + (stat.cutime + stat.cstime).max(0) as u64,
            caught: SignalMask(stat.sigcatch),
            blocked: SignalMask(stat.blocked),
            ignored: SignalMask(stat.sigignore),
        }
    }
}

/// A set of processes at about one instant, with who is whose child.
pub(super) struct ProcessTable {
    processes: HashMap<Pid, Process>,
    children: HashMap<Pid, Vec<Pid>>,
}

impl ProcessTable {
    /// Every process on the machine.
    pub(super) fn read() -> Self {
        Self::of(all_pids().filter_map(Process::read))
    }

    pub(super) fn of(all: impl IntoIterator<Item = Process>) -> Self {
        let mut table = Self { processes: HashMap::new(), children: HashMap::new() };
        for process in all {
            table.children.entry(process.parent).or_default().push(process.pid);
            table.processes.insert(process.pid, process);
        }
        table
    }

    pub(super) fn get(&self, pid: Pid) -> Option<&Process> {
        self.processes.get(&pid)
    }

    pub(super) fn children(&self, parent: Pid) -> impl Iterator<Item = &Process> {
        self.children.get(&parent).into_iter().flatten().filter_map(|&child| self.get(child))
    }

    /// The roots and all their descendants, parents first, less those that have ended.
    pub(super) fn trees(&self, roots: impl IntoIterator<Item = Pid>) -> Vec<&Process> {
        let mut found: Vec<_> = roots.into_iter().filter_map(|root| self.get(root)).collect();
        let mut next = 0;
        // The table is not read at one instant, so a reused pid could make a circle.
        while next < found.len() && next <= self.processes.len() {
            found.extend(self.children(found[next].pid));
            next += 1;
        }
        found.retain(|process| process.state != RunState::Zombie);
        found
    }
}

/// The processes that are known not to descend from the keeper, and that therefore never will.
///
/// Each is kept with the inode of its folder in `/proc`, which is new when a pid is used again.
#[derive(Default)]
pub(super) struct Strangers(HashMap<Pid, u64>);

impl Strangers {
    /// Reads every other process, and learns of more strangers on the way.
    pub(super) fn read_others(&mut self) -> ProcessTable {
        let keeper = Pid::this();
        let known = std::mem::take(&mut self.0);
        let mut others = Vec::new();
        for (pid, inode) in listing() {
            if known.get(&pid) != Some(&inode) {
                let Some(process) = Process::read(pid) else { continue };
                let is_below_stranger =
                    process.parent.as_raw() == 0 || self.0.contains_key(&process.parent);
                if pid == keeper || !is_below_stranger {
                    others.push(process);
                    continue;
                }
            }
            self.0.insert(pid, inode);
        }
        ProcessTable::of(others)
    }
}

/// Listing the pids costs a small part of what reading each process does.
pub(super) fn all_pids() -> impl Iterator<Item = Pid> {
    listing().map(|(pid, _)| pid)
}

/// Each pid, with the inode of its folder.
fn listing() -> impl Iterator<Item = (Pid, u64)> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| {
        Some((Pid::from_raw(entry.file_name().to_str()?.parse().ok()?), entry.ino()))
    })
}

pub(super) fn send_signal(pids: impl IntoIterator<Item = Pid>, signal: Signal) {
    for pid in pids {
        // A process that has gone meanwhile needs no signal.
        _ = nix::sys::signal::kill(pid, signal);
    }
}
