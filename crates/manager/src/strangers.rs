//! The connections that have not yet said who they are.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};

/// How many there may be at once.
pub(crate) const STRANGERS: usize = 512;
/// None is turned away sooner, or a crowd of agents would push each other out for ever.
const GRACE: Duration = Duration::from_millis(500);

/// Oldest first.
#[derive(Default)]
pub(crate) struct Strangers(VecDeque<(Instant, oneshot::Sender<()>)>);

impl Strangers {
    /// Waits for a place. It is free again when the result is dropped, and that resolves if the
    /// place goes to a newcomer.
    pub(crate) async fn enter(&mut self) -> oneshot::Receiver<()> {
        while self.is_full() {
            if self.0.pop_front_if(|(came, _)| came.elapsed() >= GRACE).is_none() {
                sleep(Duration::from_millis(1)).await;
            }
        }
        let (place, turned_away) = oneshot::channel();
        self.0.push_back((Instant::now(), place));
        turned_away
    }

    fn is_full(&mut self) -> bool {
        if self.0.len() >= STRANGERS {
            self.0.retain(|(_, place)| !place.is_closed());
        }
        self.0.len() >= STRANGERS
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot::error::TryRecvError;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_crowd_ten_times_the_room_is_greeted_whole() {
        let (mut strangers, mut greetings) = (Strangers::default(), tokio::task::JoinSet::new());
        for _ in 0..10 * STRANGERS {
            greetings.spawn(tokio::time::timeout(GRACE / 2, strangers.enter().await));
        }
        assert!(greetings.join_all().await.iter().all(Result::is_err), "one was turned away");
    }

    #[tokio::test(start_paused = true)]
    async fn the_oldest_of_those_who_stay_silent_makes_way() {
        let (mut strangers, mut silent, began) = (Strangers::default(), Vec::new(), Instant::now());
        for _ in 0..=STRANGERS {
            silent.push(strangers.enter().await);
        }
        assert_eq!(began.elapsed(), GRACE);
        assert_eq!(silent[0].try_recv(), Err(TryRecvError::Closed));
        assert_eq!(silent[1].try_recv(), Err(TryRecvError::Empty));
    }
}
