//! The limit on connections that have not yet said who they are.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};

/// How many handshakes may be under way at once.
pub(crate) const MOST_HANDSHAKES: usize = 512;
/// None is cut off sooner than this, or a crowd of agents would push each other out for ever.
const LEAST_TIME: Duration = Duration::from_millis(500);
/// Between looks at whether there is room.
const POLL_PERIOD: Duration = Duration::from_millis(1);

/// The handshakes that are under way, oldest first.
#[derive(Default)]
pub(super) struct Handshakes(VecDeque<Handshake>);

struct Handshake {
    began: Instant,
    /// Dropping it cuts the handshake off.
    cut_off: oneshot::Sender<()>,
}

impl Handshakes {
    /// Waits for room. The handshake is over when the result is dropped, and that resolves if the
    /// handshake must give way to a newer one.
    pub(super) async fn begin(&mut self) -> oneshot::Receiver<()> {
        while self.is_full() {
            if self.0[0].began.elapsed() >= LEAST_TIME {
                self.0.pop_front();
            } else {
                sleep(POLL_PERIOD).await;
            }
        }
        let (cut_off, is_cut_off) = oneshot::channel();
        self.0.push_back(Handshake { began: Instant::now(), cut_off });
        is_cut_off
    }

    fn is_full(&mut self) -> bool {
        if self.0.len() >= MOST_HANDSHAKES {
            self.0.retain(|handshake| !handshake.cut_off.is_closed());
        }
        self.0.len() >= MOST_HANDSHAKES
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot::error::TryRecvError;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_crowd_ten_times_the_room_is_greeted_whole() {
        let mut handshakes = Handshakes::default();
        let mut greetings = tokio::task::JoinSet::new();
        for _ in 0..10 * MOST_HANDSHAKES {
            greetings.spawn(tokio::time::timeout(LEAST_TIME / 2, handshakes.begin().await));
        }
        assert!(greetings.join_all().await.iter().all(Result::is_err), "one was cut off");
    }

    #[tokio::test(start_paused = true)]
    async fn the_oldest_of_those_who_stay_silent_makes_way() {
        let mut handshakes = Handshakes::default();
        let mut silent = Vec::new();
        let began = Instant::now();
        for _ in 0..=MOST_HANDSHAKES {
            silent.push(handshakes.begin().await);
        }
        assert_eq!(began.elapsed(), LEAST_TIME);
        assert_eq!(silent[0].try_recv(), Err(TryRecvError::Closed));
        assert_eq!(silent[1].try_recv(), Err(TryRecvError::Empty));
    }
}
