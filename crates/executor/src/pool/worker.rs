//! One worker, as its client sees it.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use rota_model::Name;

use super::queue::Call;
use crate::call::CallId;

/// How much work a worker is sent ahead, so that it need not wait for the network between calls.
const WORK_AHEAD: Duration = Duration::from_millis(10);
const WIDEST_WINDOW: usize = 512;

/// A grant on which a worker has been launched.
pub(super) struct Worker {
    pub(super) node: Name,
    pub(super) phase: Phase,
    /// The calls that it has been sent and has not answered, in the order in which it runs them.
    pub(super) calls: VecDeque<Call>,
    /// How many calls it may hold. It is 1 until calls prove to be short.
    pub(super) window: usize,
    /// The id of the function that it was sent last.
    pub(super) function: Option<u64>,
    pub(super) has_finished_a_call: bool,
}

/// Where a worker is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Starting,
    Ready,
    /// It has been told to stop, or its connection has closed. Its exit is awaited until then.
    Leaving {
        until: Instant,
    },
}

impl Worker {
    pub(super) fn new(node: Name) -> Self {
        Self {
            node,
            phase: Phase::Starting,
            calls: VecDeque::new(),
            window: 1,
            function: None,
            has_finished_a_call: false,
        }
    }

    /// Whether it may be sent a call beyond those that it holds.
    pub(super) fn has_room(&self) -> bool {
        self.calls.len() < self.window && !self.calls.front().is_some_and(|call| call.is_suspect)
    }

    pub(super) fn take_call(&mut self, id: CallId) -> Option<Call> {
        let position = self.calls.iter().position(|call| call.id == id)?;
        self.calls.remove(position)
    }

    /// Widens the window by one, which doubles it in each round trip, up to what calls of this
    /// length allow.
    pub(super) fn record_call(&mut self, took: Duration) {
        let fitting = WORK_AHEAD.as_nanos() / took.as_nanos().max(1);
        self.window = (self.window + 1).min(fitting as usize).clamp(1, WIDEST_WINDOW);
        self.has_finished_a_call = true;
    }
}
