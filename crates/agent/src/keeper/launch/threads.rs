//! The threads that start commands, and the queue that they share.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nix::sched::sched_setaffinity;
use nix::sys::signal::SigSet;
use nix::unistd::Pid;
use rota_model::ProcessId;
use tokio::time::Instant;

use super::account::Accounts;
use super::error::LaunchError;
use super::start::{Request, Shared, Started, start};
use crate::keeper::holdings::cpu_set;

/// If launches wait and no thread has taken one for this long, every thread is taken to be stuck.
pub(super) const STALL_TIME: Duration = Duration::from_millis(50);

/// The end of one launch.
pub(crate) struct Outcome {
    pub(crate) step: ProcessId,
    pub(crate) result: Result<Started, LaunchError>,
}

/// A pool of threads, which begins with one and grows whenever all of them are stuck.
///
/// No thread ever ends. Its children would pass to the main thread, and be taken for orphans.
pub(super) struct Threads {
    /// The one CPU that they run on, or `None` for all of the keeper's.
    cpu: Option<usize>,
    count: usize,
    shared: Arc<Shared>,
    requests: Sender<Request>,
    queue: Arc<Queue>,
    outcomes: Sender<Outcome>,
    /// How many requests have been submitted, and how many of those had been taken at `last_progress`.
    submitted: usize,
    taken: usize,
    /// When a thread was last seen to have taken a request, or a request found nothing else waiting.
    last_progress: Instant,
}

/// The threads' end of the requests.
struct Queue {
    requests: Mutex<Receiver<Request>>,
    taken: AtomicUsize,
}

impl Queue {
    /// Blocks. `None` means that the keeper is leaving.
    fn take(&self) -> Option<Request> {
        let request = self.requests.lock().expect("a panic ends the process").recv().ok()?;
        self.taken.fetch_add(1, Ordering::Relaxed);
        Some(request)
    }

    fn taken(&self) -> usize {
        self.taken.load(Ordering::Relaxed)
    }
}

impl Threads {
    pub(super) fn new(
        cpu: Option<usize>,
        shared: Arc<Shared>,
        outcomes: Sender<Outcome>,
    ) -> io::Result<Self> {
        let (requests, receiver) = mpsc::channel();
        let queue = Arc::new(Queue { requests: Mutex::new(receiver), taken: AtomicUsize::new(0) });
        let mut threads = Self {
            cpu,
            count: 0,
            shared,
            requests,
            queue,
            outcomes,
            submitted: 0,
            taken: 0,
            last_progress: Instant::now(),
        };
        threads.add()?;
        Ok(threads)
    }

    pub(super) fn submit(&mut self, request: Request) {
        if self.queue.taken() == self.submitted {
            self.last_progress = Instant::now();
        }
        self.requests.send(request).expect("the pool has both ends");
        self.submitted += 1;
    }

    /// The pool doubles each time, so a launch behind a thousand hung ones waits ten stalls.
    pub(super) fn grow_if_stalled(&mut self, now: Instant) {
        let taken = self.queue.taken();
        let waiting = self.submitted - taken;
        if taken > self.taken {
            self.taken = taken;
            self.last_progress = now;
        }
        if waiting == 0 || now < self.last_progress + STALL_TIME {
            return;
        }
        self.last_progress = now;
        for _ in 0..self.count.min(waiting) {
            if let Err(error) = self.add() {
                return tracing::warn!(%error, "cannot add a thread, so launches wait for hung ones");
            }
        }
    }

    fn add(&mut self) -> io::Result<()> {
        let cpu = self.cpu;
        let shared = self.shared.clone();
        let queue = self.queue.clone();
        let outcomes = self.outcomes.clone();
        std::thread::Builder::new().spawn(move || {
            SigSet::all().thread_block().expect("any signal may be blocked");
            if let Some(cpu) = cpu {
                // This fails if the CPU has been taken away from the keeper, which only costs time.
                _ = sched_setaffinity(Pid::from_raw(0), &cpu_set(&[cpu]));
            }
            let mut accounts = Accounts::default();
            while let Some(request) = queue.take() {
                let step = request.launch.tag.process;
                let result = start(&request, &shared, &mut accounts);
                // This fails only while the keeper is leaving.
                _ = outcomes.send(Outcome { step, result });
            }
        })?;
        self.count += 1;
        Ok(())
    }
}
