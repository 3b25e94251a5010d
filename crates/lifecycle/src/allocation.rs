//! An allocation: the grants of one attempt, and the processes that run on them.
//!
//! Batch jobs and frameworks both launch, adopt, stop and forget their processes through it.

use std::collections::BTreeMap;
use std::time::Duration;

use rota_model::ask::{AskId, Locality};
use rota_model::job::Command;
use rota_model::{Amount, ByteString, Name, ProcessId, Resources, TaskIndex};
use rota_protocol::Document;
use rota_protocol::agent::{Exit, Held, Launch, StopCause, Tag};
use rota_protocol::step::{Devices, MpiTag, RankTag};
use rota_scheduler::GpuSet;

use crate::broker::Placement;
use crate::job::{Effect, Job};
use crate::node::ProcessOrder;
use crate::reply::Reply;

/// What one attempt holds. A plain task has one grant, and a gang has one for each rank.
pub(crate) struct Allocation {
    /// The number of the attempt, from 1.
    pub(crate) attempt: u32,
    /// What each grant is for. Every process on it is launched with this limit.
    pub(crate) resources: Resources,
    /// By rank. After a restart, the ranks that have not been found yet are missing.
    grants: BTreeMap<u32, Placement>,
    processes: BTreeMap<Slot, Process>,
    running: usize,
}

/// Names a process within its allocation. Step 0 of a batch task is its own command.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Slot {
    pub(crate) step: u32,
    pub(crate) rank: u32,
}

enum Process {
    Running {
        waiters: Vec<Reply<Option<Exit>>>,
    },
    /// The keeper also holds the exit, until it is told to forget it.
    Exited(Box<Exit>),
}

/// What differs from one process of an allocation to the next.
#[derive(Default)]
pub(crate) struct Program {
    pub(crate) index: TaskIndex,
    /// With none, the process only marks the grant as in use.
    pub(crate) command: Option<Document<Command>>,
    pub(crate) entry: Option<ByteString>,
    pub(crate) variables: Vec<(String, String)>,
    pub(crate) time_limit: Option<Duration>,
    /// A signal, and how long after the start to send it.
    pub(crate) warning: Option<(i32, Duration)>,
    /// It is the job's only task.
    pub(crate) sole_task: bool,
    /// Set for a framework: the ask that the grant answers.
    pub(crate) ask: Option<AskId>,
    /// What it may use of its [`Host`], in place of what its grant is for.
    pub(crate) pooled: Option<(Amount, Devices)>,
    pub(crate) rank: Option<Box<RankTag>>,
    pub(crate) mpi: Option<Box<MpiTag>>,
}

/// What a task has on one node. All its processes there run on one grant, and share this.
#[derive(Clone)]
pub(crate) struct Host {
    /// The first member of the gang on the node, whose grant that is.
    pub(crate) member: u32,
    pub(crate) node: Name,
    pub(crate) amount: Amount,
    pub(crate) gpus: u64,
}

impl Host {
    /// A part of a CPU counts as one.
    pub(crate) fn cpus(&self) -> u32 {
        self.amount.cpu_milli.div_ceil(1000).clamp(1, u32::MAX.into()) as u32
    }

    /// For a process that may use all of it.
    pub(crate) fn whole(&self) -> (Amount, Devices) {
        (self.amount, Devices { allocation: self.gpus, visible: self.gpus })
    }
}

/// The grant on which a reported process runs, under the id by which its session will know it.
pub(crate) fn placement_of(held: &Held, node: Name, ask: AskId) -> Placement {
    let gpus = GpuSet(held.tag.gpus);
    Placement { ask, grant: held.tag.process.grant, node, gpus, locality: Locality::Anywhere }
}

impl Allocation {
    pub(crate) fn new(attempt: u32, resources: Resources) -> Self {
        Self { attempt, resources, grants: BTreeMap::new(), processes: BTreeMap::new(), running: 0 }
    }

    pub(crate) fn add_grant(&mut self, rank: u32, placement: Placement) {
        let earlier = self.grants.insert(rank, placement);
        assert!(earlier.is_none(), "rank {rank} has two grants");
    }

