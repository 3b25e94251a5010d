//! Signals and changes of input that a step is sent while it runs.

use std::time::Duration;

use nix::sys::signal::Signal;
use nix::unistd::Pid;
use rota_model::ProcessId;
use rota_protocol::agent::{InputChange, StopCause};
use tokio::time::Instant;

use super::state::{LONGEST_WAIT, Running, State, Step};
use crate::keeper::host::Host;
use crate::keeper::processes::{Process, send_signal};
use crate::keeper::recipients;

/// A step that was sent its warning signal by hand counts as warned for this long.
const WARNED_BY_HAND_FOR: Duration = Duration::from_secs(60);

impl Step {
    /// Carries out [`Order::Signal`](rota_protocol::agent::Order::Signal).
    pub(crate) fn signal(&mut self, number: i32, host: &mut Host) {
        let running = match &mut self.state {
            State::Launching(launching) => return launching.signals.push(number),
            State::Running(running) | State::Leftovers(running) => running,
            State::Idle | State::Tidying | State::Ended => return,
        };
        let Ok(signal) = Signal::try_from(number.saturating_abs()) else { return };
        let own_warning = self.warning.as_mut().filter(|warning| warning.signal == signal);
        let id = self.tag.process;
        if number < 0 {
            let processes = host.containment.processes(id);
            let command = running.command_among(&processes);
            let pids = processes.iter().map(|process| process.pid);
            send_signal(pids.filter(|&pid| pid != command), signal);
        } else if running.signals_main_only || matches!(signal, Signal::SIGUSR1 | Signal::SIGUSR2) {
            running.send_warning(id, signal, host);
        } else {
            host.containment.signal_all(id, signal);
        }
        if let Some(warning) = own_warning {
            warning.quiet_until = warning.quiet_until.max(Instant::now() + WARNED_BY_HAND_FOR);
        }
    }

    /// Sends the step's warning, if it has one and runs.
    pub(super) fn warn(&mut self, host: &mut Host) {
        if let (State::Running(running), Some(warning)) = (&self.state, &mut self.warning) {
            warning.due = None;
            warning.quiet_until = Instant::now() + LONGEST_WAIT;
            running.send_warning(self.tag.process, warning.signal, host);
        }
    }

    pub(crate) fn change_input(&mut self, change: InputChange, host: &mut Host) {
        let running = match &mut self.state {
            State::Launching(launching) => return launching.input_changes.push(change),
            State::Running(running) | State::Leftovers(running) => running,
            State::Idle | State::Tidying | State::Ended => return,
        };
        match (change, &mut running.feed) {
            (_, None) => {}
            (InputChange::Resize(size), Some(feed)) => feed.resize(size),
            (InputChange::End, Some(_)) if running.has_terminal => {
                running.feed = None;
                self.note("its terminal was closed".to_owned());
                self.stop(StopCause::Cancelled, host);
            }
            (InputChange::End, Some(feed)) => feed.end(),
        }
    }
}

impl Running {
    /// The process that runs the step's own command.
    fn command_among(&self, processes: &[Process]) -> Pid {
        processes.first().filter(|_| self.has_image).map_or(self.main, |first| first.pid)
    }

    fn send_warning(&self, step: ProcessId, signal: Signal, host: &mut Host) {
        let processes = host.containment.processes(step);
        if self.signals_main_only {
            let command = self.command_among(&processes);
            let pids = processes.iter().map(|process| process.pid);
            send_signal(pids.filter(|&pid| pid == command), signal);
        } else {
            send_signal(recipients::of_warning(&processes, self.main, signal), signal);
        }
    }
}
