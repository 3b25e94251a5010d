//! Which CPUs belong to which task. Nothing here does I/O.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::topology::Cpu;

/// The node's CPUs. Those that no task owns are shared by the tasks that own none.
pub(super) struct Cores {
    /// Each NUMA domain's physical cores, each with its CPUs.
    domains: Vec<Vec<Vec<usize>>>,
    free: BTreeSet<usize>,
    count: usize,
}

impl Cores {
    /// Of equal choices the first is taken, and `rotation` says which that is. Two agents on one
    /// machine know nothing of each other, and should not both begin with CPU 0.
    pub(super) fn new(cpus: &[Cpu], rotation: usize) -> Self {
        let mut by_domain: BTreeMap<usize, BTreeMap<usize, Vec<usize>>> = BTreeMap::new();
        for cpu in cpus {
            by_domain.entry(cpu.domain).or_default().entry(cpu.core).or_default().push(cpu.number);
        }
        let mut domains = Vec::new();
        for cores in by_domain.into_values() {
            let mut cores: Vec<_> = cores.into_values().collect();
            let first = rotation % cores.len();
            cores.rotate_left(first);
            domains.push(cores);
        }
        Self { domains, free: cpus.iter().map(|cpu| cpu.number).collect(), count: cpus.len() }
    }

    pub(super) fn count(&self) -> usize {
        self.count
    }

    /// The CPUs for tasks that own none. If every one is owned, that is all of them.
    pub(super) fn shared(&self) -> Vec<usize> {
        if self.free.is_empty() {
            self.domains.iter().flatten().flatten().copied().collect()
        } else {
            self.free.iter().copied().collect()
        }
    }

    /// Takes so many CPUs in ascending order, or none if too few are free.
    ///
    /// They come from the domains of the CPUs `near` the task's GPUs first. Failing that, from the
    /// fullest domain that has enough, which keeps the others whole; and else from the emptiest.
    pub(super) fn take(&mut self, count: usize, near: &[usize]) -> Vec<usize> {
        let mut taken = Vec::new();
        if count > self.free.len() {
            return taken;
        }
        while taken.len() < count {
            let wanted = count - taken.len();
            let rank = |&(domain, free): &(usize, usize)| {
                let is_near = self.domains[domain].iter().flatten().any(|cpu| near.contains(cpu));
                (!is_near, free < wanted, free.abs_diff(wanted))
            };
            let free_in =
                |cores: &Vec<Vec<usize>>| cores.iter().map(|core| self.free_of(core).count()).sum();
            let with_room =
                self.domains.iter().map(free_in).enumerate().filter(|&(_, free)| free > 0);
            let (domain, free) = with_room.min_by_key(rank).expect("enough CPUs are free");
            taken.extend(self.take_in(domain, wanted.min(free)));
        }
        taken.sort_unstable();
        taken
    }

    pub(super) fn give_back(&mut self, cpus: &[usize]) {
        self.free.extend(cpus);
    }

    /// The emptiest physical cores go first, so two tasks share one only when they must.
    fn take_in(&mut self, domain: usize, count: usize) -> Vec<usize> {
        let mut cores: Vec<_> = self.domains[domain].iter().collect();
        cores.sort_by_key(|core| Reverse(self.free_of(core).count()));
        let taken: Vec<_> =
            cores.into_iter().flat_map(|core| self.free_of(core)).take(count).collect();
        for cpu in &taken {
            self.free.remove(cpu);
        }
        taken
    }

    fn free_of(&self, core: &[usize]) -> impl Iterator<Item = usize> {
        core.iter().copied().filter(|cpu| self.free.contains(cpu))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two sockets of four cores with two threads each, numbered as Linux does: 8 is 0's sibling.
    fn two_sockets(rotation: usize) -> Cores {
        let cpu = |number| Cpu { number, core: number % 8, domain: number % 8 / 4 };
        Cores::new(&(0..16).map(cpu).collect::<Vec<_>>(), rotation)
    }

    #[test]
    fn a_task_gets_whole_cores_of_one_socket_near_its_gpus() {
        let mut cores = two_sockets(0);
        assert_eq!(cores.take(4, &[4, 5, 6, 7]), [4, 5, 12, 13]);
        assert_eq!(cores.take(1, &[]), [6]);
        assert_eq!(cores.take(1, &[]), [7]);
        assert_eq!(cores.take(8, &[]), [0, 1, 2, 3, 8, 9, 10, 11]);
        assert!(cores.take(3, &[]).is_empty());
        assert_eq!(cores.shared(), [14, 15]);
    }

    #[test]
    fn no_cpu_ever_has_two_owners_and_a_task_spans_sockets_only_if_it_must() {
        let mut rng = fastrand::Rng::with_seed(1);
        let socket = |cpu: usize| cpu % 8 / 4;
        for rotation in 0..20 {
            let mut cores = two_sockets(rotation);
            let mut held: Vec<Vec<usize>> = Vec::new();
            for _ in 0..200 {
                if !held.is_empty() && rng.bool() {
                    cores.give_back(&held.swap_remove(rng.usize(..held.len())));
                }
                let owned = held.concat();
                let free_in = |one| 8 - owned.iter().filter(|&&cpu| socket(cpu) == one).count();
                let count = rng.usize(1..10);
                let taken = cores.take(count, &[]);
                assert_eq!(taken.len(), if count + owned.len() <= 16 { count } else { 0 });
                assert!(taken.iter().all(|cpu| !owned.contains(cpu)));
                if count <= free_in(0).max(free_in(1)) {
                    assert!(taken.iter().all(|&cpu| socket(cpu) == socket(taken[0])));
                }
                held.push(taken);
            }
        }
    }
}
