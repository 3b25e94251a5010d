//! Calls that wait for something to happen, such as the end of a job.

use std::collections::BTreeMap;

use crate::request::Reply;

/// The least number of waiters that are added between two sweeps.
const SWEEP_SLACK: usize = 64;

/// The replies to such calls, by what each waits for.
///
/// A call may time out, and what it waited for may never happen: a job that has ended has no more
/// events. So abandoned replies are swept out whenever the count has doubled.
pub(super) struct Waiters<K> {
    by_key: BTreeMap<K, Vec<Reply<()>>>,
    count: usize,
    /// The count at which the next sweep is due.
    sweep_at: usize,
}

impl<K> Default for Waiters<K> {
    fn default() -> Self {
        Self { by_key: BTreeMap::new(), count: 0, sweep_at: SWEEP_SLACK }
    }
}

impl<K: Ord> Waiters<K> {
    pub(super) fn add(&mut self, key: K, reply: Reply<()>) {
        if self.count >= self.sweep_at {
            self.drop_abandoned();
            self.sweep_at = 2 * self.count + SWEEP_SLACK;
        }
        self.by_key.entry(key).or_default().push(reply);
        self.count += 1;
    }

    /// Answers all who wait for `key`.
    pub(super) fn wake(&mut self, key: K) {
        for reply in self.by_key.remove(&key).unwrap_or_default() {
            self.count -= 1;
            reply.send(());
        }
    }

    fn drop_abandoned(&mut self) {
        self.by_key.retain(|_, replies| {
            replies.retain(|reply| !reply.is_abandoned());
            !replies.is_empty()
        });
        self.count = self.by_key.values().map(Vec::len).sum();
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;
    use crate::request::reply_channel;

    #[test]
    fn abandoned_waits_do_not_pile_up_and_a_live_one_is_kept() {
        let mut waiters = Waiters::<u32>::default();
        let (reply, answer) = reply_channel();
        waiters.add(0, reply);
        for key in 1..10_000 {
            let (abandoned, _) = reply_channel();
            waiters.add(key, abandoned);
        }
        assert!(waiters.by_key.len() < 2 * SWEEP_SLACK);
        waiters.wake(0);
        assert_eq!(answer.now_or_never(), Some(Ok(())));
    }
}