    pub(crate) fn grant(&self, rank: u32) -> Option<&Placement> {
        self.grants.get(&rank)
    }

    /// Each rank with its grant, in order.
    pub(crate) fn grants(&self) -> impl ExactSizeIterator<Item = (u32, &Placement)> {
        self.grants.iter().map(|(&rank, placement)| (rank, placement))
    }

    /// Its nodes, in the order of their members. If the job is `leader_only`, all the grants on a
    /// node belong to its one task, and are added up.
    pub(crate) fn hosts(&self, job: &Job) -> Vec<Host> {
        let mut hosts: Vec<Host> = Vec::new();
        let mut positions = foldhash::HashMap::default();
        let amount = self.resources.amount;
        for (member, Placement { node, gpus, .. }) in self.grants() {
            let position = *positions.entry(node).or_insert(hosts.len());
            match hosts.get_mut(position) {
                None => hosts.push(Host { member, node: node.clone(), amount, gpus: gpus.0 }),
                Some(host) if job.record.spec.leader_only => {
                    host.amount += amount;
                    host.gpus |= gpus.0;
                }
                Some(_) => {}
            }
        }
        hosts
    }

    pub(crate) fn has_process(&self, slot: Slot) -> bool {
        self.processes.contains_key(&slot)
    }

    /// Whether a step of this number has been started, on any rank.
    pub(crate) fn has_step(&self, step: u32) -> bool {
        self.first_slot_of(step).is_some()
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.running == 0
    }

    pub(crate) fn exit(&self, slot: Slot) -> Option<&Exit> {
        match self.processes.get(&slot)? {
            Process::Running { .. } => None,
            Process::Exited(exit) => Some(exit),
        }
    }

    pub(crate) fn exit_mut(&mut self, slot: Slot) -> Option<&mut Exit> {
        match self.processes.get_mut(&slot)? {
            Process::Running { .. } => None,
            Process::Exited(exit) => Some(exit),
        }
    }

    /// Drops a process that has exited, and gives what its keeper is to forget.
    pub(crate) fn retire(&mut self, slot: Slot) -> (Name, ProcessId) {
        let process = self.processes.remove(&slot);
        assert!(matches!(process, Some(Process::Exited(_))), "{slot:?} has not exited");
        self.address_of(slot)
    }

    pub(crate) fn exits(&self) -> impl Iterator<Item = (Slot, &Exit)> {
        self.processes.keys().filter_map(|&slot| Some((slot, self.exit(slot)?)))
    }

    pub(crate) fn launch(
        &mut self,
        job: &Job,
        slot: Slot,
        program: Program,
        effects: &mut Vec<Effect>,
    ) {
        self.add_process(slot);
        let placement = &self.grants[&slot.rank];
        let tag = Tag {
            process: ProcessId { grant: placement.grant, step: slot.step },
            job: job.id,
            index: program.index,
            attempt: self.attempt,
            member: slot.rank,
            gpus: placement.gpus.0,
            ask: program.ask.map(|ask| (ask, self.resources.clone())),
            time_left: program.ask.and(program.time_limit),
            rank: program.rank,
            mpi: program.mpi,
        };
        let launch = Launch {
            tag,
            user: job.record.user.clone(),
            command: program.command,
            entry: program.entry,
            variables: program.variables,
            amount: program.pooled.map_or(self.resources.amount, |(amount, _)| amount),
            devices: program.pooled.map(|(_, devices)| devices),
            time_limit: program.time_limit,
            warning: program.warning,
            grace: job.record.spec.grace,
            sandbox: job.record.spec.sandbox.clone(),
            sole_task: program.sole_task,
            snapshot: job.record.snapshot,
            copy: None,
        };
        effects.push(Effect::Node(placement.node.clone(), ProcessOrder::Launch(Box::new(launch))));
    }

    /// How many processes it runs, and how many it has had in all.
    pub(crate) fn process_counts(&self) -> (usize, usize) {
        (self.running, self.processes.len())
    }

