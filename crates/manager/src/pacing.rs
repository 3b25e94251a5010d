//! Making a user who floods the manager wait. The rule is in [`Pacer`]; this estimates the work.
//!
//! Admins are never paced. Calls come in on several threads, so the state is behind a lock.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use rota_lifecycle::pacing::Pacer;
use rota_model::{Name, limits};
use rota_protocol::handshake::{Caller, Role};
use tokio::sync::Semaphore;

use crate::clock::Clock;

/// Estimates of the manager's time, from profiles of a release build.
pub(crate) mod work {
    use std::time::Duration;

    pub(crate) const CALL: Duration = Duration::from_micros(20);
    /// Each job, or anything else, that a call stores.
    pub(crate) const CHANGE: Duration = Duration::from_micros(150);
    /// A framework's message, and each ask, release and shape in it.
    pub(crate) const MESSAGE: Duration = Duration::from_micros(5);
    pub(crate) const ASK: Duration = Duration::from_nanos(500);
    /// A KiB that is decoded and stored, or gathered into a listing.
    const KIB: Duration = Duration::from_micros(10);
    /// A KiB that is only passed on, as a task's output is.
    const RELAYED_KIB: Duration = Duration::from_micros(1);

    pub(crate) fn of_bytes(bytes: usize) -> Duration {
        KIB * (bytes / 1024) as u32
    }

    pub(crate) fn of_relayed_bytes(bytes: usize) -> Duration {
        RELAYED_KIB * (bytes / 1024) as u32
    }
}

/// How many listings of one user are gathered at once. Their cost is known only afterwards.
const LISTINGS_AT_ONCE: usize = 2;

/// The pacing of all users.
#[derive(Clone)]
pub(crate) struct Pacing {
    clock: Clock,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    pacer: Pacer,
    allowances: HashMap<Name, Allowance>,
}

/// What one user may have under way, over all their connections.
#[derive(Clone)]
pub(crate) struct Allowance {
    /// In KiB of messages that have not been dealt with.
    pub(crate) messages: Arc<Semaphore>,
    pub(crate) listings: Arc<Semaphore>,
}

impl Pacing {
    pub(crate) fn new(clock: Clock) -> Self {
        Self { clock, state: Arc::default() }
    }

    /// Charges the caller for work, and says how long they must wait before it is done.
    pub(crate) fn charge(&self, caller: &Caller, work: impl FnOnce() -> Duration) -> Duration {
        match caller.role {
            Role::User => {
                let work = work();
                self.lock().pacer.charge(self.clock.now(), &caller.user, work)
            }
            Role::Admin => {
                self.lock().pacer.note_presence(self.clock.now(), &caller.user);
                Duration::ZERO
            }
            // A router calls all the time, and nobody waits for what it asks in its own name.
            _ => Duration::ZERO,
        }
    }

    /// `None` for a caller who is not paced.
    pub(crate) fn allowance(&self, caller: &Caller) -> Option<Allowance> {
        let fresh = || Allowance {
            messages: Arc::new(Semaphore::new(limits::USER_BYTES_IN_HAND / 1024)),
            listings: Arc::new(Semaphore::new(LISTINGS_AT_ONCE)),
        };
        (caller.role == Role::User).then(|| {
            self.lock().allowances.entry(caller.user.clone()).or_insert_with(fresh).clone()
        })
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("nothing panics while it holds the state")
    }
}

/// Sleeps, unless there is nothing to wait for: a timer would take a millisecond.
pub(crate) async fn wait(time: Duration) {
    if !time.is_zero() {
        Box::pin(tokio::time::sleep(time)).await;
    }
}
