//! What a step consists of, and what it does as time passes.

use std::sync::Arc;
use std::time::Duration;

use nix::sys::signal::Signal;
use nix::unistd::Pid;
use rota_model::ProcessId;
use rota_protocol::agent::{Exit, Held, InputChange, Launch, StopCause, Tag};
use tokio::time::Instant;

use crate::clock::wall_clock;
use crate::keeper::host::Host;
use crate::keeper::input::Feed;
use crate::keeper::launch::{OutputFiles, Progress, Script};
use crate::keeper::output::Capture;
use crate::keeper::processes::Process;
use crate::keeper::shutdown::{Due, Shutdown};

/// A launch that takes longer than this is looked at, and from then on at this period.
pub(super) const SLOW_LAUNCH: Duration = Duration::from_millis(100);
/// A launch that takes longer than this says what it waits for.
pub(super) const HUNG_LAUNCH: Duration = Duration::from_secs(1);
/// Longer than any task runs, and short enough to add to an `Instant`.
pub(super) const LONGEST_WAIT: Duration = Duration::from_secs(1 << 30);

/// One command on an allocation, from its launch until the manager has stored its exit.
pub(crate) struct Step {
    pub(super) tag: Tag,
    pub(super) began: Instant,
    pub(super) state: State,
    pub(super) shutdown: Shutdown,
    /// When its time limit falls, until that has been acted on.
    pub(super) time_limit: Option<Instant>,
    pub(super) warning: Option<Warning>,
    /// Its job's own grace period, if it has one.
    own_grace: Option<Duration>,
    /// Its result, as far as that is known.
    pub(super) exit: Exit,
    /// Held until the step is forgotten, so that the job's next task finds the file still there.
    pub(super) script: Option<Arc<Script>>,
}

/// Where a step is in its life. It only ever moves down this list.
pub(super) enum State {
    /// It has no command, and only holds its grant until it is stopped.
    Idle,
    /// A launching thread has it.
    Launching(Launching),
    /// Its main process runs.
    Running(Running),
    /// Its main process has ended, and others may remain.
    Leftovers(Running),
    /// Its processes are gone, and its files are being removed.
    Tidying,
    /// Its exit has been reported.
    Ended,
}

/// A step whose program has not begun to run.
pub(super) struct Launching {
    pub(super) progress: Arc<Progress>,
    pub(super) look_at: Instant,
    /// What the agent has been told that it waits for.
    pub(super) reported_wait: Option<String>,
    /// Orders that came too early, to be carried out once it runs.
    pub(super) signals: Vec<i32>,
    pub(super) input_changes: Vec<InputChange>,
}

/// What a step holds for as long as it has processes.
pub(super) struct Running {
    pub(super) main: Pid,
    /// Its streamed input, until that ends.
    pub(super) feed: Option<Feed>,
    pub(super) stdout: Option<Capture>,
    pub(super) stderr: Option<Capture>,
    pub(super) files: OutputFiles,
    pub(super) has_terminal: bool,
    /// Its main process is a container's runtime, and its command runs below that.
    pub(super) has_image: bool,
    pub(super) signals_main_only: bool,
    /// Which of its submitter's settings the node could not give it.
    pub(super) shortfall: Option<String>,
}

/// The signal that tells the step to save its state.
pub(super) struct Warning {
    pub(super) signal: Signal,
    /// When the time limit calls for it, until it has been sent.
    pub(super) due: Option<Instant>,
    /// A step that saves and then requeues itself must not be told to save again.
    pub(super) quiet_until: Instant,
}

