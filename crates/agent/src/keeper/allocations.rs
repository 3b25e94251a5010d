//! All that the keeper holds: an allocation for each grant, and the steps that run on it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::unistd::Pid;
use rota_model::{GrantId, ProcessId};
use rota_protocol::agent::{Held, InputChange, Launch, LogName, Order, Retime, StopCause};
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::children::{self, Reaped};
use super::containment::{Adoption, Containment};
use super::holdings::{Holdings, MemoryKill};
use super::host::Host;
use super::launch::{Launcher, Outcome, Request};
use super::step::Step;
use crate::keeper_link::{FromKeeper, Greeting, Measurement};
use crate::logs::{Logs, log_name};

/// Reaping and adopting take turns this often at most, since a task can fork and exit without end.
const REAPING_ROUNDS: u32 = 8;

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
}

/// What one grant runs on this node. It lasts for as long as the keeper knows a step of it.
#[derive(Default)]
struct Allocation {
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
            holdings: Holdings::take_over(folder),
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
        self.host.holdings.remove_files();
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
            Order::Retime(retime) => match retime.read() {
                Ok(retime) => self.retime(&retime),
                Err(failure) => tracing::error!(%failure, "cannot read a new time limit"),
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
        self.host.holdings.open(&launch);
        let progress = launch.command.is_some().then(Arc::default);
        let step = Step::new(&launch, progress.clone());
        if let Some(progress) = progress {
            let Host { holdings, node, containment, logs, .. } = &mut self.host;
            let confinement = holdings.confine(&launch, node, containment.as_mut());
            let request =
                Request { launch, confinement, progress, node: node.clone(), logs: logs.clone() };
            self.launcher.submit(request);
            self.launching.insert(id);
        }
        self.deadlines.extend(step.deadline().map(|deadline| (deadline, id)));
        self.all.entry(id.grant).or_default().steps.insert(id.step, step);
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

    fn retime(&mut self, order: &Retime) {
        let Some(allocation) = self.all.get(&order.grant) else { return };
        let Some(task) = allocation.steps.get(&0) else { return };
        let end = task.end_after(order.time_limit);
        if task.is_due_at(end) {
            return;
        }
        for step in Vec::from_iter(allocation.steps.keys().copied()) {
            self.update(ProcessId { grant: order.grant, step }, |step, _| step.retime(end, order));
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
            self.host.holdings.forget(id.grant);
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
                    self.take_exit(id, &child);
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

    fn take_exit(&mut self, id: ProcessId, child: &Reaped) {
        let Host { holdings, containment, .. } = &mut self.host;
        holdings.reaped(id, child);
        // This comes first, so that a main process that the kernel killed counts as stopped.
        if let Some(kill) = holdings.kill_by_kernel(id, containment.as_mut()) {
            self.kill_for_memory(kill);
        }
        self.update(id, |step, _| step.reaped(child));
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

    /// Reports the next step whose files have been removed. Safe to cancel.
    pub(super) async fn finish_tidying(&mut self) {
        match self.host.tidying.join_next().await {
            Some(done) => {
                let (id, remark) = done.expect("tidying is never aborted");
                self.update(id, |step, host| step.tidied(remark, host));
            }
            None => std::future::pending().await,
        }
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        let of_steps = self.deadlines.first().map(|&(deadline, _)| deadline);
        [of_steps, self.host.holdings.next_round(), self.launcher.next_poll()]
            .into_iter()
            .flatten()
            .min()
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
        self.measure(now);
    }

    /// What the node enforces, and what its allocations use.
    pub(super) fn measurement(&mut self) -> Measurement {
        let now = Instant::now();
        self.host.holdings.hurry(now);
        self.measure(now);
        let Host { holdings, node, containment, .. } = &mut self.host;
        holdings.report(node, containment.as_mut())
    }

    fn measure(&mut self, now: Instant) {
        for kill in self.host.holdings.measure(now, self.host.containment.as_mut()) {
            self.kill_for_memory(kill);
        }
    }

    fn kill_for_memory(&mut self, MemoryKill { step, message }: MemoryKill) {
        self.update(step, |step, host| step.kill_for_memory(message, host));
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
