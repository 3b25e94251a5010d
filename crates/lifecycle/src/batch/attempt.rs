//! One run of a unit, and what its end means.

use std::collections::BTreeMap;

use rota_model::view::{Reason, State};
use rota_model::{Name, Timestamp};
use rota_protocol::agent::{AllocationTotals, Exit, StopCause};

use crate::allocation::{Allocation, Slot};
use crate::job::Job;
use crate::records::{TaskRecord, TaskStatus};
use crate::step::{Abort, Steps};

/// The retries that `--retry-mem` gives, unless `--retries` gives more.
const MEMORY_RAISES: u32 = 3;
/// A task that nodes have failed to launch this often may be the cause itself, and is not requeued.
const NODE_FAULTS: u8 = 10;

/// One run of a unit, from its grants to the exit of its last process.
pub(super) struct Attempt {
    pub(super) phase: Phase,
    pub(super) allocation: Allocation,
    pub(super) started_at: Timestamp,
    /// Why it has failed: the first exit that was neither a success nor caused by another rank.
    pub(super) failure: Option<Box<Exit>>,
    /// How many ranks have been launched or found, and how many of those have exited.
    pub(super) ranks_started: u32,
    pub(super) ranks_exited: u32,
    pub(super) steps: Option<Box<Steps>>,
}

/// How far an attempt has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    /// It has its grants. Its launch waits for the store, or for a port.
    Starting,
    /// After a restart, only some of its ranks have been found. It may have been told to stop.
    PartlyFound {
        stop: Option<StopCause>,
    },
    Running,
    Stopping(StopCause),
}

/// What becomes of a unit whose attempt is over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    /// It has ended for good, in this state.
    End(State),
    /// It runs again, through no fault of its own.
    Requeue,
    /// It runs again, and uses up a retry.
    Retry,
}

impl Attempt {
    pub(super) fn new(phase: Phase, allocation: Allocation, started_at: Timestamp) -> Self {
        Self {
            phase,
            allocation,
            started_at,
            failure: None,
            ranks_started: 0,
            ranks_exited: 0,
            steps: None,
        }
    }

    pub(super) fn stop_cause(&self) -> Option<StopCause> {
        match self.phase {
            Phase::Starting | Phase::Running => None,
            Phase::PartlyFound { stop } => stop,
            Phase::Stopping(cause) => Some(cause),
        }
    }

    /// Whether every rank is known, and has been launched.
    pub(super) fn is_launched(&self) -> bool {
        matches!(self.phase, Phase::Running | Phase::Stopping(_))
    }

    pub(super) fn is_over(&self) -> bool {
        self.is_launched() && self.allocation.is_idle()
    }

    /// Makes the rank that aborted the gang's MPI world the cause of its failure.
    pub(super) fn blame(&mut self, abort: &Abort) {
        let Some(exit) = self.allocation.exit_mut(Slot { step: 0, rank: abort.rank }) else {
            return;
        };
        abort.blame(exit);
        // What became of other ranks may follow from the abort, unless Rota itself stopped them.
        let follows =
            self.failure.as_ref().is_none_or(|other| other.stopped.is_none() && !other.lost);
        if follows && exit.stopped.is_none() {
            self.failure = Some(Box::new(exit.clone()));
        }
    }

    /// A script that fails after one of its steps ran out of memory has failed for that reason.
    pub(super) fn explain_by_steps(&mut self, cause: String) {
        let failed_by_itself =
            |exit: &&mut Exit| matches!(exit.reason(), Some(Reason::ExitCode | Reason::Signal));
        let own = self.allocation.exit_mut(Slot { step: 0, rank: 0 });
        for exit in own.into_iter().chain(self.failure.as_deref_mut()).filter(failed_by_itself) {
            exit.stopped = Some(StopCause::OutOfMemory);
            exit.message = Some(cause.clone());
        }
    }

    pub(super) fn verdict(&self, job: &Job, record: &TaskRecord) -> Verdict {
        let Some(failure) = &self.failure else { return Verdict::End(State::Succeeded) };
        let spec = &job.record.spec;
        let cancelled = Some(StopCause::Cancelled);
        let was_cancelled = self.stop_cause() == cancelled || failure.stopped == cancelled;
        let was_interrupted =
            matches!(failure.reason(), Some(Reason::Preempted | Reason::NodeLost))
                || (failure.node_at_fault && record.node_faults < NODE_FAULTS)
                || self.stop_cause() == Some(StopCause::Preempted);
        let mut retries = spec.retries;
        if self.needs_more_memory(job) {
            retries = retries.max(MEMORY_RAISES);
        }

        if was_cancelled {
            Verdict::End(State::Cancelled)
        } else if spec.no_requeue && self.may_have_run() {
            Verdict::End(State::Failed)
        } else if was_interrupted {
            Verdict::Requeue
        } else if record.retries_used < retries {
            Verdict::Retry
        } else {
            Verdict::End(State::Failed)
        }
    }

