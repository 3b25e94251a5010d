//! Which thread starts a command, and how the keeper's loop hears of the outcome.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use tokio::time::Instant;

use super::start::{Request, Shared};
use super::threads::{Outcome, STALL_TIME, Threads};

/// A thread does not wake the keeper's loop, since a short task's end will do that anyway. The loop
/// looks for outcomes at least this soon.
const POLL_PERIOD: Duration = Duration::from_millis(2);

/// Starts commands on other threads than the keeper's loop.
///
/// A task that has just been given a CPU is started by a thread on that CPU. Its process then need
/// not be moved there, and the node's CPUs start their tasks side by side.
pub(crate) struct Launcher {
    shared: Arc<Shared>,
    anywhere: Threads,
    /// A CPU gets its threads with its first task.
    on_cpu: BTreeMap<usize, Threads>,
    outcome_sender: Sender<Outcome>,
    outcomes: Receiver<Outcome>,
    /// Requests whose outcomes have not been taken.
    unfinished: usize,
    /// When a launch was last asked for, or finished.
    last_change: Instant,
}

impl Launcher {
    /// Also removes the scripts that an earlier keeper of this folder left behind.
    pub(crate) fn new(folder: &Path) -> io::Result<Self> {
        let shared = Arc::new(Shared::new(folder)?);
        let (outcome_sender, outcomes) = mpsc::channel();
        Ok(Self {
            anywhere: Threads::new(None, shared.clone(), outcome_sender.clone())?,
            on_cpu: BTreeMap::new(),
            shared,
            outcome_sender,
            outcomes,
            unfinished: 0,
            last_change: Instant::now(),
        })
    }

    pub(crate) fn submit(&mut self, request: Request) {
        let idle_cpu = request.confinement.as_ref().ok().and_then(|place| place.idle_cpu);
        match idle_cpu.and_then(|cpu| self.threads_on(cpu)) {
            Some(threads) => threads.submit(request),
            None => self.anywhere.submit(request),
        }
        self.unfinished += 1;
        self.last_change = Instant::now();
    }

    /// `None` if the CPU has no thread yet, and the system allows no more.
    fn threads_on(&mut self, cpu: usize) -> Option<&mut Threads> {
        match self.on_cpu.entry(cpu) {
            Entry::Occupied(known) => Some(known.into_mut()),
            Entry::Vacant(place) => {
                let made =
                    Threads::new(Some(cpu), self.shared.clone(), self.outcome_sender.clone());
                Some(place.insert(made.ok()?))
            }
        }
    }

    pub(crate) fn poll_outcome(&mut self) -> Option<Outcome> {
        let outcome = self.outcomes.try_recv().ok()?;
        self.note_finished();
        Some(outcome)
    }

    /// Blocks. The caller must know of a launch that is about to finish.
    pub(crate) fn await_outcome(&mut self) -> Outcome {
        let outcome = self.outcomes.recv().expect("the launcher has both ends");
        self.note_finished();
        outcome
    }

    fn note_finished(&mut self) {
        self.unfinished -= 1;
        self.last_change = Instant::now();
    }

    /// When to look for outcomes next. That gets rarer while only hung launches remain.
    pub(crate) fn next_poll(&self) -> Option<Instant> {
        (self.unfinished > 0).then(|| {
            let now = Instant::now();
            now + (now - self.last_change).clamp(POLL_PERIOD, STALL_TIME)
        })
    }

    pub(crate) fn add_threads_if_stalled(&mut self, now: Instant) {
        self.anywhere.grow_if_stalled(now);
        for threads in self.on_cpu.values_mut() {
            threads.grow_if_stalled(now);
        }
    }

    pub(crate) fn remove_files(&self) {
        self.shared.scripts.remove_all();
    }
}
