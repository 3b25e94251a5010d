//! The threads that start commands.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
use nix::sys::signal::SigSet;
use rota_model::ProcessId;
use tokio::time::Instant;

use super::account::Accounts;
use super::error::LaunchError;
use super::start::{Request, Shared, Started, start};

/// A thread does not wake the keeper's loop, since a short task's end will do that anyway. The loop
/// looks for outcomes at least this soon.
const POLL_PERIOD: Duration = Duration::from_millis(2);
/// If launches wait and none has finished for this long, every thread is taken to be stuck.
const STALL_TIME: Duration = Duration::from_millis(50);

/// A pool of threads, which begins with one and grows whenever all of them are stuck.
///
/// No thread ever ends. Its children would pass to the main thread, and be taken for orphans.
pub(crate) struct Launcher {
    shared: Arc<Shared>,
    requests: Queue<Request>,
    outcomes: Queue<Outcome>,
    threads: usize,
    /// Requests whose outcomes have not been taken.
    unfinished: usize,
    /// When a launch last finished, or a request found nothing else waiting.
    last_progress: Instant,
}

/// Both ends of a channel. The threads get copies of theirs, so it never closes.
struct Queue<T> {
    sender: Sender<T>,
    receiver: Receiver<T>,
}

impl<T> Queue<T> {
    fn new() -> Self {
        let (sender, receiver) = crossbeam_channel::unbounded();
        Self { sender, receiver }
    }
}

/// The end of one launch.
pub(crate) struct Outcome {
    pub(crate) step: ProcessId,
    pub(crate) result: Result<Started, LaunchError>,
}

impl Launcher {
    /// Also removes the scripts that an earlier keeper of this folder left behind.
    pub(crate) fn new(folder: &Path) -> io::Result<Self> {
        let mut launcher = Self {
            shared: Arc::new(Shared::new(folder)?),
            requests: Queue::new(),
            outcomes: Queue::new(),
            threads: 0,
            unfinished: 0,
            last_progress: Instant::now(),
        };
        launcher.add_thread()?;
        Ok(launcher)
    }

    pub(crate) fn submit(&mut self, request: Request) {
        let sender = &self.requests.sender;
        if sender.is_empty() {
            self.last_progress = Instant::now();
        }
        sender.send(request).expect("the launcher has both ends");
        self.unfinished += 1;
    }

    pub(crate) fn poll_outcome(&mut self) -> Option<Outcome> {
        (!self.outcomes.receiver.is_empty()).then(|| self.await_outcome())
    }

    /// Blocks. The caller must know of a launch that is about to finish.
    pub(crate) fn await_outcome(&mut self) -> Outcome {
        let outcome = self.outcomes.receiver.recv().expect("the launcher has both ends");
        self.unfinished -= 1;
        self.last_progress = Instant::now();
        outcome
    }

    /// When to look for outcomes next. That gets rarer while only hung launches remain.
    pub(crate) fn next_poll(&self) -> Option<Instant> {
        (self.unfinished > 0).then(|| {
            let now = Instant::now();
            now + (now - self.last_progress).clamp(POLL_PERIOD, STALL_TIME)
        })
    }

    /// The pool doubles each time, so a launch behind a thousand hung ones waits ten stalls.
    pub(crate) fn add_threads_if_stalled(&mut self, now: Instant) {
        let waiting = self.requests.receiver.len();
        if waiting == 0 || now < self.last_progress + STALL_TIME {
            return;
        }
        self.last_progress = now;
        for _ in 0..self.threads.min(waiting) {
            if let Err(error) = self.add_thread() {
                return tracing::warn!(%error, "cannot add a thread, so launches wait for hung ones");
            }
        }
    }

    fn add_thread(&mut self) -> io::Result<()> {
        let shared = self.shared.clone();
        let requests = self.requests.receiver.clone();
        let outcomes = self.outcomes.sender.clone();
        std::thread::Builder::new().spawn(move || {
            SigSet::all().thread_block().expect("any signal may be blocked");
            let mut accounts = Accounts::default();
            for request in requests {
                let step = request.launch.tag.process;
                let result = start(&request, &shared, &mut accounts);
                // This fails only while the keeper is leaving.
                _ = outcomes.send(Outcome { step, result });
            }
        })?;
        self.threads += 1;
        Ok(())
    }

    pub(crate) fn remove_files(&self) {
        self.shared.scripts.remove_all();
    }
}