    /// Enters a process that is about to start, or that a node has reported.
    pub(crate) fn add_process(&mut self, slot: Slot) {
        let earlier = self.processes.insert(slot, Process::Running { waiters: Vec::new() });
        assert!(earlier.is_none(), "{slot:?} was started twice");
        self.running += 1;
    }

    /// Records an exit, and answers those who wait for it. Says whether the process was running.
    pub(crate) fn record_exit(
        &mut self,
        slot: Slot,
        exit: Box<Exit>,
        effects: &mut Vec<Effect>,
    ) -> bool {
        let Some(Process::Running { waiters }) = self.processes.get_mut(&slot) else {
            return false;
        };
        for waiter in waiters.drain(..) {
            effects.push(Effect::Answer(waiter.with(Some(Exit::clone(&exit)))));
        }
        self.processes.insert(slot, Process::Exited(exit));
        self.running -= 1;
        true
    }

    /// Answers with the step's exit, now or when it comes.
    pub(crate) fn wait_for_step(
        &mut self,
        step: u32,
        reply: Reply<Option<Exit>>,
        effects: &mut Vec<Effect>,
    ) {
        let slot = self.first_slot_of(step);
        match slot.and_then(|slot| self.processes.get_mut(&slot)) {
            Some(Process::Running { waiters }) => {
                waiters.retain(|waiter| !waiter.is_abandoned());
                waiters.push(reply);
            }
            Some(Process::Exited(exit)) => {
                effects.push(Effect::Answer(reply.with(Some(Exit::clone(exit)))));
            }
            None => effects.push(Effect::Answer(reply.with(None))),
        }
    }

    /// Stops every process that runs, later steps first.
    pub(crate) fn stop_all(&self, cause: StopCause, effects: &mut Vec<Effect>) {
        for slot in self.running_slots().rev() {
            self.stop(slot, cause, effects);
        }
    }

    pub(crate) fn stop(&self, slot: Slot, cause: StopCause, effects: &mut Vec<Effect>) {
        let (node, process) = self.address_of(slot);
        effects.push(Effect::Node(node, ProcessOrder::Stop(process, cause)));
    }

    /// Sends a signal to the running processes that `is_meant` picks.
    pub(crate) fn signal(
        &self,
        signal: i32,
        is_meant: impl Fn(Slot) -> bool,
        effects: &mut Vec<Effect>,
    ) {
        for slot in self.running_slots().filter(|&slot| is_meant(slot)) {
            self.signal_one(slot, signal, effects);
        }
    }

    pub(crate) fn signal_one(&self, slot: Slot, signal: i32, effects: &mut Vec<Effect>) {
        let (node, process) = self.address_of(slot);
        effects.push(Effect::Node(node, ProcessOrder::Signal(process, signal)));
    }

    /// Every process that it has had, with its node. Keepers hold their exits until told to forget.
    pub(crate) fn processes(&self) -> impl Iterator<Item = (Name, ProcessId)> {
        self.processes.keys().map(|&slot| self.address_of(slot))
    }

    pub(crate) fn check_invariants(&self) {
        assert_eq!(self.running_slots().count(), self.running);
        for slot in self.processes.keys() {
            assert!(self.grants.contains_key(&slot.rank), "{slot:?} runs on no grant");
        }
    }

    fn running_slots(&self) -> impl DoubleEndedIterator<Item = Slot> {
        let is_running =
            |(_, process): &(&Slot, &Process)| matches!(process, Process::Running { .. });
        self.processes.iter().filter(is_running).map(|(&slot, _)| slot)
    }

    fn first_slot_of(&self, step: u32) -> Option<Slot> {
        let (&slot, _) = self.processes.range(Slot { step, rank: 0 }..).next()?;
        (slot.step == step).then_some(slot)
    }

    fn address_of(&self, slot: Slot) -> (Name, ProcessId) {
        let placement = &self.grants[&slot.rank];
        (placement.node.clone(), ProcessId { grant: placement.grant, step: slot.step })
    }
}
