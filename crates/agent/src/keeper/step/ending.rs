//! How a step is stopped, and how it ends.

use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use nix::sys::signal::Signal;
use rota_protocol::Document;
use rota_protocol::agent::StopCause;
use tokio::time::Instant;

use super::state::{HUNG_LAUNCH, State, Step};
use crate::clock::wall_clock;
use crate::keeper::children::Reaped;
use crate::keeper::containment::Mark;
use crate::keeper::holdings::Removal;
use crate::keeper::host::Host;
use crate::keeper::launch::OutputFiles;
use crate::keeper::output::Capture;
use crate::keeper::shutdown::{Shutdown, list_names};
use crate::keeper_link::FromKeeper;

/// A shell gives this plus the signal's number as the code of a process that a signal killed.
const SIGNAL_CODE_BASE: i32 = 128;
/// A step's result waits this long for its scratch folder to be removed.
const SCRATCH_REMOVAL_TIME: Duration = Duration::from_secs(30);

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
                return self.tidy(OutputFiles::default(), host);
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
                    None => return self.tidy(OutputFiles::default(), host),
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

    pub(crate) fn kill_for_memory(&mut self, message: String, host: &mut Host) {
        if !matches!(self.shutdown, Shutdown::Killed { .. }) {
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

    /// Gives back what the step held, and reports it once its files are gone.
    pub(super) fn tidy(&mut self, files: OutputFiles, host: &mut Host) {
        let id = self.id();
        host.containment.release(id);
        let closed = host.holdings.close(id, &mut self.exit, host.containment.as_mut());
        if let Some(most) = closed.process_limit_met {
            self.note(format!(
                "it met its limit of {most} processes and threads (processes_per_cpu)"
            ));
        }
        // A stale attempt's files may be those of the attempt that has replaced it.
        let is_stale = self.exit.stopped == Some(StopCause::Stale);
        let empty_files = files.remove_if_empty().filter(|_| !is_stale);
        if empty_files.is_none() && closed.scratch.is_none() {
            return self.report(host);
        }
        self.state = State::Tidying;
        host.tidying.spawn(async move {
            if let Some(removal) = empty_files {
                removal.await;
            }
            let Some(scratch) = closed.scratch else { return (id, None) };
            (id, remove_scratch(scratch).await)
        });
    }

    pub(crate) fn tidied(&mut self, remark: Option<String>, host: &mut Host) {
        if let Some(remark) = remark {
            self.note(format!("on node {}, {remark}", host.node.node));
        }
        self.report(host);
    }

    /// Ends the step, and tells the agent.
    fn report(&mut self, host: &mut Host) {
        self.state = State::Ended;
        self.shutdown = Shutdown::NotBegun;
        self.exit.finished_at = Some(wall_clock());
        host.news.push(FromKeeper::Exited(self.id(), Document::new(&self.exit)));
    }
}

/// Says what went wrong, if anything did. A removal that takes long goes on after the step has ended.
async fn remove_scratch(scratch: Removal) -> Option<String> {
    let removal = tokio::task::spawn_blocking(|| scratch.run());
    match tokio::time::timeout(SCRATCH_REMOVAL_TIME, removal).await {
        Ok(Ok(Err(error))) => {
            Some(format!("some of its scratch folder could not be removed: {error}"))
        }
        _ => None,
    }
}
