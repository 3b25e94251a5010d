//! When a prolog and an epilog are due, and what must wait for them. Nothing here does I/O.
//!
//! An allocation's launches wait for its prolog. Its last exit waits for its epilog, so the manager
//! gives its room to nobody else until the epilog has cleaned up.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use rota_model::{JobId, ProcessId, TaskIndex};
use rota_protocol::Document;
use rota_protocol::agent::{Exit, Held, Launch, StopCause, Tag};
use serde::{Deserialize, Serialize};

/// One attempt of a task, or one grant of a framework.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct AllocationId {
    pub(super) job: JobId,
    pub(super) task: TaskIndex,
    pub(super) attempt: u32,
    pub(super) ask: Option<u64>,
}

impl AllocationId {
    fn of(tag: &Tag) -> Self {
        let ask = tag.ask.as_ref().map(|&(ask, _)| ask);
        Self { job: tag.job, task: tag.index, attempt: tag.attempt, ask }
    }
}

/// A launch or an exit that may go on its way.
pub(crate) enum Passage {
    Launch(Box<Launch>),
    Exit(ProcessId, Document<Exit>),
}

/// Something that the gate's owner must do.
pub(super) enum Action {
    /// Then call [`Gate::prolog_ended`]. The launch is the allocation's first.
    RunProlog(AllocationId, Box<Launch>),
    /// Then call [`Gate::epilog_ended`].
    RunEpilog(AllocationId),
    Pass(Passage),
}

/// The allocations whose prolog has begun, and whose epilog has not ended.
#[derive(Default)]
pub(super) struct Gate {
    allocations: BTreeMap<AllocationId, Allocation>,
    /// The allocation of each process that waits or runs.
    owners: HashMap<ProcessId, AllocationId>,
    pub(super) actions: Vec<Action>,
}

/// What the gate knows of one allocation.
struct Allocation {
    phase: Phase,
    waiting: Vec<Launch>,
    running: BTreeSet<ProcessId>,
    /// The exits that wait for the epilog.
    exits: Vec<(ProcessId, Document<Exit>)>,
}

/// Which of an allocation's scripts is running.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Prolog,
    Neither,
    Epilog,
}

impl Allocation {
    fn new(phase: Phase) -> Self {
        Self { phase, waiting: Vec::new(), running: BTreeSet::new(), exits: Vec::new() }
    }
}

impl Gate {
    /// `owed` are the allocations whose epilog an earlier agent did not run.
    pub(super) fn new(owed: impl IntoIterator<Item = AllocationId>) -> Self {
        let allocations = owed.into_iter().map(|id| (id, Allocation::new(Phase::Neither)));
        Self { allocations: allocations.collect(), ..Self::default() }
    }

    pub(super) fn launch(&mut self, launch: Launch) {
        let id = AllocationId::of(&launch.tag);
        self.owners.insert(launch.tag.process, id);
        let allocation = self.allocations.entry(id).or_insert_with(|| {
            self.actions.push(Action::RunProlog(id, Box::new(launch.clone())));
            Allocation::new(Phase::Prolog)
        });
        if allocation.phase == Phase::Neither {
            allocation.running.insert(launch.tag.process);
            self.actions.push(Action::Pass(Passage::Launch(Box::new(launch))));
        } else {
            allocation.waiting.push(launch);
        }
    }

    /// Ends a launch that still waits. Any other process is the keeper's to stop.
    pub(super) fn stop(&mut self, process: ProcessId, cause: StopCause) {
        let Some(id) = self.owners.get(&process) else { return };
        let allocation = self.allocations.get_mut(id).expect("a process has its allocation");
        if allocation.running.contains(&process) {
            return;
        }
        allocation.waiting.retain(|launch| launch.tag.process != process);
        self.owners.remove(&process);
        let exit = Exit { stopped: Some(cause), ..Exit::default() };
        allocation.exits.push((process, Document::new(&exit)));
    }

    pub(super) fn exited(&mut self, process: ProcessId, exit: Document<Exit>) {
        let Some(id) = self.owners.remove(&process) else {
            return self.actions.push(Action::Pass(Passage::Exit(process, exit)));
        };
        let allocation = self.allocations.get_mut(&id).expect("a process has its allocation");
        allocation.running.remove(&process);
        allocation.exits.push((process, exit));
        self.move_on(id);
    }

    /// `failure` is what the tasks that waited for a prolog which has failed are told.
    pub(super) fn prolog_ended(&mut self, id: AllocationId, failure: Option<String>) {
        let allocation = self.allocations.get_mut(&id).expect("its prolog was running");
        allocation.phase = Phase::Neither;
        for launch in std::mem::take(&mut allocation.waiting) {
            let process = launch.tag.process;
            if failure.is_none() {
                allocation.running.insert(process);
                self.actions.push(Action::Pass(Passage::Launch(Box::new(launch))));
            } else {
                self.owners.remove(&process);
                let exit =
                    Exit { message: failure.clone(), node_at_fault: true, ..Exit::default() };
                allocation.exits.push((process, Document::new(&exit)));
            }
        }
        self.move_on(id);
    }

    pub(super) fn epilog_ended(&mut self, id: AllocationId) {
        let allocation = self.allocations.remove(&id).expect("its epilog was running");
        for (process, exit) in allocation.exits {
            self.actions.push(Action::Pass(Passage::Exit(process, exit)));
        }
        for launch in allocation.waiting {
            self.launch(launch);
        }
    }

    /// Starts afresh from what the keeper holds, as the agent joins. The manager sends again any
    /// launch that was waiting. Exits that must wait for an epilog are taken out of `held`.
    pub(super) fn rejoin(&mut self, held: &mut [Held]) {
        self.owners.clear();
        for allocation in self.allocations.values_mut() {
            *allocation = Allocation::new(allocation.phase);
        }
        for held in held {
            let id = AllocationId::of(&held.tag);
            let Some(allocation) = self.allocations.get_mut(&id) else { continue };
            let process = held.tag.process;
            if let Some(exit) = held.exit.take() {
                allocation.exits.push((process, Document::new(&exit)));
            } else {
                allocation.running.insert(process);
                self.owners.insert(process, id);
            }
        }
        for id in Vec::from_iter(self.allocations.keys().copied()) {
            self.move_on(id);
        }
    }

    /// Runs the epilog if nothing of the allocation is left. Otherwise its exits need not wait.
    fn move_on(&mut self, id: AllocationId) {
        let allocation = self.allocations.get_mut(&id).expect("the allocation is known");
        if allocation.phase != Phase::Neither {
            return;
        }
        if allocation.running.is_empty() {
            allocation.phase = Phase::Epilog;
            return self.actions.push(Action::RunEpilog(id));
        }
        for (process, exit) in allocation.exits.drain(..) {
            self.actions.push(Action::Pass(Passage::Exit(process, exit)));
        }
    }
}
