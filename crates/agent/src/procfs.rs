//! The machine's processes, as `/proc` shows them.

use std::collections::HashMap;
use std::fs;

use nix::sys::signal::Signal;
use nix::unistd::{Pid, SysconfVar, sysconf};

pub(crate) struct Stat {
    pub(crate) parent: Pid,
    pub(crate) session: Pid,
    pub(crate) is_zombie: bool,
    /// In clock ticks since boot.
    pub(crate) started: u64,
}

pub(crate) fn stat(pid: Pid) -> Option<Stat> {
    let text = fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The name comes before the last parenthesis, and may hold anything.
    let after_name = str::from_utf8(text.rsplit(|&byte| byte == b')').next()?).ok()?;
    let fields: Vec<_> = after_name.split_whitespace().collect();
    let pid_at = |at: usize| fields.get(at)?.parse().ok().map(Pid::from_raw);
    Some(Stat {
        parent: pid_at(1)?,
        session: pid_at(3)?,
        is_zombie: fields[0] == "Z",
        started: fields.get(19)?.parse().ok()?,
    })
}

pub(crate) fn ticks_since_boot() -> u64 {
    let per_second = sysconf(SysconfVar::CLK_TCK).ok().flatten().unwrap_or(100) as f64;
    let now = nix::time::clock_gettime(nix::time::ClockId::CLOCK_BOOTTIME);
    now.map_or(0, |now| (std::time::Duration::from(now).as_secs_f64() * per_second) as u64)
}

/// Every process at about one instant.
pub(crate) struct Snapshot {
    pub(crate) stats: HashMap<Pid, Stat>,
    children: HashMap<Pid, Vec<Pid>>,
}

impl Snapshot {
    pub(crate) fn take() -> Self {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let pids =
            entries.filter_map(|it| it.file_name().to_str()?.parse().ok().map(Pid::from_raw));
        let stats: HashMap<_, _> = pids.filter_map(|pid| Some((pid, stat(pid)?))).collect();
        let mut children = HashMap::<_, Vec<_>>::new();
        stats.iter().for_each(|(&pid, stat)| children.entry(stat.parent).or_default().push(pid));
        Self { stats, children }
    }

    pub(crate) fn children(&self, parent: Pid) -> &[Pid] {
        self.children.get(&parent).map_or(&[], Vec::as_slice)
    }

    /// The roots and all their descendants, parents first.
    pub(crate) fn trees(&self, roots: impl IntoIterator<Item = Pid>) -> Vec<Pid> {
        let mut found: Vec<_> = roots.into_iter().collect();
        let mut next = 0;
        while let Some(&pid) = found.get(next).filter(|_| next <= self.stats.len()) {
            found.extend(self.children(pid));
            next += 1;
        }
        found
    }
}

/// A process that has gone meanwhile needs no signal.
pub(crate) fn signal(pids: &[Pid], signal: Signal) {
    for &pid in pids {
        _ = nix::sys::signal::kill(pid, signal);
    }
}

/// Memory that the processes hold and the kernel cannot drop, if that is above `limit_kib`.
pub(crate) fn memory_above(pids: &[Pid], limit_kib: u64) -> Option<u64> {
    let total = |file: &str, fields: [&str; 2]| -> u64 {
        let texts = pids.iter().filter_map(|pid| fs::read(format!("/proc/{pid}/{file}")).ok());
        let sum =
            |text: &str| fields.iter().filter_map(|field| kib_field(text, field)).sum::<u64>();
        texts.map(|text| sum(&String::from_utf8_lossy(&text))).sum()
    };
    // The cheap figure counts a page once for each process that shares it.
    (total("status", ["RssAnon:", "RssShmem:"]) > limit_kib)
        .then(|| total("smaps_rollup", ["Pss_Anon:", "Pss_Shmem:"]))
        .filter(|&kib| kib > limit_kib)
}

pub(crate) fn kib_field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()?.parse().ok()
}