impl Step {
    /// `progress` is that of its command, if it has one.
    pub(crate) fn new(launch: &Launch, progress: Option<Arc<Progress>>) -> Self {
        let now = Instant::now();
        let after = |delay: Duration| (delay < LONGEST_WAIT).then(|| now + delay);
        let warning = launch.warning.and_then(|(number, delay)| {
            Some(Warning { signal: number.try_into().ok()?, due: after(delay), quiet_until: now })
        });
        let launching = progress.map(|progress| Launching {
            progress,
            look_at: now + SLOW_LAUNCH,
            reported_wait: None,
            signals: Vec::new(),
            input_changes: Vec::new(),
        });
        Self {
            tag: launch.tag.clone(),
            began: now,
            time_limit: launch.time_limit.filter(|_| launching.is_some()).and_then(after),
            state: launching.map_or(State::Idle, State::Launching),
            shutdown: Shutdown::NotBegun,
            warning,
            own_grace: launch.grace,
            exit: Exit { started_at: Some(wall_clock()), ..Exit::default() },
            script: None,
        }
    }

    pub(crate) fn tag(&self) -> &Tag {
        &self.tag
    }

    pub(super) fn id(&self) -> ProcessId {
        self.tag.process
    }

    /// For when the node joins another cluster, which must not take this job for one of its own.
    pub(crate) fn disown(&mut self) {
        self.tag.job = Default::default();
    }

    pub(crate) fn held(&self) -> Held {
        Held {
            tag: self.tag.clone(),
            started_at: self.exit.started_at.unwrap_or_default(),
            running_for: self.began.elapsed(),
            exit: self.has_ended().then(|| self.exit.clone()),
        }
    }

    pub(crate) fn has_ended(&self) -> bool {
        matches!(self.state, State::Ended)
    }

    /// Whether this is the process that is being launched for it.
    pub(crate) fn is_launching(&self, pid: Pid) -> bool {
        matches!(&self.state, State::Launching(launching) if launching.progress.pid() == Some(pid))
    }

    /// Whether a preemption sends it a warning, or has just done so.
    pub(crate) fn takes_warning(&self) -> bool {
        let is_wanted = |warning: &Warning| warning.quiet_until <= Instant::now();
        let will_warn =
            matches!(self.state, State::Running(_)) && self.warning.as_ref().is_some_and(is_wanted);
        will_warn || matches!(self.shutdown, Shutdown::Warned { .. })
    }

    /// When `advance` next has something to do.
    pub(crate) fn deadline(&self) -> Option<Instant> {
        let own = match &self.state {
            State::Launching(launching) => Some(launching.look_at),
            State::Running(_) => self.warning.as_ref().and_then(|warning| warning.due),
            State::Leftovers(_) => None,
            State::Idle | State::Tidying | State::Ended => return None,
        };
        [own, self.time_limit, self.shutdown.deadline()].into_iter().flatten().min()
    }

    /// Does whatever has fallen due.
    pub(crate) fn advance(&mut self, now: Instant, host: &mut Host) {
        self.look_at_launch(now, host);
        let is_warning_due = |warning: &Warning| warning.due.is_some_and(|due| due <= now);
        if self.warning.as_ref().is_some_and(is_warning_due) {
            self.warn(host);
        }
        if self.time_limit.is_some_and(|limit| limit <= now) {
            self.time_limit = None;
            self.stop(StopCause::TimeLimit, host);
        }
        let id = self.id();
        let grace = self.grace(host);
        let is_busy = || host.containment.processes(id).iter().any(Process::is_busy);
        match self.shutdown.advance(now, grace, is_busy) {
            Due::Nothing => {}
            Due::Terminate => self.send_sigterm(host),
            Due::Kill => self.send_sigkill(host),
            Due::KillAgain => host.containment.signal_all(id, Signal::SIGKILL),
        }
    }

    pub(super) fn grace(&self, host: &Host) -> Duration {
        self.own_grace.unwrap_or(host.node.settings.kill_grace).min(LONGEST_WAIT)
    }

    /// Adds a clause to the step's message.
    pub(super) fn note(&mut self, text: String) {
        self.exit.message = Some(match self.exit.message.take() {
            Some(earlier) => format!("{earlier}; {text}"),
            None => text,
        });
    }
}
