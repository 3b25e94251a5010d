//! How a step is stopped, and how it ends.

use std::os::unix::process::ExitStatusExt;

use nix::sys::signal::Signal;
use rota_protocol::Document;
use rota_protocol::agent::StopCause;
use tokio::time::Instant;

use super::state::{HUNG_LAUNCH, State, Step};
use crate::clock::wall_clock;
use crate::keeper::children::Reaped;
use crate::keeper::containment::Mark;
use crate::keeper::host::Host;
use crate::keeper::launch::OutputFiles;
use crate::keeper::output::Capture;
use crate::keeper::shutdown::{Shutdown, list_names};
use crate::keeper_link::FromKeeper;

/// A shell gives this plus the signal's number as the code of a process that a signal killed.
const SIGNAL_CODE_BASE: i32 = 128;

impl Step {
    /// Sends SIGTERM now and SIGKILL after the grace period, or SIGKILL at once if the cause allows
    /// no grace. If the main process has ended already, its result stands.
    pub(crate) fn stop(&mut self, cause: StopCause, host: &mut Host) {
        match &self.state {
            State::Tidying | State::Ended => return,
            State::Leftovers(_) => {}
            State::Running(_) => {
                self.exit.stopped.get_or_insert(cause);
            }
            State::Idle => {
                self.exit.stopped = Some(cause);
                return self.report(host);
            }
            State::Launching(launching) => {
                let progress = launching.progress.clone();
                if self.exit.stopped.is_none() && self.began.elapsed() >= HUNG_LAUNCH {
                    let wait = progress.describe_wait();
                    self.note(format!("on node {}, it was still waiting {wait}", host.node.node));
                }
                self.exit.stopped.get_or_insert(cause);
                match progress.abandon() {
                    Some(pid) => host.containment.add(self.id(), pid, Mark::default()),
                    None => return self.report(host),
                }
            }
        }
        if matches!(cause, StopCause::Stale | StopCause::OutOfMemory) {
            self.shutdown = Shutdown::killed(Instant::now());
            host.containment.signal_all(self.id(), Signal::SIGKILL);
        } else {
            self.terminate(host);
        }
    }

    /// Stops a step whose allocation is warned first: SIGTERM waits, so that there is time to save.
    pub(crate) fn preempt_with_warning(&mut self, host: &mut Host) {
        if !matches!(self.state, State::Running(_)) || self.shutdown.is_under_way() {
            return self.stop(StopCause::Preempted, host);
        }
        if self.takes_warning() {
            self.warn(host);
        }
        self.exit.stopped = Some(StopCause::Preempted);
        self.shutdown = Shutdown::warned(Instant::now(), self.grace(host));
    }

    pub(crate) fn kill_for_memory(&mut self, used_mib: u64, message: String, host: &mut Host) {
        if !matches!(self.shutdown, Shutdown::Killed { .. }) {
            self.exit.max_rss_mib = self.exit.max_rss_mib.max(Some(used_mib));
            self.note(message);
            self.note_leftovers(host);
            self.stop(StopCause::OutOfMemory, host);
        }
    }

    fn terminate(&mut self, host: &mut Host) {
        if !self.shutdown.is_under_way() {
            self.shutdown = Shutdown::Terminated { kill_at: Instant::now() + self.grace(host) };
            self.send_sigterm(host);
        }
    }

    pub(super) fn send_sigterm(&mut self, host: &mut Host) {
        self.note_leftovers(host);
        // An interactive shell ignores SIGTERM, and ends when its terminal hangs up.
        if matches!(&self.state, State::Running(running) if running.has_terminal) {
            host.containment.signal_all(self.id(), Signal::SIGHUP);
        }
        host.containment.signal_all(self.id(), Signal::SIGTERM);
        host.containment.signal_all(self.id(), Signal::SIGCONT);
    }

    pub(super) fn send_sigkill(&mut self, host: &mut Host) {
        if let Some(names) = self.names(host) {
            self.note(format!("SIGKILL ended what outlasted the grace period: {names}"));
        }
        host.containment.signal_all(self.id(), Signal::SIGKILL);
    }

