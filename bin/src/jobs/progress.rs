//! What a command shows while it waits for jobs.

use std::io::IsTerminal;

use indicatif::{ProgressBar, ProgressStyle};
use rota_model::view::{JobView, State};

const TEMPLATE: &str = "{bar:30} {pos}/{len} {elapsed} {wide_msg}";

/// A bar of the tasks that have ended. Its clones draw the same bar.
#[derive(Clone)]
pub(super) struct Progress(ProgressBar);

impl Progress {
    /// It is drawn only if stderr is a terminal.
    pub(super) fn new() -> Self {
        if !std::io::stderr().is_terminal() {
            return Self::hidden();
        }
        let style = ProgressStyle::with_template(TEMPLATE).expect("the template is valid");
        Self(ProgressBar::new(1).with_style(style))
    }

    pub(super) fn hidden() -> Self {
        Self(ProgressBar::hidden())
    }

    pub(super) fn is_hidden(&self) -> bool {
        self.0.is_hidden()
    }

    pub(super) fn show(&self, jobs: &[JobView]) {
        if self.is_hidden() {
            return;
        }
        let sum = |count: fn(&JobView) -> u64| jobs.iter().map(count).sum::<u64>();
        let running = sum(|job| job.tasks.running);
        let failed = sum(|job| job.tasks.failed);
        let mut message = format!("{running} running, {failed} failed");
        let mut waiting = jobs.iter().filter(|job| job.state == State::Pending);
        if let Some(reason) = waiting.find_map(|job| job.reason) {
            message.push_str(&format!(", waiting ({reason})"));
        }
        self.0.set_length(sum(|job| job.tasks.total()));
        self.0.set_position(sum(|job| job.tasks.finished()));
        self.0.set_message(message);
    }

    /// Takes the bar off the screen while `print` runs.
    pub(super) fn suspend<T>(&self, print: impl FnOnce() -> T) -> T {
        self.0.suspend(print)
    }

    pub(super) fn clear(&self) {
        self.0.finish_and_clear();
    }
}
