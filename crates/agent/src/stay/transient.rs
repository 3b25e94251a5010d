//! What the agent of a transient node keeps, beside what every agent does.

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::time::Duration;

use rota_model::{Name, ProcessId};
use rota_protocol::Document;
use rota_protocol::agent::{self, Exit, FromAgent, Held, LogName, Order, StopCause, Tag};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch;
use tokio::time::Instant;

use super::departure::{Departure, Terms};
use super::handover::{Cut, Handover};
use super::unattended::visit_keeper;
use crate::keeper_link::Greeting;
use crate::logs::{Logs, log_name};
use crate::outbox::Outbox;

/// A transient node's clock, its SIGTERM, and the names of its processes' output.
pub(crate) struct Stay {
    node: Name,
    departure: Departure,
    terminations: Signal,
    /// The stdout of each process that the keeper holds.
    logs: HashMap<ProcessId, LogName>,
    /// Exits that were held when the node joined, and are reported after their output.
    unreported: Vec<(ProcessId, Exit)>,
    cut: watch::Sender<Option<Cut>>,
}

/// What the time, or a signal, has brought.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Due {
    /// Go on. If the node is leaving, tell the manager, and the tasks what [`Stay::stop_cause`] says.
    NextStep,
    /// Go, without the manager's word.
    GiveUp,
}

impl Stay {
    pub(crate) fn new(node: Name, terms: Terms) -> io::Result<Self> {
        Ok(Self {
            node,
            departure: Departure::new(Instant::now(), terms),
            terminations: signal(SignalKind::terminate())?,
            logs: HashMap::new(),
            unreported: Vec::new(),
            cut: watch::Sender::new(None),
        })
    }

    /// Waits for the next step of leaving. Nothing is lost if the wait is dropped.
    pub(crate) async fn next(&mut self) -> Due {
        let deadline = self.departure.deadline();
        let mut is_signalled = false;
        tokio::select! {
            biased;
            _ = self.terminations.recv() => {
                self.departure.terminate(Instant::now());
                is_signalled = true;
            }
            () = tokio::time::sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {
                if !self.departure.advance(Instant::now()) {
                    return Due::GiveUp;
                }
            }
        }
        let reason = self.reason().unwrap_or_default();
        if self.stop_cause().is_some() && self.cut.borrow().is_none() {
            let message = format!("node {} left: {reason}", self.node);
            self.cut.send_replace(Some(Cut { message, is_signalled }));
        }
        Due::NextStep
    }

    /// Pauses between two tries to reach the manager, and meanwhile gives the keeper its orders.
    pub(crate) async fn wait_alone(
        &mut self,
        pause: Duration,
        folder: &Path,
        greeting: &Document<Greeting>,
    ) -> Due {
        if tokio::time::timeout(pause, self.next()).await == Ok(Due::GiveUp) {
            return Due::GiveUp;
        }
        if self.logs.is_empty() {
            self.set_alone(true);
            return if self.reason().is_some() { Due::GiveUp } else { Due::NextStep };
        }
        let cause = self.stop_cause();
        let stop = |held: &Held| Some(Order::Stop(held.tag.process, cause?));
        let held = visit_keeper(folder, greeting, stop).await.unwrap_or_default();
        self.set_alone(held.iter().all(|held| held.exit.is_some()));
        Due::NextStep
    }

    /// The exit of a launch that comes too late to be started.
    pub(crate) fn refusal(&self) -> Option<Document<Exit>> {
        let message = Some(self.cut.borrow().as_ref()?.message.clone());
        Some(Document::new(&Exit {
            stopped: Some(StopCause::Preempted),
            message,
            ..Exit::default()
        }))
    }

    /// Why the node is leaving, if it is.
    pub(crate) fn reason(&self) -> Option<&'static str> {
        self.departure.reason
    }

    /// What every task is to be told now.
    pub(crate) fn stop_cause(&self) -> Option<StopCause> {
        self.departure.stop_cause()
    }

    /// Says whether the node is without a manager and runs nothing.
    pub(crate) fn set_alone(&mut self, is_alone: bool) {
        self.departure.set_alone(Instant::now(), is_alone);
    }

    /// What the manager is told as the node joins. Exits are taken out of what is `held`, so that
    /// none is stored before its output.
    pub(crate) fn report(&mut self, kill_grace: Duration, held: &mut [Held]) -> agent::Stay {
        self.departure.kill_grace = kill_grace;
        self.logs.clear();
        self.unreported.clear();
        for Held { tag, exit, .. } in held {
            self.note_launch(tag);
            self.unreported.extend(exit.take().map(|exit| (tag.process, exit)));
        }
        self.departure.set_idle(Instant::now(), self.logs.is_empty());
        let stop_at = self.departure.last_minutes().map(|(stop_at, _)| stop_at);
        agent::Stay {
            time_left: stop_at.map(|stop_at| stop_at.saturating_duration_since(Instant::now())),
            may_end_early: self.departure.terms.idle_exit.is_some(),
        }
    }

    /// Sends the exits that [`Self::report`] took out.
    pub(crate) fn hand_over_held(&mut self, logs: &Logs, manager: &Outbox<FromAgent>) {
        for (process, exit) in std::mem::take(&mut self.unreported) {
            self.hand_over(process, &Document::new(&exit), logs, manager);
        }
    }

    pub(crate) fn note_launch(&mut self, tag: &Tag) {
        self.logs.insert(tag.process, log_name(tag, false));
        self.departure.set_idle(Instant::now(), false);
    }

    pub(crate) fn forget(&mut self, processes: &[ProcessId]) {
        for process in processes {
            self.logs.remove(process);
        }
        self.departure.set_idle(Instant::now(), self.logs.is_empty());
    }

    /// Sends a process's output, and then its exit.
    pub(crate) fn hand_over(
        &self,
        process: ProcessId,
        exit: &Document<Exit>,
        logs: &Logs,
        manager: &Outbox<FromAgent>,
    ) {
        let (Some(&stdout), Ok(exit)) = (self.logs.get(&process), exit.read()) else {
            return manager.send(FromAgent::Exited(process, exit.clone()));
        };
        let handover = Handover { process, stdout, logs: logs.clone(), manager: manager.clone() };
        handover.begin(exit, self.cut.subscribe());
    }
}
