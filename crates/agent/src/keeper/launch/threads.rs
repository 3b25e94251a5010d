//! The threads that start commands, and the queue that they share.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender};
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
    waiting: Receiver<Request>,
    outcomes: Sender<Outcome>,
    /// How many requests have been submitted, and how many of those had been taken at `last_progress`.
    submitted: usize,
    taken: usize,
    /// When a thread was last seen to have taken a request, or a request found nothing else waiting.
    last_progress: Instant,
}

impl Threads {
    pub(super) fn new(
        cpu: Option<usize>,
        shared: Arc<Shared>,
        outcomes: Sender<Outcome>,
    ) -> io::Result<Self> {
        let (requests, waiting) = crossbeam_channel::unbounded();
        let mut threads = Self {
            cpu,
            count: 0,
            shared,
            requests,
            waiting,
            outcomes,
            submitted: 0,
            taken: 0,
            last_progress: Instant::now(),
        };
        threads.add()?;
        Ok(threads)
    }

    pub(super) fn submit(&mut self, request: Request) {
        if self.waiting.is_empty() {
            self.last_progress = Instant::now();
        }
        self.requests.send(request).expect("the pool has both ends");
        self.submitted += 1;
    }

    /// The pool doubles each time, so a launch behind a thousand hung ones waits ten stalls.
    pub(super) fn grow_if_stalled(&mut self, now: Instant) {
        let waiting = self.waiting.len();
        let taken = self.submitted - waiting;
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
        let requests = self.waiting.clone();
        let outcomes = self.outcomes.clone();
        std::thread::Builder::new().spawn(move || {
            SigSet::all().thread_block().expect("any signal may be blocked");
            if let Some(cpu) = cpu {
                // This fails if the CPU has been taken away from the keeper, which only costs time.
                _ = sched_setaffinity(Pid::from_raw(0), &cpu_set(&[cpu]));
            }
            let mut accounts = Accounts::default();
            for request in requests {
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
