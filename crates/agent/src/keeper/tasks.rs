//! The life of each process tree: launched, perhaps stopped, reaped, reported, forgotten.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::signal::Signal;
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::time::ClockId;
use nix::unistd::Pid;
use rota_model::ProcessId;
use rota_model::units::Mib;
use rota_protocol::Document;
use rota_protocol::agent::{Exit, Held, InputChange, Launch, Order, StopCause, Tag};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::input::Feed;
use super::output::{self, Kept};
use super::spawn::{OwnFiles, Spawner, Spawning, Started};
use crate::keeper_link::Greeting;
use crate::logs::Logs;
use crate::procfs::{self, Snapshot};
use crate::roster::Roster;
use crate::wall_clock;

/// How often memory is measured, and a tree that is being killed is looked at again.
const WATCH_PERIOD: Duration = Duration::from_millis(100);

/// A new process is looked at after this, or when it ends, whichever is sooner.
const SPAWN_TIME: Duration = Duration::from_millis(2);

pub(super) struct Tasks {
    folder: PathBuf,
    node: Arc<Greeting>,
    spawner: Spawner,
    spawning: VecDeque<Pending>,
    roster: Roster,
    all: HashMap<ProcessId, Task>,
    /// Every child of the keeper: the tasks' own processes, and their strays.
    owners: HashMap<Pid, ProcessId>,
    /// When to look at a task's time limit or grace period.
    timers: BTreeSet<(Instant, ProcessId)>,
    next_memory_check: Option<Instant>,
    outputs: JoinSet<(ProcessId, bool, Kept)>,
    exits: Vec<(ProcessId, Document<Exit>)>,
}

/// A launch that the spawning thread has, and that this one has not heard back about.
struct Pending {
    process: ProcessId,
    result: Spawning,
    time_limit: Option<Duration>,
    warning: Option<(i32, Duration)>,
}

struct Task {
    tag: Tag,
    started: Instant,
    /// Its own process, until that is reaped.
    pid: Option<Pid>,
    session: Option<Pid>,
    strays: Vec<Pid>,
    memory_limit_mib: u64,
    timer: Option<Instant>,
    /// Set once it has been told to stop.
    kill_at: Option<Instant>,
    open_outputs: usize,
    gone: watch::Sender<bool>,
    own_files: OwnFiles,
    feed: Option<Feed>,
    exit: Exit,
    reported: bool,
}

impl Task {
    fn roots(&self) -> impl Iterator<Item = Pid> {
        self.pid.into_iter().chain(self.strays.iter().copied())
    }
}

