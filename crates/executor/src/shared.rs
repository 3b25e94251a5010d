//! What an executor's owner and its driver share between their threads.

use std::sync::{Condvar, Mutex, MutexGuard};

use tokio::sync::Notify;

use crate::call::Event;
use crate::pool::{Limits, Pool};

/// The state behind one lock, and a signal for each thread that waits on it.
///
/// The owner calls the pool itself, so that it learns at once whether a call could be cancelled.
pub(crate) struct Shared {
    state: Mutex<State>,
    /// For the driver: the owner has changed the pool.
    pub(crate) pool_changed: Notify,
    /// For the driver: the owner wants every worker ended now.
    pub(crate) aborted: Notify,
    /// For the owner: there are events, or the driver has ended.
    pub(crate) has_news: Condvar,
}

pub(crate) struct State {
    pub(crate) pool: Pool,
    /// Those that the owner has not taken.
    pub(crate) events: Vec<Event>,
    /// Set when the driver has ended, with the cause if it could not go on.
    pub(crate) outcome: Option<Result<(), String>>,
}

impl Shared {
    pub(crate) fn new(limits: Limits) -> Self {
        Self {
            state: Mutex::new(State { pool: Pool::new(limits), events: Vec::new(), outcome: None }),
            pool_changed: Notify::new(),
            aborted: Notify::new(),
            has_news: Condvar::new(),
        }
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no thread panics with the lock")
    }

    pub(crate) fn report(&self, events: impl IntoIterator<Item = Event>) {
        self.lock().events.extend(events);
        self.has_news.notify_all();
    }
}
