//! Measuring every allocation in rounds, and finding those that are above their memory.
//!
//! One kind of round only looks whether limits are kept, which is cheap. The other takes figures
//! too. Each kind has a budget, so on a node with very many processes the rounds grow further apart.

use std::time::Duration;

use nix::sched::sched_setaffinity;
use rota_model::live::{NodeUse, TaskUse};
use rota_model::units::Mib;
use rota_model::{GrantId, JobId, ProcessId};
use tokio::time::Instant;

use super::budget::thread_cpu_time;
use super::ledger::{Cpus, Holding, Holdings, cpu_set, own_peak_kib};
use super::usage::{kib, mib};
use crate::keeper::containment::{Containment, Question};
use crate::keeper_link::{Greeting, MeasuredAllocation, Measurement};
use crate::logs::task_number;

/// The shortest time between two rounds.
const SHORT_PERIOD: Duration = Duration::from_millis(100);
/// Figures are taken at this period once every step has run for `SETTLING_TIME`.
const LONG_PERIOD: Duration = Duration::from_secs(1);
const SETTLING_TIME: Duration = Duration::from_secs(10);

/// A step that must be killed, because its allocation has run out of memory.
pub(crate) struct MemoryKill {
    pub(crate) step: ProcessId,
    pub(crate) message: String,
}

impl Holdings {
    /// Notes that a step's program runs, and under which id it knows its job.
    pub(crate) fn started(&mut self, step: ProcessId, known_as: JobId) {
        let holding = self.all.get_mut(&step.grant).expect("a step is opened first");
        holding.running.insert(step.step);
        holding.last_start = Instant::now();
        // Only a job's own command knows its id at a router.
        if known_as != holding.tag.job {
            holding.known_as = known_as;
        }
        let soon = holding.last_start + SHORT_PERIOD;
        let rounds = &mut self.rounds;
        let sample_at = soon.max(rounds.sampling.allowed_at());
        rounds.sample_at = Some(rounds.sample_at.map_or(sample_at, |due| due.min(sample_at)));
        if holding.amount.memory_mib > 0 {
            rounds.enforce_at.get_or_insert(soon.max(rounds.enforcing.allowed_at()));
        }
    }

    pub(crate) fn next_round(&self) -> Option<Instant> {
        self.rounds.enforce_at.into_iter().chain(self.rounds.sample_at).min()
    }

    /// Has the next round take figures at once, for someone who looks, if the budget allows. A task
    /// that has no figures yet gets them regardless.
    pub(crate) fn hurry(&mut self, now: Instant) {
        let is_unmeasured =
            |holding: &Holding| !holding.running.is_empty() && !holding.usage.is_measured();
        if self.rounds.sampling.allowed_at() <= now || self.all.values().any(is_unmeasured) {
            self.rounds.sample_at = Some(now);
        }
    }

    /// Makes a round, if one is due.
    pub(crate) fn measure(
        &mut self,
        now: Instant,
        containment: &mut dyn Containment,
    ) -> Vec<MemoryKill> {
        let mut kills = Vec::new();
        if self.next_round().is_none_or(|due| now < due) {
            return kills;
        }
        let began = thread_cpu_time();
        let is_sampling = self.rounds.sample_at.is_some_and(|due| due <= now);
        let shared_cpus = self.cores.shared();
        let mut has_limits = false;
        let mut last_start = None;
        containment.begin_round();
        for holding in self.all.values_mut().filter(|holding| !holding.running.is_empty()) {
            let is_limited = holding.amount.memory_mib > 0;
            has_limits |= is_limited;
            last_start = last_start.max(Some(holding.last_start));
            if is_sampling || is_limited {
                kills.extend(holding.measure(now, is_sampling, containment));
            }
            if is_sampling {
                holding.keep_to_shared(&shared_cpus, containment);
            }
        }
        self.own_peak_kib = own_peak_kib();

        let rounds = &mut self.rounds;
        let cost = thread_cpu_time() - began;
        if is_sampling {
            rounds.sampling.charge(cost);
            rounds.sample_at = last_start.map(|start| {
                let period = if now < start + SETTLING_TIME { SHORT_PERIOD } else { LONG_PERIOD };
                rounds.sampling.allowed_at().max(now + period)
            });
        } else {
            rounds.enforcing.charge(cost);
        }
        rounds.enforce_at =
            has_limits.then(|| rounds.enforcing.allowed_at().max(now + SHORT_PERIOD));
        kills
    }

    /// For a step of which a process has just ended: says so if the kernel has killed for memory.
    pub(crate) fn kill_by_kernel(
        &mut self,
        step: ProcessId,
        containment: &mut dyn Containment,
    ) -> Option<MemoryKill> {
        let message = self.all.get_mut(&step.grant)?.killed_by_kernel(containment)?;
        Some(MemoryKill { step, message })
    }