impl Tasks {
    pub(super) fn new(folder: &Path, roster: Roster) -> io::Result<Self> {
        Ok(Self {
            folder: folder.to_owned(),
            node: Arc::default(),
            spawner: Spawner::new()?,
            spawning: VecDeque::new(),
            roster,
            all: HashMap::new(),
            owners: HashMap::new(),
            timers: BTreeSet::new(),
            next_memory_check: None,
            outputs: JoinSet::new(),
            exits: Vec::new(),
        })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// Refuses a manager that an earlier one has already replaced.
    pub(super) fn accept(&mut self, greeting: Greeting) -> bool {
        let (new, old) = (&greeting.settings, &self.node.settings);
        if new.cluster == old.cluster && new.epoch < old.epoch && !self.is_empty() {
            return false;
        }
        if new.cluster != old.cluster {
            // Another cluster's ids mean nothing to this one, and must not be taken for its own.
            self.all.values_mut().for_each(|task| task.tag.job = Default::default());
        }
        self.node = Arc::new(greeting);
        true
    }

    pub(super) fn held(&self) -> Vec<Held> {
        let held = |task: &Task| Held {
            tag: task.tag.clone(),
            started_at: task.exit.started_at.unwrap_or_default(),
            running_for: task.started.elapsed(),
            exit: task.reported.then(|| task.exit.clone()),
        };
        self.all.values().map(held).collect()
    }

    pub(super) fn take_exits(
        &mut self,
    ) -> impl Iterator<Item = (ProcessId, Document<Exit>)> + use<> {
        std::mem::take(&mut self.exits).into_iter()
    }

    pub(super) fn obey(&mut self, order: Order) {
        self.collect_spawns(matches!(order, Order::Stop(..) | Order::Signal(..) | Order::Input(_)));
        match order {
            Order::Launch(launch) => match launch.read() {
                Ok(launch) if !self.all.contains_key(&launch.tag.process) => self.launch(launch),
                Ok(_) => {}
                Err(failure) => tracing::error!(%failure, "cannot read a launch"),
            },
            Order::Stop(process, cause) => {
                // It may have ended by itself a moment ago, and then that is its result.
                self.reap();
                self.stop(process, cause, &mut None);
            }
            Order::Signal(process, number) => {
                let pid = self.all.get(&process).and_then(|task| task.pid);
                if let Some((pid, signal)) = pid.zip(Signal::try_from(number).ok()) {
                    _ = nix::sys::signal::killpg(pid, signal);
                }
            }
            Order::Input(input) => {
                let Ok((log, change)) = input.read() else { return };
                let Some(task) =
                    self.all.values_mut().find(|task| output::log_name(&task.tag, false) == log)
                else {
                    return;
                };
                match change {
                    InputChange::End => task.feed = None,
                    InputChange::Resize(size) => {
                        task.feed.iter().for_each(|feed| feed.resize(size))
                    }
                }
            }
            Order::Forget(processes) => {
                for process in processes {
                    if self.all.get(&process).is_some_and(|task| task.reported) {
                        self.all.remove(&process);
                    }
                }
            }
        }
    }

    fn launch(&mut self, launch: Launch) {
        let (process, time_limit, warning) =
            (launch.tag.process, launch.time_limit, launch.warning);
        let task = Task {
            tag: launch.tag.clone(),
            started: Instant::now(),
            pid: None,
            session: None,
            strays: Vec::new(),
            memory_limit_mib: launch.amount.memory_mib,
            timer: None,
            kill_at: None,
            open_outputs: 0,
            gone: watch::Sender::new(false),
            own_files: OwnFiles::default(),
            feed: None,
            exit: Exit { started_at: Some(wall_clock()), ..Exit::default() },
            reported: false,
        };
        self.all.insert(process, task);
        if launch.command.is_some() {
            let result = self.spawner.spawn(
                launch,
                self.node.clone(),
                Logs::new(&self.folder, self.node.settings.cluster),
            );
            self.spawning.push_back(Pending { process, result, time_limit, warning });
        }
    }

    /// Takes in the spawns that have finished, or with `all`, waits for the others too.
    fn collect_spawns(&mut self, all: bool) {
        while let Some(pending) = self.spawning.pop_front_if(|it| all || !it.result.is_empty()) {
            let Pending { process, result, time_limit, warning } = pending;
            let (Ok(result), Some(mut task)) = (result.recv(), self.all.remove(&process)) else {
                continue;
            };
            match result {
                Ok(started) => self.watch(&mut task, started),
                Err(error) => {
                    task.exit.message =
                        Some(format!("on node {}, {}", self.node.node, error.message));
                    task.exit.node_at_fault = error.node_at_fault;
                }
            }
            if let Some((pid, (signal, after))) = task.pid.zip(warning) {
                tokio::spawn(warn(pid, signal, after, task.gone.subscribe()));
            }
            let deadline = time_limit.and_then(|limit| task.started.checked_add(limit));
            self.all.insert(process, task);
            self.set_timer(process, deadline);
            self.finish_if_over(process);
        }
    }

    fn watch(&mut self, task: &mut Task, Started { pid, pipes, feed, own_files }: Started) {
        let process = task.tag.process;
        task.feed = feed.and_then(|mut feed| feed.start().ok().map(|()| feed));
        (task.pid, task.session, task.own_files) = (Some(pid), Some(pid), own_files);
        self.owners.insert(pid, process);
        self.roster.add(pid);
        if task.memory_limit_mib > 0 {
            self.next_memory_check.get_or_insert(task.started + WATCH_PERIOD);
        }
        let logs = Logs::new(&self.folder, self.node.settings.cluster);
        for (pipe, stderr) in pipes.into_iter().zip([false, true]) {
            let Some(pipe) = pipe else { continue };
            let log = output::log_name(&task.tag, stderr);
            let keeping = output::keep(pipe, logs.path(log), task.gone.subscribe());
            self.outputs.spawn(async move { (process, stderr, keeping.await) });
            task.open_outputs += 1;
        }
    }

    fn set_timer(&mut self, process: ProcessId, at: Option<Instant>) {
        let Some(task) = self.all.get_mut(&process) else { return };
        if let Some(old) = std::mem::replace(&mut task.timer, at) {
            self.timers.remove(&(old, process));
        }
        self.timers.extend(at.map(|at| (at, process)));
    }

    fn stop(&mut self, process: ProcessId, cause: StopCause, snapshot: &mut Option<Snapshot>) {
        let Some(task) = self.all.get_mut(&process).filter(|task| !task.reported) else { return };
        let has_ended = task.exit.code.is_some();
        let abrupt = matches!(cause, StopCause::Stale | StopCause::OutOfMemory);
        if has_ended || task.kill_at.is_some() && !abrupt {
            return;
        }
        let grace = if abrupt { Duration::ZERO } else { self.node.settings.kill_grace };
        let kill_at = Instant::now() + grace.min(Duration::from_secs(1 << 30));
        task.kill_at = Some(kill_at);
        task.exit.stopped.get_or_insert(cause);
        let tree = snapshot.get_or_insert_with(Snapshot::take).trees(task.roots());
        procfs::signal(&tree, if abrupt { Signal::SIGKILL } else { Signal::SIGTERM });
        procfs::signal(&tree, Signal::SIGCONT);
        self.set_timer(process, Some(kill_at));
        self.finish_if_over(process);
    }

    pub(super) fn next_wakeup(&self) -> Option<Instant> {
        let spawned = self.spawning.front().map(|_| Instant::now() + SPAWN_TIME);
        [self.timers.first().map(|timer| timer.0), self.next_memory_check, spawned]
            .into_iter()
            .flatten()
            .min()
    }

    pub(super) fn enforce_limits(&mut self) {
        self.reap();
        let (now, mut snapshot) = (Instant::now(), None);
        while let Some(&(_, process)) = self.timers.first().filter(|timer| timer.0 <= now) {
            self.set_timer(process, None);
            let task = &self.all[&process];
            if task.kill_at.is_some() {
                procfs::signal(
                    &snapshot.get_or_insert_with(Snapshot::take).trees(task.roots()),
                    Signal::SIGKILL,
                );
                self.set_timer(process, Some(now + WATCH_PERIOD));
            } else {
                self.stop(process, StopCause::TimeLimit, &mut snapshot);
            }
        }
        if self.next_memory_check.is_some_and(|at| at <= now) {
            self.check_memory(&mut snapshot);
        }
    }

    fn check_memory(&mut self, snapshot: &mut Option<Snapshot>) {
        let began = thread_cpu_time();
        let limited =
            self.all.values().filter(|task| task.memory_limit_mib > 0 && task.pid.is_some());
        let limited: Vec<_> = limited.map(|task| task.tag.process).collect();
        for process in &limited {
            let Some(task) = self.all.get_mut(process) else { continue };
            let tree = snapshot.get_or_insert_with(Snapshot::take).trees(task.roots());
            if let Some(kib) =
                procfs::memory_above(&tree, task.memory_limit_mib.saturating_mul(1024))
            {
                let (used, limit) = (Mib(kib.div_ceil(1024)), Mib(task.memory_limit_mib));
                task.exit.max_rss_mib = Some(used.0);
                task.exit.message = Some(format!("it used {used}, above its --mem of {limit}"));
                self.stop(*process, StopCause::OutOfMemory, snapshot);
            }
        }
        // On a crowded machine, looking less often keeps this to a fiftieth of a CPU.
        let pause = WATCH_PERIOD.max(50 * thread_cpu_time().saturating_sub(began));
        self.next_memory_check = (!limited.is_empty()).then(|| Instant::now() + pause);
    }

    pub(super) fn reap(&mut self) {
        let mut bereaved = Vec::new();
        self.collect_spawns(false);
        while let Some((pid, status, usage)) = wait_for_any_child() {
            self.collect_spawns(!self.owners.contains_key(&pid));
            self.roster.remove(pid);
            let Some(task) = self.owners.remove(&pid).and_then(|it| self.all.get_mut(&it)) else {
                continue;
            };
            let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
            *task.exit.cpu_s.get_or_insert(0.0) +=
                seconds(usage.ru_utime) + seconds(usage.ru_stime);
            task.exit.max_rss_mib =
                task.exit.max_rss_mib.max(Some((usage.ru_maxrss as u64).div_ceil(1024)));
            task.strays.retain(|&stray| stray != pid);
            if task.pid.take_if(|own| *own == pid).is_some() {
                task.exit.signalled = libc::WIFSIGNALED(status);
                let signal = task.exit.signalled.then(|| 128 + libc::WTERMSIG(status));
                task.exit.code = Some(signal.unwrap_or(libc::WEXITSTATUS(status)));
            }
            bereaved.push(task.tag.process);
        }
        if !bereaved.is_empty() && has_strays() {
            self.take_in_strays(&bereaved);
        }
        bereaved.into_iter().for_each(|process| self.finish_if_over(process));
    }

    /// New strays were left by one of the `bereaved`; their session says which, unless they have
    /// changed it. They keep what is left of a grace period, and without one are killed at once.
    fn take_in_strays(&mut self, bereaved: &[ProcessId]) {
        // A task that has only just started must not be taken for one.
        self.collect_spawns(true);
        let (snapshot, now) = (Snapshot::take(), Instant::now());
        for &stray in snapshot.children(Pid::this()) {
            if self.owners.contains_key(&stray) {
                continue;
            }
            let session = Some(snapshot.stats[&stray].session);
            let by_session =
                self.all.values().find(|task| task.session == session && !task.reported);
            let owner = by_session.map_or(bereaved[0], |task| task.tag.process);
            self.owners.insert(stray, owner);
            self.roster.add(stray);
            self.all.get_mut(&owner).into_iter().for_each(|task| task.strays.push(stray));
        }
        for &process in bereaved {
            let Some(task) = self.all.get_mut(&process).filter(|it| !it.strays.is_empty()) else {
                continue;
            };
            if *task.kill_at.get_or_insert(now) <= now {
                procfs::signal(&snapshot.trees(task.roots()), Signal::SIGKILL);
                self.set_timer(process, Some(now + WATCH_PERIOD));
            }
        }
    }

    /// Safe to cancel.
    pub(super) async fn output_closed(&mut self) {
        let Some(closed) = self.outputs.join_next().await else {
            return std::future::pending().await;
        };
        let Ok((process, stderr, kept)) = closed else { return };
        let Some(task) = self.all.get_mut(&process) else { return };
        *if stderr { &mut task.exit.stderr_bytes } else { &mut task.exit.stdout_bytes } =
            kept.bytes;
        task.exit.message = task.exit.message.take().or(kept.error);
        task.open_outputs -= 1;
        self.finish_if_over(process);
    }

    fn finish_if_over(&mut self, process: ProcessId) {
        let Some(task) = self.all.get_mut(&process) else { return };
        if task.reported || task.roots().next().is_some() {
            return;
        }
        task.gone.send_replace(true);
        task.feed = None;
        if task.open_outputs == 0 {
            (task.reported, task.exit.finished_at) = (true, Some(wall_clock()));
            self.spawner.remove_if_empty(std::mem::take(&mut task.own_files));
            self.exits.push((process, Document::new(&task.exit)));
        }
        self.set_timer(process, None);
    }
}

async fn warn(group: Pid, signal: i32, after: Duration, mut gone: watch::Receiver<bool>) {
    if tokio::time::timeout(after, gone.wait_for(|&gone| gone)).await.is_err() {
        _ = nix::sys::signal::killpg(group, Signal::try_from(signal).ok());
    }
}

/// Unlike the time of day, this leaves out waiting for a CPU that tasks keep busy.
fn thread_cpu_time() -> Duration {
    ClockId::CLOCK_THREAD_CPUTIME_ID.now().map_or(Duration::ZERO, Duration::from)
}

fn wait_for_any_child() -> Option<(Pid, i32, libc::rusage)> {
    let (mut status, mut usage) = (0, std::mem::MaybeUninit::<libc::rusage>::zeroed());
    // SAFETY: both pointers are to live values of the right types, and all zeros is a valid `rusage`.
    let (pid, usage) = unsafe {
        (libc::wait4(-1, &mut status, libc::WNOHANG, usage.as_mut_ptr()), usage.assume_init())
    };
    (pid > 0).then(|| (Pid::from_raw(pid), status, usage))
}

/// Whether the calling thread has children. Tasks are another thread's; see [`Spawner`].
fn has_strays() -> bool {
    let peek = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
    waitid(Id::All, peek | WaitPidFlag::__WNOTHREAD) != Err(Errno::ECHILD)
}
