//! A crowd of frameworks takes turns, so that a heartbeat does not queue behind all of them.

use tokio::sync::{Mutex, Semaphore};

/// Sessions that start at once. They share a commit, so one at a time would be slow.
const OPENINGS: usize = 512;
/// A batch with fewer asks costs less than taking a turn.
const MANY_ASKS: usize = 512;

pub(crate) struct Turns {
    openings: Semaphore,
    decoding: Mutex<()>,
}

impl Default for Turns {
    fn default() -> Self {
        Self { openings: Semaphore::new(OPENINGS), decoding: Mutex::default() }
    }
}

impl Turns {
    /// The turn lasts until the result is dropped.
    pub(crate) async fn to_open(&self) -> impl Sized {
        self.openings.acquire().await
    }

    /// Of the connections that have just decoded many asks, one goes on in each round of the thread.
    pub(crate) async fn after_decoding(&self, asks: usize) {
        if asks >= MANY_ASKS {
            let _turn = self.decoding.lock().await;
            tokio::task::yield_now().await;
        }
    }
}
