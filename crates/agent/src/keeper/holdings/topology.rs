//! The CPUs that the keeper may use, and which of them are close to each other.

use std::fs;

use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;

use crate::machine::parse_cpu_list;

const SYSTEM: &str = "/sys/devices/system";

/// One hardware thread.
#[derive(Clone, Copy)]
pub(super) struct Cpu {
    pub(super) number: usize,
    /// The lowest number among the threads of its physical core.
    pub(super) core: usize,
    /// Its NUMA node.
    pub(super) domain: usize,
}

/// The CPUs of this process's affinity. Where `/sys` is silent, each is a core of domain 0.
pub(super) fn read() -> Vec<Cpu> {
    let allowed = sched_getaffinity(Pid::from_raw(0)).unwrap_or_default();
    let numbers = (0..CpuSet::count()).filter(|&number| allowed.is_set(number) == Ok(true));
    let domains: Vec<_> = (list("node/online").into_iter())
        .map(|domain| (domain, list(&format!("node/node{domain}/cpulist"))))
        .collect();
    let describe = |number| {
        let siblings = list(&format!("cpu/cpu{number}/topology/thread_siblings_list"));
        let domain = domains.iter().find(|(_, cpus)| cpus.contains(&number));
        Cpu {
            number,
            core: siblings.first().copied().unwrap_or(number),
            domain: domain.map_or(0, |&(domain, _)| domain),
        }
    };
    numbers.map(describe).collect()
}

fn list(file: &str) -> Vec<usize> {
    parse_cpu_list(&fs::read_to_string(format!("{SYSTEM}/{file}")).unwrap_or_default())
}
