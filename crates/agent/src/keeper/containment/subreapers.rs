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
use rota_model::live::NodeUse;
use rota_model::{GrantId, JobId, ProcessId};
use rota_protocol::agent::Tag;

use super::interface::{
    Adoption, Containment, Entrance, Limits, Mark, Question, Reading, StepReading, Totals,
};
use super::memory::{self, StepMemory};
use super::roster::Roster;
use crate::container::is_runtime_process;
use crate::keeper::children;
use crate::keeper::processes::{Process, ProcessTable, Strangers, all_pids, send_signal};

/// One reading of `/proc` serves for this long, so that a thousand stops do not cost a thousand.
const TABLE_LIFE: Duration = Duration::from_millis(10);

/// Follows each step by its tree of processes.
pub(crate) struct Subreapers {
    trees: HashMap<ProcessId, Tree>,
    /// The step of each child of the keeper: main processes and orphans alike.
    owners: HashMap<Pid, ProcessId>,
    roster: Roster,
    strangers: Strangers,
    table: ProcessTable,
    table_expires: Instant,
    /// This round of measuring has read the table.
    is_read_in_round: bool,
    last_memory: HashMap<GrantId, LastMemory>,
    /// Why the node has no cgroups.
    pub(super) excuse: String,
}

/// An allocation's memory, which need not be read again while its processes show no change.
struct LastMemory {
    /// The pid, the resident pages and the page faults of each process.
    signs: Vec<(Pid, u64, u64)>,
    steps: Vec<StepMemory>,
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
            strangers: Strangers::default(),
            table_expires: Instant::now(),
            is_read_in_round: false,
            last_memory: HashMap::new(),
            excuse: "no cgroup is delegated to its agent; see --cgroup".to_owned(),
        })
    }

    fn refresh_table(&mut self) {
        if Instant::now() >= self.table_expires {
            // The keeper gets no signal when a leftover's own child becomes an orphan.
            self.adopt_orphans(true);
            self.table = self.strangers.read_others();
            self.table_expires = Instant::now() + TABLE_LIFE;
        }
    }

    /// All of the step's processes, as the table in hand shows them.
    fn in_table(&self, step: ProcessId) -> Vec<Process> {
        let roots = self.trees.get(&step).into_iter().flat_map(Tree::roots);
        self.table.trees(roots).into_iter().cloned().collect()
    }

    /// `processes` has those of each of the question's steps.
    fn memory(
        &mut self,
        question: &Question,
        processes: &[Vec<Process>],
    ) -> Option<Vec<StepMemory>> {
        let sign = |process: &Process| (process.pid, process.resident_pages, process.faults);
        let signs: Vec<_> = processes.iter().flatten().map(sign).collect();
        if let Some(last) = self.last_memory.get(&question.grant)
            && last.signs == signs
            && last.steps.len() == processes.len()
        {
            return Some(last.steps.clone());
        }
        let steps = memory::measure(processes, question.limit_kib, question.is_wanted)?;
        self.last_memory.insert(question.grant, LastMemory { signs, steps: steps.clone() });
        Some(steps)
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
        let job = JobId(number("ROTA_JOB_ID")?);
        let task = number("ROTA_TASK_ID")?;
        let has_mark = |tree: &Tree| tree.mark.job == job && tree.mark.task == task;
        self.without_main().find(|(_, tree)| has_mark(tree)).map(|(step, _)| step)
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
    fn describe(&self, node: &mut NodeUse) {
        node.containment = "processes".into();
        node.containment_detail.clone_from(&self.excuse);
        node.enforces = vec!["memory".into()];
    }

    fn admit(&mut self, _: &Tag, _: &dyn Fn() -> Limits) -> io::Result<Entrance> {
        Ok(Entrance::default())
    }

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
        self.refresh_table();
        let mut processes = self.in_table(step);
        let is_users = |process: &Process| !is_runtime_process(&process.name);
        let has_image = self.trees.get(&step).is_some_and(|tree| tree.mark.has_image);
        if has_image && processes.iter().any(is_users) {
            processes.retain(is_users);
        }
        processes
    }

    fn signal_all(&mut self, step: ProcessId, signal: Signal) {
        self.refresh_table();
        let processes =
            if signal == Signal::SIGKILL { self.in_table(step) } else { self.processes(step) };
        let mut pids: Vec<_> = processes.iter().map(|process| process.pid).collect();
        // `/proc` may hide a process from an agent without root, but the roots are always known.
        let roots = self.trees.get(&step).into_iter().flat_map(Tree::roots);
        let hidden: Vec<_> = roots.filter(|&root| self.table.get(root).is_none()).collect();
        pids.extend(hidden);
        send_signal(pids, signal);
    }

    fn begin_round(&mut self) {
        self.is_read_in_round = false;
    }

    fn measure(&mut self, question: &Question) -> Option<Reading> {
        let processes: Vec<_> =
            question.steps.iter().map(|&step| self.processes_in_round(step)).collect();
        let memory = self.memory(question, &processes)?;
        let mut steps = Vec::new();
        for ((&step, processes), memory) in question.steps.iter().zip(processes).zip(memory) {
            let ticks: u64 = processes.iter().map(|process| process.cpu_ticks).sum();
            let cpu_s = ticks as f64 / procfs::ticks_per_second() as f64;
            steps.push(StepReading {
                step,
                memory_kib: memory.kib,
                file_kib: memory.file_kib,
                cpu_s,
            });
        }
        let memory_kib = steps.iter().map(|step| step.memory_kib).sum();
        let is_above_limit = question.limit_kib.is_some_and(|limit| memory_kib > limit);
        Some(Reading { memory_kib, is_above_limit, cpu_s: None, steps })
    }

    fn processes_in_round(&mut self, step: ProcessId) -> Vec<Process> {
        if !std::mem::replace(&mut self.is_read_in_round, true) {
            // A table from before an exit would count that process's CPU time a second time.
            self.table_expires = Instant::now();
            self.refresh_table();
        }
        self.in_table(step)
    }

    fn take_memory_kill(&mut self, _: GrantId) -> bool {
        false
    }

    fn totals(&mut self, _: GrantId) -> Totals {
        Totals::default()
    }

    fn close(&mut self, grant: GrantId) {
        self.last_memory.remove(&grant);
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
