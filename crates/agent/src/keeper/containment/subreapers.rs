//! Containment with no help from cgroups.
//!
//! A step's main process is a subreaper, so its descendants stay below it while it lives. When it
//! ends they become the keeper's children, *orphans*, and the step is over only when they are gone.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use nix::unistd::Pid;
use rota_model::{JobId, ProcessId};

use super::interface::{Adoption, Containment, Mark, MemoryUse};
use super::memory;
use super::roster::Roster;
use crate::keeper::children;
use crate::keeper::processes::{Process, ProcessTable, all_pids, send_signal};

/// One reading of `/proc` serves for this long, so that a thousand stops do not cost a thousand.
const TABLE_LIFE: Duration = Duration::from_millis(10);

/// Follows each step by its tree of processes.
pub(crate) struct Subreapers {
    trees: HashMap<ProcessId, Tree>,
    /// The step of each child of the keeper: main processes and orphans alike.
    owners: HashMap<Pid, ProcessId>,
    roster: Roster,
    table: ProcessTable,
    table_expires: Instant,
}

/// The roots of one step's processes.
struct Tree {
    /// `None` once it has been reaped.
    main: Option<Pid>,
    orphans: Vec<Pid>,
    /// The session that the main process began.
    session: Pid,
    mark: Mark,
}

impl Tree {
    fn roots(&self) -> impl Iterator<Item = Pid> {
        self.main.into_iter().chain(self.orphans.iter().copied())
    }
}

impl Subreapers {
    /// Kills whatever an earlier keeper of this folder left behind.
    pub(crate) fn take_over(folder: &Path) -> io::Result<Self> {
        nix::sys::prctl::set_child_subreaper(true)?;
        Ok(Self {
            trees: HashMap::new(),
            owners: HashMap::new(),
            roster: Roster::take_over(folder)?,
            table: ProcessTable::of([]),
            table_expires: Instant::now(),
        })
    }

    /// Gives an orphan to the step that it came from.
    fn place(&mut self, orphan: Pid, may_defer: bool) -> Adoption {
        let known = self.step_by_session(orphan).or_else(|| self.step_by_mark(orphan));
        if known.is_none() && may_defer && children::any_has_ended() {
            return Adoption::ReapFirst;
        }
        match known.or_else(|| self.likeliest_step()) {
            Some(step) => self.adopt(orphan, step),
            None => send_signal([orphan], Signal::SIGKILL),
        }
        Adoption::Complete
    }

    fn step_by_session(&self, orphan: Pid) -> Option<ProcessId> {
        let session = nix::unistd::getsid(Some(orphan)).ok()?;
        let found = self.trees.iter().find(|(_, tree)| tree.session == session);
        found.map(|(&step, _)| step)
    }

    /// A process can forge its variables, so they only choose among steps that can have orphans.
    fn step_by_mark(&self, orphan: Pid) -> Option<ProcessId> {
        let variables = procfs::process::Process::new(orphan.as_raw()).ok()?.environ().ok()?;
        let number = |name: &str| variables.get(OsStr::new(name))?.to_str()?.parse().ok();
        let mark = Mark { job: JobId(number("ROTA_JOB_ID")?), task: number("ROTA_TASK_ID")? };
        self.without_main().find(|(_, tree)| tree.mark == mark).map(|(step, _)| step)
    }

    /// For an orphan that shows no sign of its step: one that has only just lost its last root.
    fn likeliest_step(&self) -> Option<ProcessId> {
        self.without_main().min_by_key(|(_, tree)| tree.orphans.len()).map(|(step, _)| step)
    }

    fn without_main(&self) -> impl Iterator<Item = (ProcessId, &Tree)> {
        self.trees.iter().filter(|(_, tree)| tree.main.is_none()).map(|(&step, tree)| (step, tree))
    }

    fn adopt(&mut self, orphan: Pid, step: ProcessId) {
        let tree = self.trees.get_mut(&step).expect("an orphan is given to a step that is known");
        tree.orphans.push(orphan);
        self.owners.insert(orphan, step);
        self.roster.add(orphan);
        self.table_expires = Instant::now();
    }
}

impl Containment for Subreapers {
    fn add(&mut self, step: ProcessId, main: Pid, mark: Mark) {
        if let Some(tree) = self.trees.get_mut(&step) {
            tree.mark = mark;
            return;
        }
        self.trees
            .insert(step, Tree { main: Some(main), orphans: Vec::new(), session: main, mark });
        self.owners.insert(main, step);
        self.roster.add(main);
        // The table that is in hand may be older than this process.
        self.table_expires = Instant::now();
    }

    fn remove(&mut self, child: Pid) -> Option<ProcessId> {
        let step = self.owners.remove(&child)?;
        self.roster.remove(child);
        let tree = self.trees.get_mut(&step).expect("a child's step is known");
        tree.main.take_if(|main| *main == child);
        tree.orphans.retain(|&orphan| orphan != child);
        Some(step)
    }

    fn adopt_orphans(&mut self, may_defer: bool) -> Adoption {
        let mut adoption = Adoption::Complete;
        if !children::has_orphans() {
            return adoption;
        }
        for pid in all_pids() {
            let is_new = !self.owners.contains_key(&pid) && children::is_orphan(pid);
            if !is_new {
                continue;
            }
            match self.place(pid, may_defer) {
                Adoption::Complete => {}
                Adoption::ReapFirst => adoption = Adoption::ReapFirst,
            }
        }
        adoption
    }

    fn is_empty(&self, step: ProcessId) -> bool {
        self.trees.get(&step).is_none_or(|tree| tree.roots().next().is_none())
    }

    fn processes(&mut self, step: ProcessId) -> Vec<Process> {
        if Instant::now() >= self.table_expires {
            // The keeper gets no signal when a leftover's own child becomes an orphan.
            self.adopt_orphans(true);
            self.table = ProcessTable::read();
            self.table_expires = Instant::now() + TABLE_LIFE;
        }
        let roots = self.trees.get(&step).into_iter().flat_map(Tree::roots);
        self.table.trees(roots).into_iter().cloned().collect()
    }

    fn signal_all(&mut self, step: ProcessId, signal: Signal) {
        let mut pids: Vec<_> = self.processes(step).iter().map(|process| process.pid).collect();
        // `/proc` may hide a process from an agent without root, but the roots are always known.
        let roots = self.trees.get(&step).into_iter().flat_map(Tree::roots);
        let hidden: Vec<_> = roots.filter(|&root| self.table.get(root).is_none()).collect();
        pids.extend(hidden);
        send_signal(pids, signal);
    }

    fn memory_above(&mut self, steps: &[ProcessId], limit_kib: u64) -> Option<MemoryUse> {
        let mut by_step = Vec::new();
        for &step in steps {
            let processes = self.processes(step).into_iter().filter_map(memory::measurable);
            by_step.push((step, processes.collect::<Vec<_>>()));
        }
        let mut found = None;
        for measure in memory::MEASURES {
            let sizes: Vec<(u64, ProcessId)> = (by_step.iter())
                .map(|(step, processes)| (processes.iter().map(measure).sum(), *step))
                .collect();
            let total_kib = sizes.iter().map(|(kib, _)| kib).sum();
            if total_kib <= limit_kib {
                return None;
            }
            found = sizes.into_iter().max().map(|(_, largest)| MemoryUse { total_kib, largest });
        }
        found
    }

    fn release(&mut self, step: ProcessId) {
        let Some(tree) = self.trees.remove(&step) else { return };
        // A process that failed to run its program is released before it has been reaped.
        for root in tree.roots() {
            self.owners.remove(&root);
            self.roster.remove(root);
        }
    }
}
