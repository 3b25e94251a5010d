//! A step from its order to the start of its program.

use tokio::time::Instant;

use super::state::{HUNG_LAUNCH, Launching, Running, SLOW_LAUNCH, State, Step};
use crate::keeper::containment::Mark;
use crate::keeper::host::Host;
use crate::keeper::input::Feed;
use crate::keeper::launch::{LaunchError, Started};
use crate::keeper::output::Capture;
use crate::logs::log_name;

impl Step {
    /// Puts a slow launch's process on record, and says what a hung one waits for.
    pub(super) fn look_at_launch(&mut self, now: Instant, host: &mut Host) {
        let State::Launching(launching) = &mut self.state else { return };
        if now < launching.look_at {
            return;
        }
        launching.look_at = now + SLOW_LAUNCH;
        if let Some(pid) = launching.progress.pid() {
            host.containment.add(self.tag.process, pid, Mark::default());
        }
        if now >= self.began + HUNG_LAUNCH {
            launching.look_at = now + HUNG_LAUNCH;
            let wait = Some(launching.progress.describe_wait());
            if wait != launching.reported_wait {
                launching.reported_wait.clone_from(&wait);
                host.report_wait(self.tag.process, wait);
            }
        }
    }

    /// Tells a new agent what the launch waits for, if it is hung.
    pub(crate) fn repeat_wait(&self, host: &mut Host) {
        if let State::Launching(Launching { reported_wait: Some(wait), .. }) = &self.state {
            host.report_wait(self.id(), Some(wait.clone()));
        }
    }

    /// Takes the launching thread's result. It is dropped if the step was stopped meanwhile.
    pub(crate) fn launched(&mut self, result: Result<Started, LaunchError>, host: &mut Host) {
        let State::Launching(launching) = &mut self.state else { return };
        let signals = std::mem::take(&mut launching.signals);
        let input_changes = std::mem::take(&mut launching.input_changes);
        if launching.reported_wait.is_some() {
            host.report_wait(self.id(), None);
        }
        match result {
            Ok(started) => self.begin_running(started, host),
            Err(error) => {
                if self.exit.stopped.is_none() {
                    self.note(format!("on node {}, {}", host.node.node, error.message));
                    self.exit.node_at_fault = error.node_at_fault;
                }
                self.tidy(*error.files, host);
            }
        }
        for number in signals {
            self.signal(number, host);
        }
        for change in input_changes {
            self.change_input(change, host);
        }
    }

    fn begin_running(&mut self, started: Started, host: &mut Host) {
        host.containment.add(self.id(), started.pid, started.mark);
        host.holdings.started(self.id(), started.mark.job);
        let capture = |pipe, is_stderr| {
            Capture::start(pipe, host.logs.clone(), log_name(&self.tag, is_stderr))
        };
        self.state = State::Running(Running {
            main: started.pid,
            has_image: started.mark.has_image,
            stdout: started.stdout.map(|pipe| capture(pipe, false)),
            stderr: started.stderr.map(|pipe| capture(pipe, true)),
            feed: started.input.map(Feed::start),
            files: started.files,
            has_terminal: started.has_terminal,
            signals_main_only: started.signals_main_only,
            shortfall: started.shortfall,
        });
        self.script = started.script;
        if let Some(text) = started.note {
            self.note(text);
        }
    }
}
