//! All that the keeper holds: an allocation for each grant, and the steps that run on it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use nix::time::ClockId;
use nix::unistd::Pid;
use rota_model::units::Mib;
use rota_model::{Amount, GrantId, ProcessId};
use rota_protocol::agent::{Held, InputChange, Launch, LogName, Order, StopCause};
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::children;
use super::containment::{Adoption, Containment};
use super::host::Host;
use super::launch::{Launcher, Outcome};
use super::step::Step;
use crate::keeper_link::{FromKeeper, Greeting};
use crate::logs::{Logs, log_name};

/// How often memory is measured, at most.
const MEMORY_PERIOD: Duration = Duration::from_millis(100);
/// The pause after measuring is this many times what it cost, which keeps it to 2% of a CPU.
const PAUSE_PER_COST: u32 = 50;
/// Reaping and adopting take turns this often at most, since a task can fork and exit without end.
const REAPING_ROUNDS: u32 = 8;
const KIB_PER_MIB: u64 = 1024;

/// The keeper's state.
///
/// The loop calls `obey` for each order, `reap` on each SIGCHLD, and `advance` after anything at all
/// and by `next_deadline` at the latest. Then it passes on what `take_news` gives.
pub(super) struct Allocations {
    folder: PathBuf,
    all: HashMap<GrantId, Allocation>,
    host: Host,
    launcher: Launcher,
    /// The steps whose launch has not come back from the launcher.
    launching: BTreeSet<ProcessId>,
    /// The deadline of each step that has one.
    deadlines: BTreeSet<(Instant, ProcessId)>,
    /// Set while some allocation has a memory limit.
    measure_memory_at: Option<Instant>,
}

/// What one grant holds on this node. It lasts for as long as the keeper knows a step of it.
struct Allocation {
    /// Its steps share this.
    amount: Amount,
    steps: BTreeMap<u32, Step>,
}

