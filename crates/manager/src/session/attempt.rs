//! One run of a task, or of a whole gang, and what its end means.

use std::collections::BTreeMap;

use rota_model::job::JobSpec;
use rota_model::view::{Reason, State};
use rota_model::{Name, ProcessId, Timestamp};
use rota_protocol::agent::{Exit, StopCause};

use crate::cluster::Reply;
use crate::scheduler::Placement;

/// The retries that `--retry-mem` gives, unless `--retries` gives more.
const RAISES: u32 = 3;

pub(super) struct Attempt {
    /// From 1.
    pub(super) number: u32,
    /// By rank. After a restart, those that have not been found yet are missing.
    pub(super) members: BTreeMap<u32, Member>,
    pub(super) started_at: Timestamp,
    /// In place of the job's own.
    pub(super) memory_mib: Option<u64>,
    /// False while its launch waits for the store, or for a free port.
    pub(super) launched: bool,
    pub(super) stopping: Option<StopCause>,
    /// The first exit that was not a success, unless that was the gang's own doing.
    pub(super) cause: Option<Exit>,
    pub(super) exits: usize,
    pub(super) steps: BTreeMap<u32, Step>,
}

pub(super) struct Step {
    pub(super) process: ProcessId,
    pub(super) node: Name,
    pub(super) exit: Option<Exit>,
    pub(super) waiting: Vec<Reply<Exit>>,
}

impl Step {
    pub(super) fn new(process: ProcessId, node: Name) -> Self {
        Self { process, node, exit: None, waiting: Vec::new() }
    }
}

pub(super) struct Member {
    pub(super) placement: Placement,
    pub(super) exit: Option<Exit>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    End(State),
    /// Run it again, through no fault of its own.
    Requeue,
    Retry,
}

impl Member {
    pub(super) fn process(&self) -> ProcessId {
        ProcessId { grant: self.placement.grant, step: 0 }
    }
}

impl Attempt {
    pub(super) fn new(number: u32, started_at: Timestamp, launched: bool) -> Self {
        Self {
            number,
            members: BTreeMap::new(),
            started_at,
            memory_mib: None,
            launched,
            stopping: None,
            cause: None,
            exits: 0,
            steps: BTreeMap::new(),
        }
    }

    pub(super) fn running_steps(&self) -> impl Iterator<Item = &Step> {
        self.steps.values().filter(|step| step.exit.is_none())
    }

    pub(super) fn record_exit(&mut self, rank: u32, exit: Exit) {
        let Some(member) = self.members.get_mut(&rank).filter(|member| member.exit.is_none())
        else {
            return;
        };
        if !exit.succeeded() && exit.stopped != Some(StopCause::Gang) {
            self.cause.get_or_insert_with(|| exit.clone());
        }
        member.exit = Some(exit);
        self.exits += 1;
    }

    /// Whether any of it may have run.
    pub(super) fn may_have_run(&self) -> bool {
        let exits = self.members.values().filter_map(|member| member.exit.as_ref());
        exits.chain(&self.cause).any(|exit| exit.lost || exit.code.is_some())
    }

    pub(super) fn needs_more_memory(&self, spec: &JobSpec) -> bool {
        spec.retry_mem.is_some()
            && self.cause.as_ref().and_then(Exit::reason) == Some(Reason::OutOfMemory)
    }

    pub(super) fn verdict(&self, spec: &JobSpec, retries_used: u32) -> Verdict {
        let Some(cause) = &self.cause else { return Verdict::End(State::Succeeded) };
        let interrupted = matches!(cause.reason(), Some(Reason::Preempted | Reason::NodeLost));
        if [self.stopping, cause.stopped].contains(&Some(StopCause::Cancelled)) {
            Verdict::End(State::Cancelled)
        } else if spec.no_requeue && self.may_have_run() {
            Verdict::End(State::Failed)
        } else if interrupted || cause.node_at_fault || self.stopping == Some(StopCause::Preempted)
        {
            Verdict::Requeue
        } else if retries_used
            < spec.retries.max(if self.needs_more_memory(spec) { RAISES } else { 0 })
        {
            Verdict::Retry
        } else {
            Verdict::End(State::Failed)
        }
    }
}