    /// The latest figures, and what the node enforces.
    pub(crate) fn report(
        &self,
        greeting: &Greeting,
        containment: &mut dyn Containment,
    ) -> Measurement {
        let mut node = NodeUse::default();
        containment.describe(&mut node);
        node.not_pinned_because = self.why_not_pinned(greeting).map(str::to_owned);
        if node.not_pinned_because.is_none() {
            node.enforces.push("cores".into());
        }
        // A grant of nothing only marks a place, beside the grant that holds a job's part of the node.
        let is_shown = |holding: &&Holding| {
            !holding.open.is_empty() && (!holding.amount.is_zero() || !holding.running.is_empty())
        };
        let mut allocations: Vec<_> = (self.all.values().filter(is_shown))
            .map(|holding| holding.report(greeting, containment))
            .collect();
        allocations.sort_by_key(|measured| (measured.task.job, measured.task.task));
        Measurement { node, allocations }
    }
}

impl Holding {
    fn grant(&self) -> GrantId {
        self.tag.process.grant
    }

    fn running_steps(&self) -> Vec<ProcessId> {
        self.running.iter().map(|&step| ProcessId { grant: self.grant(), step }).collect()
    }

    /// If the steps together are above the limit, the largest is killed, as the kernel would choose.
    fn measure(
        &mut self,
        now: Instant,
        is_wanted: bool,
        containment: &mut dyn Containment,
    ) -> Option<MemoryKill> {
        // This comes first, while the figures are still those from before the kill.
        let message = self
            .killed_by_kernel(containment)
            .or_else(|| self.read(now, is_wanted, containment))?;
        let step = self.usage.largest_of(self.running.iter().copied())?;
        Some(MemoryKill { step: ProcessId { grant: self.grant(), step }, message })
    }

    /// Takes a reading, and says so if that is above the limit.
    fn read(
        &mut self,
        now: Instant,
        is_wanted: bool,
        containment: &mut dyn Containment,
    ) -> Option<String> {
        let limit = Mib(self.amount.memory_mib);
        let reading = containment.measure(&Question {
            grant: self.grant(),
            steps: &self.running_steps(),
            limit_kib: (limit.0 > 0).then(|| kib(limit.0)),
            is_wanted,
            is_one_step: self.usage.is_one_step(),
        })?;
        self.usage.record(&reading, now);
        let used = Mib(mib(reading.memory_kib));
        let is_above = reading.is_above_limit;
        is_above
            .then(|| format!("it used {used}{}, above its --mem of {limit}", self.with_others()))
    }

    fn killed_by_kernel(&mut self, containment: &mut dyn Containment) -> Option<String> {
        if !containment.take_memory_kill(self.grant()) {
            return None;
        }
        let limit = Mib(self.amount.memory_mib);
        let most_kib = containment.totals(self.grant()).most_kib.unwrap_or(0);
        // The kernel charges memory in batches, so the peak may stop just short of the limit.
        if limit.0 == 0 || mib(most_kib) + 1 < limit.0 {
            return Some(
                "its node ran out of memory, and the kernel killed a process of it".to_owned(),
            );
        }
        self.usage.record_kill_at(kib(limit.0));
        Some(format!("it needed memory{} above its --mem of {limit}", self.with_others()))
    }

    fn with_others(&self) -> &'static str {
        if self.running.len() > 1 { " with its task's other commands" } else { "" }
    }

    /// Moves the threads of an allocation that owns no CPUs off those that others have come to own,
    /// and onto those that have been given back.
    fn keep_to_shared(&mut self, shared: &[usize], containment: &mut dyn Containment) {
        if !matches!(&self.cpus, Some(Cpus::Shared(earlier)) if earlier != shared) {
            return;
        }
        self.cpus = Some(Cpus::Shared(shared.to_vec()));
        let set = cpu_set(shared);
        for step in self.running_steps() {
            for thread in containment.processes_in_round(step).iter().flat_map(|one| one.threads())
            {
                // It may have ended meanwhile.
                _ = sched_setaffinity(thread.pid, &set);
            }
        }
    }

    fn report(&self, node: &Greeting, containment: &mut dyn Containment) -> MeasuredAllocation {
        let task = TaskUse {
            job: self.tag.job,
            router_job: Some(self.known_as).filter(|&job| job != self.tag.job),
            task: task_number(&self.tag),
            user: self.user.clone(),
            node: node.node.clone(),
            asked: self.amount.into(),
            used: self.usage.now(),
            cpu_ids: self.own_cpus().iter().map(|&cpu| cpu as u32).collect(),
            gpu_indexes: node.equipment.gpus.granted(self.gpus).map(|(index, _)| index).collect(),
            steps: self.usage.steps_now(),
        };
        let mut pids = Vec::new();
        if self.gpus != 0 {
            for step in self.running_steps() {
                pids.extend(
                    containment.processes_in_round(step).iter().map(|one| one.pid.as_raw()),
                );
            }
        }
        MeasuredAllocation { grant: self.grant(), task, pids }
    }
}