impl Allocations {
    pub(super) fn new(
        folder: &Path,
        containment: Box<dyn Containment>,
        launcher: Launcher,
    ) -> Self {
        let node = Greeting::default();
        let host = Host {
            logs: Logs::new(folder, node.settings.cluster),
            node: Arc::new(node),
            containment,
            tidying: JoinSet::new(),
            news: Vec::new(),
        };
        Self {
            folder: folder.to_owned(),
            all: HashMap::new(),
            host,
            launcher,
            launching: BTreeSet::new(),
            deadlines: BTreeSet::new(),
            measure_memory_at: None,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// Takes an agent's settings, unless they are from a manager that has since been replaced.
    pub(super) fn accept(&mut self, greeting: Greeting) -> bool {
        let new = &greeting.settings;
        let old = &self.host.node.settings;
        if new.cluster != old.cluster {
            for step in self.all.values_mut().flat_map(|held| held.steps.values_mut()) {
                step.disown();
            }
        } else if new.epoch < old.epoch && !self.is_empty() {
            return false;
        }
        self.host.logs = Logs::new(&self.folder, new.cluster);
        self.host.node = Arc::new(greeting);
        true
    }

    pub(super) fn held(&self) -> Vec<Held> {
        self.steps().map(Step::held).collect()
    }

    /// Says again what each hung launch waits for.
    pub(super) fn repeat_waits(&mut self) {
        for id in self.launching.clone() {
            self.update(id, |step, host| step.repeat_wait(host));
        }
    }

    pub(super) fn take_news(&mut self) -> impl Iterator<Item = FromKeeper> {
        self.host.news.drain(..)
    }

    /// Removes what the keeper made for its steps, before it leaves.
    pub(super) fn remove_files(&self) {
        self.launcher.remove_files();
    }

    pub(super) fn obey(&mut self, order: Order) {
        self.collect_launches();
        match order {
            Order::Launch(launch) => match launch.read() {
                Ok(launch) => self.launch(launch),
                Err(failure) => tracing::error!(%failure, "cannot read a launch"),
            },
            Order::Stop(id, cause) => self.stop(id, cause),
            Order::Signal(id, number) => self.update(id, |step, host| step.signal(number, host)),
            Order::Input(input) => match input.read() {
                Ok((log, change)) => self.change_input(log, change),
                Err(failure) => tracing::error!(%failure, "cannot read a change of input"),
            },
            Order::Forget(steps) => {
                for id in steps {
                    self.forget(id);
                }
            }
        }
    }

    /// A launch that comes a second time does nothing.
    fn launch(&mut self, launch: Launch) {
        let id = launch.tag.process;
        if self.step(id).is_some() {
            return;
        }
        let amount = launch.amount;
        let progress = launch.command.is_some().then(Arc::default);
        let step = Step::new(&launch, progress.clone());
        if let Some(progress) = progress {
            self.launcher.submit(launch, progress, self.host.node.clone(), self.host.logs.clone());
            self.launching.insert(id);
        }
        self.deadlines.extend(step.deadline().map(|deadline| (deadline, id)));
        let allocation = self.all.entry(id.grant);
        let allocation = allocation.or_insert(Allocation { amount, steps: BTreeMap::new() });
        allocation.steps.insert(id.step, step);
        if allocation.amount.memory_mib > 0 {
            self.measure_memory_at.get_or_insert_with(|| Instant::now() + MEMORY_PERIOD);
        }
    }

    fn stop(&mut self, id: ProcessId, cause: StopCause) {
        // It may have ended by itself a moment ago, and then that is its result.
        self.reap();
        // A batch script must outlast the step that it waits for, if that step is to save its state.
        let warns = |allocation: &Allocation| allocation.steps.values().any(Step::takes_warning);
        if cause == StopCause::Preempted && self.all.get(&id.grant).is_some_and(warns) {
            self.update(id, Step::preempt_with_warning);
        } else {
            self.update(id, |step, host| step.stop(cause, host));
        }
    }

    fn change_input(&mut self, log: LogName, change: InputChange) {
        let found = self.steps().map(Step::tag).find(|tag| log_name(tag, false) == log);
        if let Some(id) = found.map(|tag| tag.process) {
            self.update(id, |step, host| step.change_input(change, host));
        }
    }

    fn forget(&mut self, id: ProcessId) {
        let Some(allocation) = self.all.get_mut(&id.grant) else { return };
        if allocation.steps.get(&id.step).is_some_and(Step::has_ended) {
            allocation.steps.remove(&id.step);
        }
        if allocation.steps.is_empty() {
            self.all.remove(&id.grant);
        }
    }

    /// Takes the exits of all children that have ended, and ends the steps that have none left.
    pub(super) fn reap(&mut self) {
        let mut changed = Vec::new();
        for round in 1..=REAPING_ROUNDS {
            let mut has_reaped = false;
            while let Some(child) = children::reap() {
                has_reaped = true;
                self.await_launch_of(child.pid);
                if let Some(id) = self.host.containment.remove(child.pid) {
                    self.update(id, |step, _| step.reaped(&child));
                    changed.push(id);
                }
            }
            if !has_reaped {
                break;
            }
            let adoption = self.host.containment.adopt_orphans(round < REAPING_ROUNDS);
            if adoption == Adoption::Complete {
                break;
            }
        }
        for id in changed {
            self.update(id, Step::review);
        }
    }

    /// A short task can end before its launch has been heard of. Its thread has nothing left to wait
    /// for then, so this does not wait for long.
    fn await_launch_of(&mut self, child: Pid) {
        let is_its_step =
            |id: &ProcessId| self.step(*id).is_some_and(|step| step.is_launching(child));
        let Some(id) = self.launching.iter().copied().find(is_its_step) else { return };
        while self.launching.contains(&id) {
            let outcome = self.launcher.await_outcome();
            self.take_outcome(outcome);
        }
    }

    fn collect_launches(&mut self) {
        while let Some(outcome) = self.launcher.poll_outcome() {
            self.take_outcome(outcome);
        }
    }

    fn take_outcome(&mut self, Outcome { step: id, result }: Outcome) {
        self.launching.remove(&id);
        self.update(id, |step, host| step.launched(result, host));
    }

    /// Reports the next step whose empty files have been removed. Safe to cancel.
    pub(super) async fn finish_tidying(&mut self) {
        match self.host.tidying.join_next().await {
            Some(id) => self.update(id.expect("tidying is never aborted"), Step::report),
            None => std::future::pending().await,
        }
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        let of_steps = self.deadlines.first().map(|&(deadline, _)| deadline);
        [of_steps, self.measure_memory_at, self.launcher.next_poll()].into_iter().flatten().min()
    }

    /// Takes in the launches that have finished, and does whatever has fallen due.
    pub(super) fn advance(&mut self) {
        self.collect_launches();
        let now = Instant::now();
        self.launcher.add_threads_if_stalled(now);
        if self.deadlines.first().is_some_and(|&(deadline, _)| deadline <= now) {
            // A step that has just ended by itself has not met its time limit.
            self.reap();
            let due = self.deadlines.iter().take_while(|&&(deadline, _)| deadline <= now);
            let due: Vec<_> = due.map(|&(_, id)| id).collect();
            for id in due {
                self.update(id, |step, host| step.advance(now, host));
            }
        }
        if self.measure_memory_at.is_some_and(|at| at <= now) {
            self.enforce_memory_limits();
        }
    }

    fn enforce_memory_limits(&mut self) {
        let began = thread_cpu_time();
        let limited = self.all.iter().filter(|(_, allocation)| allocation.amount.memory_mib > 0);
        let limited: Vec<_> = limited.map(|(&grant, _)| grant).collect();
        for &grant in &limited {
            self.enforce_memory_limit(grant);
        }
        let pause = MEMORY_PERIOD.max(PAUSE_PER_COST * (thread_cpu_time() - began));
        self.measure_memory_at = (!limited.is_empty()).then(|| Instant::now() + pause);
    }

    /// If the steps together are above the limit, the largest is killed, as the kernel would choose.
    fn enforce_memory_limit(&mut self, grant: GrantId) {
        let allocation = &self.all[&grant];
        let limit = Mib(allocation.amount.memory_mib);
        let running = allocation.steps.values().filter(|step| step.has_processes());
        let running: Vec<_> = running.map(|step| step.tag().process).collect();
        let limit_kib = limit.0.saturating_mul(KIB_PER_MIB);
        let Some(memory) = self.host.containment.memory_above(&running, limit_kib) else { return };
        let used = Mib(memory.total_kib.div_ceil(KIB_PER_MIB));
        let message = match running.len() {
            1 => format!("it used {used}, above its --mem of {limit}"),
            _ => {
                format!("it used {used} with its task's other commands, above its --mem of {limit}")
            }
        };
        self.update(memory.largest, |step, host| step.kill_for_memory(used.0, message, host));
    }

    fn steps(&self) -> impl Iterator<Item = &Step> {
        self.all.values().flat_map(|allocation| allocation.steps.values())
    }

    fn step(&self, id: ProcessId) -> Option<&Step> {
        self.all.get(&id.grant)?.steps.get(&id.step)
    }

    /// Changes a step, if the keeper knows it. Every change passes here, to keep `deadlines` true.
    fn update(&mut self, id: ProcessId, change: impl FnOnce(&mut Step, &mut Host)) {
        let allocation = self.all.get_mut(&id.grant);
        let Some(step) = allocation.and_then(|held| held.steps.get_mut(&id.step)) else { return };
        if let Some(deadline) = step.deadline() {
            self.deadlines.remove(&(deadline, id));
        }
        change(step, &mut self.host);
        self.deadlines.extend(step.deadline().map(|deadline| (deadline, id)));
    }
}

/// Unlike the time of day, this leaves out waiting for a CPU that tasks keep busy.
fn thread_cpu_time() -> Duration {
    ClockId::CLOCK_THREAD_CPUTIME_ID.now().map_or(Duration::ZERO, Duration::from)
}