    fn note_leftovers(&mut self, host: &mut Host) {
        if matches!(self.state, State::Leftovers(_))
            && let Some(names) = self.names(host)
        {
            self.note(format!("it left processes behind, which had to be ended: {names}"));
        }
    }

    fn names(&self, host: &mut Host) -> Option<String> {
        let processes = host.containment.processes(self.id());
        list_names(processes.iter().map(|process| process.name.as_str()))
    }

    /// Takes the exit of one of its processes. `review` follows, once orphans have been adopted.
    pub(crate) fn reaped(&mut self, child: &Reaped) {
        *self.exit.cpu_s.get_or_insert(0.0) += child.cpu_s;
        self.exit.max_rss_mib = self.exit.max_rss_mib.max(Some(child.max_rss_kib.div_ceil(1024)));
        self.state = match std::mem::replace(&mut self.state, State::Ended) {
            State::Running(running) if running.main == child.pid => {
                let by_signal = child.status.signal().map(|signal| SIGNAL_CODE_BASE + signal);
                self.exit.signalled = by_signal.is_some();
                self.exit.code = by_signal.or(child.status.code());
                State::Leftovers(running)
            }
            other => other,
        };
    }

    /// Ends a step that has no process left, or begins to end what its main process left behind.
    pub(crate) fn review(&mut self, host: &mut Host) {
        if !matches!(self.state, State::Leftovers(_)) {
            return;
        }
        if host.containment.is_empty(self.id()) {
            return self.close(host);
        }
        match self.shutdown {
            Shutdown::NotBegun => self.shutdown = self.time_for_leftovers(host),
            Shutdown::Killed { .. } => host.containment.signal_all(self.id(), Signal::SIGKILL),
            Shutdown::Lingering { .. } | Shutdown::Warned { .. } | Shutdown::Terminated { .. } => {}
        }
    }

    fn time_for_leftovers(&self, host: &Host) -> Shutdown {
        let died_of_warning = self.warning.as_ref().is_some_and(|warning| {
            self.exit.code == Some(SIGNAL_CODE_BASE + warning.signal as i32)
                && warning.due.is_none()
        });
        match self.time_limit {
            // Whatever outlived the warning is saving its state, and was promised until the limit.
            Some(limit) if died_of_warning => {
                Shutdown::Lingering { look_at: limit, term_at: limit }
            }
            _ => Shutdown::lingering(Instant::now(), self.grace(host)),
        }
    }

    /// Takes the last of the output, once the processes are gone.
    fn close(&mut self, host: &mut Host) {
        let State::Leftovers(running) = std::mem::replace(&mut self.state, State::Tidying) else {
            unreachable!("only a step whose main process has ended is closed");
        };
        let stdout = running.stdout.map(Capture::finish).unwrap_or_default();
        let stderr = running.stderr.map(Capture::finish).unwrap_or_default();
        self.exit.stdout_bytes = stdout.bytes;
        self.exit.stderr_bytes = stderr.bytes;
        if let Some(error) = stdout.error.or(stderr.error) {
            self.note(error);
        }
        let has_failed = self.exit.stopped.is_none() && self.exit.code != Some(0);
        if let Some(shortfall) = running.shortfall.filter(|_| has_failed) {
            self.note(format!("on node {}, {shortfall}", host.node.node));
        }
        self.tidy(running.files, host);
    }

    pub(super) fn tidy(&mut self, files: OutputFiles, host: &mut Host) {
        host.containment.release(self.id());
        // A stale attempt's files may be those of the attempt that has replaced it.
        let is_stale = self.exit.stopped == Some(StopCause::Stale);
        match files.remove_if_empty().filter(|_| !is_stale) {
            None => self.report(host),
            Some(removal) => {
                let id = self.id();
                self.state = State::Tidying;
                host.tidying.spawn(async move {
                    removal.await;
                    id
                });
            }
        }
    }

    /// Ends the step, and tells the agent.
    pub(crate) fn report(&mut self, host: &mut Host) {
        self.state = State::Ended;
        self.shutdown = Shutdown::NotBegun;
        self.exit.finished_at = Some(wall_clock());
        host.news.push(FromKeeper::Exited(self.id(), Document::new(&self.exit)));
    }
}