    /// The status of the task that runs as this rank.
    pub(super) fn running_status(&self, job: &Job, unit: u32, rank: u32) -> TaskStatus {
        TaskStatus {
            index: job.index_at(unit + rank),
            state: State::Running,
            attempt: self.allocation.attempt,
            node: self.allocation.grant(rank).map(|placement| placement.node.clone()),
            nodes: if job.record.spec.leader_only { self.several_nodes() } else { Box::default() },
            started_at: Some(self.started_at),
            memory_mib: Some(self.allocation.resources.amount.memory_mib),
            time_limit_s: job.record.spec.shape.time_limit.map(|limit| limit.as_secs_f64()),
            ..TaskStatus::default()
        }
    }

    /// Its nodes in the order of the ranks, or none if they are all on one.
    fn several_nodes(&self) -> Box<[Name]> {
        let mut nodes: Vec<_> =
            self.allocation.grants().map(|(_, grant)| grant.node.clone()).collect();
        nodes.dedup();
        if nodes.len() > 1 { nodes.into() } else { Box::default() }
    }

    /// The status of that task once the attempt is over.
    pub(super) fn final_status(
        &self,
        job: &Job,
        unit: u32,
        rank: u32,
        verdict: Verdict,
        now: Timestamp,
    ) -> TaskStatus {
        let own_exit = self.allocation.exit(Slot { step: 0, rank });
        let exit = own_exit.or(self.failure.as_deref()).expect("a rank with no exit has failed");
        let stopped_by_gang = exit.stopped == Some(StopCause::Gang);
        let state = match verdict {
            Verdict::Requeue | Verdict::Retry => State::Pending,
            Verdict::End(_) if exit.succeeded() && !job.record.spec.leader_only => State::Succeeded,
            Verdict::End(State::Failed) if stopped_by_gang && job.record.tasks_per_unit() > 1 => {
                State::Cancelled
            }
            Verdict::End(state) => state,
        };
        let cause = match &self.failure {
            Some(failure) if stopped_by_gang => failure,
            _ => exit,
        };
        let used = self.used_by_task(job, rank);
        let has_a_reason = matches!(state, State::Pending | State::Failed);
        TaskStatus {
            state,
            reason: if has_a_reason { cause.reason() } else { None },
            message: cause.message.clone(),
            exit_code: exit.code,
            started_at: Some(exit.started_at.unwrap_or(self.started_at)),
            finished_at: Some(exit.finished_at.unwrap_or(now)),
            max_rss_mib: used.map(|used| used.max_rss_mib),
            cpu_s: used.map(|used| used.cpu_s),
            gpu_percent: exit.gpu_percent,
            max_gpu_memory_mib: exit.max_gpu_memory_mib,
            stdout_bytes: exit.stdout_bytes,
            stderr_bytes: exit.stderr_bytes,
            ..self.running_status(job, unit, rank)
        }
    }

    /// What the task of this rank has used, with its steps. One that holds several grants has the sum
    /// of their CPU times, and the highest of their peaks. `None` if nothing of it has run.
    fn used_by_task(&self, job: &Job, rank: u32) -> Option<AllocationTotals> {
        let mut by_grant: BTreeMap<u32, AllocationTotals> = BTreeMap::new();
        let mut count = |rank, exit: &Exit| {
            let Some(seen) = exit.totals() else { return };
            // Each exit has its grant's totals so far, so the last has the highest.
            let totals = by_grant.entry(rank).or_default();
            totals.max_rss_mib = totals.max_rss_mib.max(seen.max_rss_mib);
            totals.cpu_s = totals.cpu_s.max(seen.cpu_s);
        };
        if job.record.tasks_per_unit() == 1 {
            for (slot, exit) in self.allocation.exits() {
                count(slot.rank, exit);
            }
        } else if let Some(exit) = self.allocation.exit(Slot { step: 0, rank }) {
            count(rank, exit);
        }
        by_grant.into_values().reduce(|one, other| AllocationTotals {
            max_rss_mib: one.max_rss_mib.max(other.max_rss_mib),
            cpu_s: one.cpu_s + other.cpu_s,
        })
    }

    /// The memory that `--retry-mem` gives the next attempt, if this one ran out.
    pub(super) fn raised_memory_mib(&self, job: &Job) -> Option<u64> {
        let factor = job.record.spec.retry_mem.filter(|_| self.needs_more_memory(job))?;
        let memory_mib = self.allocation.resources.amount.memory_mib;
        Some(memory_mib.saturating_mul(factor.0).div_ceil(1000))
    }

    fn needs_more_memory(&self, job: &Job) -> bool {
        let reason = self.failure.as_deref().and_then(Exit::reason);
        job.record.spec.retry_mem.is_some() && reason == Some(Reason::OutOfMemory)
    }

    fn may_have_run(&self) -> bool {
        let mut exits =
            self.allocation.exits().map(|(_, exit)| exit).chain(self.failure.as_deref());
        exits.any(|exit| exit.lost || exit.code.is_some())
    }
}
